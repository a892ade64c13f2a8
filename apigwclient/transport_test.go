package apigwclient_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/metrics"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/apigwclient"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestThrottleSlowsOnlyItsRouteAndKeepsTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gateway := openGateway()
		gateway.Fault = failEachOnce(2, sim.TooManyRequests)
		var seen []string
		gateway.Observe = func(call sim.GatewayCall, _ bool) { seen = append(seen, string(call.Body)) }
		server := sim.ServeInMemory(gateway, sim.ServerOptions{})
		defer server.Close()
		limits := apigwclient.Limits{Default: throttle(100, 100), Routes: throttles{"POST /a": {}, "POST /b": {}}}
		transport := newTransport(t, server.HTTPClient().GetTransport(), limits)

		for _, path := range []string{"/a", "/a", "/b"} {
			code, err := status(transport, newRequest(t, "POST", server.URL+path, strings.NewReader(path)))
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, code)
		}
		assert.Equal(t, []string{"/a", "/a", "/a", "/a", "/b"}, seen)
		assert.Equal(t, 1, server.Dials(), "a 429 keeps its connection")
		rows, prefix := rowsByName(transport.Report()), strings.TrimPrefix(server.URL, "https://")+" $default POST "
		assert.Less(t, rows[prefix+"/a"].CurrentRate, 100.0)
		assert.Equal(t, 100.0, rows[prefix+"/b"].CurrentRate)
		assert.Equal(t, 10_000.0, rows["account"].CurrentRate)

		(&http.Client{Transport: transport}).CloseIdleConnections()
		synctest.Wait()
		assert.Zero(t, server.OpenConns())
	})
}

func TestRetryAfter(t *testing.T) {
	// A bubble's clock starts at midnight on 1 January 2000.
	for name, tc := range map[string]struct {
		retryAfter, date string
		least            time.Duration
	}{
		"seconds":      {"7", "", 7 * time.Second},
		"date":         {"Sat, 01 Jan 2000 00:00:09 GMT", "", 9 * time.Second},
		"skewed clock": {"Sat, 01 Jan 2000 03:00:04 GMT", "Sat, 01 Jan 2000 03:00:00 GMT", 4 * time.Second},
		"past":         {"Fri, 31 Dec 1999 00:00:00 GMT", "", 0},
		"negative":     {"-5", "", 0},
		"malformed":    {"soon", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				answers := []*http.Response{
					{StatusCode: 429, Header: http.Header{"Retry-After": {tc.retryAfter}, "Date": {tc.date}}},
					{StatusCode: 200, Body: http.NoBody},
				}
				start := time.Now()
				succeed(t, newTransport(t, roundTripFunc(func(*http.Request) (resp *http.Response, _ error) {
					resp, answers = answers[0], answers[1:]
					return resp, nil
				}), apigwclient.Limits{}), "GET", api)
				assert.Greater(t, time.Since(start), tc.least)
				assert.Less(t, time.Since(start), tc.least+time.Second)
			})
		})
	}
}

func TestAWaitTellsWhyItsContextEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := newTransport(t, roundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusTooManyRequests}, nil
		}), apigwclient.Limits{})
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(3*time.Second, func() { cancel(assert.AnError) })
		_, err := status(transport, newRequest(t, "GET", api, nil).WithContext(ctx))
		assert.ErrorIs(t, err, assert.AnError)
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorAs(t, err, new(*adaptive.WaitError))
	})
}

