package apigwclient_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/evenkeel-go/evenkeel/apigwclient"
)

func TestReadLimits(t *testing.T) {
	file := func(name string) string {
		data, err := os.ReadFile("testdata/" + name)
		require.NoError(t, err)
		return string(data)
	}
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		return encoded
	}
	httpStage, restStage, httpYAML := file("http-stage.json"), file("rest-stage.json"), file("http-stage.yaml")
	const pets = `{"ThrottlingBurstLimit":100,"ThrottlingRateLimit":2000}`

	for _, tc := range []struct {
		want  apigwclient.Limits
		texts []string
	}{{
		apigwclient.Limits{Stage: "prod", Default: throttle(50, 25.5), Routes: throttles{
			"GET /pets": throttle(100, 2000), "DELETE /pets/{id}": throttle(0, 0), "POST /pets": {},
		}},
		[]string{
			httpStage, "\ufeff" + httpStage, strings.ReplaceAll(httpStage, "\n", "\r\n"), strings.ToLower(httpStage),
			utf16(unicode.LittleEndian, httpStage), utf16(unicode.BigEndian, httpStage),
			httpYAML, utf16(unicode.LittleEndian, strings.ReplaceAll(httpYAML, "\n", "\r\n")), "---\n" + httpYAML + "---\n",
			strings.Replace(httpStage, `"prod"`, `" prod "`, 1),
			`{"stage_name":"prod","default_route_settings":[{"throttling_burst_limit":50,"throttling_rate_limit":25.5}],"route_settings":[
				{"route_key":"GET /pets","throttling_burst_limit":100,"throttling_rate_limit":2000},{"route_key":"POST /pets"},
				{"route_key":"DELETE /pets/{id}","throttling_burst_limit":0,"throttling_rate_limit":0}]}`,
			`{"Items":[` + httpStage + `]}`, " [" + httpStage + "]",
		},
	}, {
		apigwclient.Limits{Stage: "prod", Default: throttle(50, 25.5), Routes: throttles{
			"GET /pets/{id}": throttle(-1, -1), "POST /pets": throttle(5, 0.5),
		}},
		[]string{restStage, file("rest-template.yaml"), `{"item":[` + restStage + `]}`},
	}, {
		apigwclient.Limits{Routes: throttles{"GET /pets": throttle(100, 2000)}},
		[]string{
			`{"GET /pets":` + pets + `}`, `{"pets/GET":` + pets + `}`, `{"routeSettings":{"GET /pets":` + pets + `}}`,
			`{"GET /pets":{"throttling_burst_limit":100,"throttling_rate_limit":2000}}`,
			`{"GET /pets":{"ThrottlingBurstLimit":"100","ThrottlingRateLimit":" 2000.0"}}`,
			`{"/pets/GET":{"burstLimit":100,"rateLimit":2000}}`, `{"throttle":{"/pets/GET":{"burstLimit":100,"rateLimit":2000}}}`,
			`[{"ResourcePath":"/~1pets","HttpMethod":"GET","ThrottlingBurstLimit":100,"ThrottlingRateLimit":2000}]`,
			`{"RouteSettings":{"GET /pets":` + pets + `},"StageVariables":{"throttle":"on"},"Tags":{"RateLimit":"5"}}`,
			"x: &x {ThrottlingBurstLimit: 100, ThrottlingRateLimit: 1}\nRouteSettings:\n  GET /pets: {<<: *x, ThrottlingRateLimit: 2000}",
			`{"comment":"ours","get /pets":{"throttlingBurstLimit":100.0,"throttlingRateLimit":2e3,"new":1}}`,
		},
	}, {
		apigwclient.Limits{Default: throttle(100, 2000), Routes: throttles{}},
		[]string{`{"*/*":` + pets + `}`},
	}, {
		apigwclient.Limits{Stage: "1.0", Routes: throttles{"GET /throttle": throttle(1, 2)}},
		[]string{
			"StageName: 1.0\nRouteSettings:\n  GET /throttle: {ThrottlingBurstLimit: 1, ThrottlingRateLimit: 2}",
			`{"id":"p1","apiStages":[{"apiId":"a1","stage":"1.0","throttle":{"/throttle/GET":{"burstLimit":1,"rateLimit":2}}}]}`,
		},
	}, {
		apigwclient.Limits{Stage: "$default", Routes: throttles{}},
		[]string{`{"StageName":"$default","DefaultRouteSettings":{"ThrottlingRateLimit":null},"RouteSettings":{}}`},
	}} {
		for _, text := range tc.texts {
			limits, err := apigwclient.ReadLimits(strings.NewReader(text))
			require.NoError(t, err, text)
			assert.Equal(t, tc.want, limits, text)
		}
	}
}