// TestEveryEnding also holds each to the RoundTripper contract, signed or not.
func TestEveryEnding(t *testing.T) {
	const slowDown, spent = `{"message":"Too Many Requests"}`, `{"message":"Limit Exceeded"}`
	errBroken := errors.New("broken")
	long := strings.Repeat("x", 10_000)
	for name, tc := range map[string]struct {
		status                      int // 0 fails the base transport
		errorType, retryAfter, body string
		limit                       apigwclient.RouteLimit
		timeout                     time.Duration
		change                      func(*http.Request)
		unsignedOnly                bool

		as       any // nil if the answer comes back unchanged
		is       error
		attempts int // -1 for several
	}{
		"success":             {status: 200, body: "ok", attempts: 1},
		"gateway timeout":     {status: 504, attempts: 1},
		"unavailable":         {status: 503, retryAfter: "1", attempts: 1},
		"connection error":    {is: errBroken, attempts: 1},
		"quota by header":     {status: 429, errorType: "LimitExceededException:http://x/", body: "custom", as: new(*apigwclient.QuotaError), attempts: 1},
		"quota by message":    {status: 429, body: spent, as: new(*apigwclient.QuotaError), attempts: 1},
		"header beats body":   {status: 429, errorType: "TooManyRequestsException", body: spent, as: new(*adaptive.StalledError), attempts: -1},
		"never admitted":      {status: 429, body: slowDown, as: new(*adaptive.StalledError), attempts: -1},
		"asked past patience": {status: 429, retryAfter: "99999999999999999999", body: slowDown, attempts: 1},
		"already expired":     {status: 200, timeout: -1, as: new(*adaptive.WaitError)},
		"blocked":             {status: 200, limit: throttle(0, 0), as: new(*apigwclient.BlockedError)},
		"no GetBody": {
			status: 429, errorType: "TooManyRequestsException", body: long,
			change: func(r *http.Request) { r.GetBody = nil }, unsignedOnly: true, attempts: 1,
		},
		"deadline": {
			status: 429, body: slowDown, timeout: 3 * time.Second,
			as: new(*adaptive.WaitError), is: context.DeadlineExceeded, attempts: -1,
		},
		"asked past deadline": {
			status: 429, body: slowDown, retryAfter: "9", timeout: 3 * time.Second,
			as: new(*adaptive.WaitError), is: context.DeadlineExceeded, attempts: 1,
		},
		"GetBody fails": {status: 429, body: slowDown, unsignedOnly: true, attempts: 1, change: func(r *http.Request) {
			r.GetBody = func() (io.ReadCloser, error) { return nil, errBroken }
		}},
	} {
		run := func(t *testing.T, signed bool) {
			var requests, responses bodies
			attempts := 0
			transport := newTransport(t, roundTripFunc(func(req *http.Request) (*http.Response, error) {
				defer req.Body.Close()
				attempts++
				sent, _ := io.ReadAll(req.Body)
				assert.Equal(t, "payload", string(sent))
				if tc.status == 0 {
					return nil, errBroken
				}
				header := http.Header{"X-Amzn-Errortype": {tc.errorType}, "Retry-After": {tc.retryAfter}}
				return &http.Response{StatusCode: tc.status, Header: header, Body: responses.of(tc.body), Request: req}, nil
			}), apigwclient.Limits{Default: tc.limit}, func(o *apigwclient.Options) {
				if o.Patience = time.Minute; signed {
					o.Credentials = keyOfTheMinute
				}
			})

			req := newRequest(t, "POST", api+"/a?b=1&a=x+y", requests.of("payload"))
			req.GetBody = func() (io.ReadCloser, error) { return requests.of("payload"), nil }
			if tc.timeout != 0 {
				ctx, cancel := context.WithTimeout(t.Context(), tc.timeout)
				defer cancel()
				req = req.WithContext(ctx)
			}
			if tc.change != nil {
				tc.change(req)
			}
			before, start := req.Clone(req.Context()), time.Now()

			resp, err := transport.RoundTrip(req)
			if tc.as != nil {
				require.ErrorAs(t, err, tc.as)
			}
			if tc.is != nil {
				require.ErrorIs(t, err, tc.is)
			}
			if tc.as == nil && tc.is == nil {
				require.NoError(t, err)
				body, _ := io.ReadAll(resp.Body)
				require.NoError(t, resp.Body.Close())
				assert.Equal(t, tc.body, string(body))
				assert.Equal(t, tc.status, resp.StatusCode)
				assert.Same(t, req, resp.Request)
			} else if assert.Nil(t, resp); tc.status == 429 {
				assert.ErrorAs(t, err, new(smithy.APIError), "the server's answer is in the chain")
			}
			if tc.attempts < 0 {
				assert.Greater(t, attempts, 1)
				assert.Less(t, time.Since(start), 2*time.Minute)
			} else {
				assert.Equal(t, tc.attempts, attempts)
				assert.Zero(t, time.Since(start))
			}
			assert.Zero(t, requests.open.Load(), "open request bodies")
			assert.Zero(t, responses.open.Load(), "open response bodies")
			before.GetBody, req.GetBody = nil, nil // functions do not compare
			assert.Equal(t, before, req)
		}
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { run(t, false) })
			if !tc.unsignedOnly {
				synctest.Test(t, func(t *testing.T) { run(t, true) })
			}
		})
	}
}

// throttleCounter records the bucket label of each throttle.
type throttleCounter struct {
	metrics.NopMeter
	labels []any
}

func (c *throttleCounter) Meter(string, ...metrics.MeterOption) metrics.Meter { return c }

func (c *throttleCounter) Int64Counter(string, ...metrics.InstrumentOption) (metrics.Int64Counter, error) {
	return c, nil
}

func (c *throttleCounter) Add(_ context.Context, _ int64, optFns ...metrics.RecordMetricOption) {
	var o metrics.RecordMetricOptions
	for _, fn := range optFns {
		fn(&o)
	}
	c.labels = append(c.labels, o.Properties.Get("evenkeel.bucket"))
}

func TestLogsAndMetricsNameTheRouteNotThePath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		var counter throttleCounter
		gateway := openGateway()
		gateway.Fault = failEachOnce(2, sim.TooManyRequests)
		transport := newTransport(t, gateway.Transport(), apigwclient.Limits{Stage: "prod"}, func(o *apigwclient.Options) {
			o.Routes, o.Logger, o.MeterProvider = []string{"GET /items/{id}"}, slog.New(slog.NewTextHandler(&log, nil)), &counter
		})
		succeed(t, transport, "GET", api+"/prod/items/secret")
		succeed(t, transport, "GET", api+"/prod/items/secret")
		assert.Equal(t, []any{"prod GET /items/{id}", "prod GET /items/{id}"}, counter.labels)
		assert.Contains(t, log.String(), "prod GET /items/{id}")
		assert.NotContains(t, log.String(), "secret")
	})
}

func TestBadSettings(t *testing.T) {
	type options = apigwclient.Options
	for want, tc := range map[string]struct {
		limits apigwclient.Limits
		option func(*options)
	}{
		"rate limit, 20000, is above the account's limit of 10000": {limits: apigwclient.Limits{Default: throttle(1, 20_000)}},
		"burst limit, 2000, is above the account's limit of 1250":  {apigwclient.Limits{Default: throttle(2000, 1)}, func(o *options) { o.Region = "af-south-1" }},
		"default: the rate limit is -2":                            {limits: apigwclient.Limits{Default: throttle(1, -2)}},
		`route "GET /a": the burst limit is -3`:                    {limits: apigwclient.Limits{Routes: throttles{"GET /a": throttle(-3, 1)}}},
		`route "GET a"`:                                            {limits: apigwclient.Limits{Routes: throttles{"GET a": {}}}},
		`"GET /{a}" and "GET /{b}" are the same route`:             {limits: apigwclient.Limits{Routes: throttles{"GET /{a}": {}, "GET /{b}": {}}}},
		`name is "/prod"`:                                          {limits: apigwclient.Limits{Stage: "/prod"}},
		`option Routes: route "/a"`:                                {option: func(o *options) { o.Routes = []string{"/a"} }},
		"want at most 10000":                                       {option: func(o *options) { o.Routes = make([]string, 10_001) }},
		"option BasePath":                                          {option: func(o *options) { o.BasePath = "https://orders.example/v1" }},
		"option AccountLimit: field Rate":                          {option: func(o *options) { o.AccountLimit.Rate = -1 }},
		"option Workers":                                           {option: func(o *options) { o.Workers = -1 }},
	} {
		if tc.option == nil {
			tc.option = func(*options) {}
		}
		_, err := apigwclient.NewTransport(nil, tc.limits, tc.option)
		assert.ErrorContains(t, err, want)
	}
	newTransport(t, nil, apigwclient.Limits{Default: throttle(1, 20_000)}, func(o *options) { o.AccountLimit.Rate = 20_000 })
}

func TestNilBaseIsTheDefaultTransport(t *testing.T) {
	gateway := openGateway()
	defer func(original http.RoundTripper) { http.DefaultTransport = original }(http.DefaultTransport)
	http.DefaultTransport = gateway.Transport()
	succeed(t, newTransport(t, nil, apigwclient.Limits{}), "GET", "http://orders.example")
	assert.Equal(t, 1, gateway.Admitted())
}