func TestReadLimitsNamesTheCause(t *testing.T) {
	for _, tc := range [][2]string{
		{"", "invalid JSON on line 1"},
		{"{\n\"StageName\": \"a\",\n}", "invalid JSON on line 3"},
		{`{"StageName":"a"} {}`, "after top-level value"},
		{`{}`, "no stage"}, {`null`, "no stage"}, {`[]`, "no stage"}, {`{"Items":[]}`, "no stage"},
		{`{"ApiId":"a1","Tags":{}}`, "no stage"},
		{`{"Items":[{"RouteKey":"GET /a"},{"RouteKey":"GET /b"}]}`, "no stage"},
		{`{"Items":[{"StageName":"dev"},{"StageName":"prod"}]}`, `several stages (2, starting with "dev" and "prod")`},
		{`{"RouteSettings":{"GET pets":{}}}`, `route "GET pets"`},
		{`{"GET /a":{},"pets":{"ThrottlingRateLimit":"x"}}`, `route "pets"`},
		{`{"FETCH /a":{}}`, `route "FETCH /a": unknown method`},
		{`{"GET /a":5}`, `route "GET /a": unexpected JSON number`},
		{`{"GET /a":{"ThrottlingRateLimit":"fast"}}`, `route "GET /a": field ThrottlingRateLimit: unexpected JSON string`},
		{`{"GET /a":{"ThrottlingRateLimit":-2}}`, `route "GET /a": the rate limit is -2`},
		{`{"GET /a":{"ThrottlingBurstLimit":1.5}}`, "want a whole number"},
		{`{"DefaultRouteSettings":{"ThrottlingBurstLimit":1e30}}`, "default: the burst limit is 1e+30"},
		{`{"GET /a":{},"get /a":{}}`, `"GET /a" and "get /a" are the same route`},
		{`{"methodSettings":{"pets":{}}}`, `method setting "pets"`},
		{`{"GET /a":{"ThrotlingRateLimit":5}}`, `"ThrotlingRateLimit" looks like a limit`},
		{`{"GET /a":{"rate":5}}`, `"rate" looks like a limit`},
		{`{"GET /a":{"settings":{"ThrottlingRateLimit":5}}}`, "looks like a limit"},
		{`{"StageName":"a","ThrottlingRateLimit":5}`, "looks like a limit"},
		{`{"StageName":"a","ThrottlingRateLimit":{"Ref":"Rate"}}`, "looks like a limit"},
		{`{"StageName":"a","RouteSetings":{"GET /a":{"ThrottlingRateLimit":5}}}`, "looks like a limit"},
		{`{"throttle":{"rateLimit":5},"apiStages":[{"stage":"a","throttle":{"/a/GET":{"rateLimit":1}}}]}`, "usage plan's limit on all methods"},
		{`{"name":"gold","throttle":{"burstLimit":5,"rateLimit":5}}`, "usage plan's limit on all methods"},
		{`{"GET /a":{"ThrottlingRateLimit":5,"throttling_rate_limit":6}}`, "given twice, as 5 and 6"},
		{`{"GET /a":{"ThrottlingRateLimit":5},"GET /a":{}}`, "same route"},
		{`{"*/*":{"ThrottlingRateLimit":5},"/*/*":{"ThrottlingRateLimit":6}}`, "default is given twice"},
		{`{"GET /a":{"ThrottlingRateLimit":"1,000"}}`, `string "1,000", want a number`},
		{`{"GET /a":{"ThrottlingRateLimit":"NaN"}}`, "the rate limit is NaN"},
		{`{"MethodSettings":[{"ThrottlingRateLimit":5}]}`, "setting 1 names no route"},
		{"{\"GET /caf\xe9\":{}}", "not UTF-8"}, {"{\x00}\x00", "save it as UTF-8"},
		{"GET /a:\n  ThrottlingRateLimit: !Ref Rate", `unexpected YAML !Ref "Rate"`},
		{"StageName: !Ref Stage", "want the stage's name"},
		{"StageName: a\n---\nStageName: b", "several stages"},
		{"StageName: a\n\tTags: {}", "neither JSON nor YAML: yaml: line 2"},
		{"True\t2026-03-02\tprod\nDEFAULTROUTESETTINGS\t50\t25.5", "as JSON or YAML"},
		{"# nothing", "no stage"}, {"&a [*a]", "no stage"},
		{`{"RouteSettings":[]}`, "field RouteSettings: unexpected JSON array"},
		{`{"StageName":"a"}` + strings.Repeat(" ", 1<<20), "larger than 1 MiB"},
	} {
		_, err := apigwclient.ReadLimits(strings.NewReader(tc[0]))
		assert.ErrorContains(t, err, tc[1])
	}
	_, err := apigwclient.ReadLimits(nil)
	assert.ErrorContains(t, err, "reader is nil")
}

func TestReadRoutes(t *testing.T) {
	keys, err := apigwclient.ReadRoutes(strings.NewReader("\ufeff" + `{"Items":[{"RouteId":"r1","RouteKey":"get /a/{id}"},{"routeKey":"$default"}]}`))
	require.NoError(t, err)
	assert.Equal(t, []string{"GET /a/{id}", "$default"}, keys)

	keys, err = apigwclient.ReadRoutes(strings.NewReader("- Items:\n  - RouteKey: GET /a/{id}\n- Items:\n  - RouteKey: $default\n"))
	require.NoError(t, err)
	assert.Equal(t, []string{"GET /a/{id}", "$default"}, keys)

	for text, want := range map[string]string{
		`{"StageName":"a"}`: "no Items", `{"Items":[{"StageName":"a"}]}`: "item 1 has no RouteKey",
		`{"Items":[{"RouteKey":"$connect"}]}`: `route "$connect"`, `[1]`: "want the output of get-routes",
	} {
		_, err := apigwclient.ReadRoutes(strings.NewReader(text))
		assert.ErrorContains(t, err, want)
	}
}
