package report_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/report"
)

func full() report.Report {
	return report.Merge(report.Report{
		Buckets: []report.Bucket{{
			Service: "ECS", Account: "123456789012", Region: "eu-west-1", Name: "task read",
			Calls: 500, Throttles: 3, MissedDeadlines: 2, Waited: 61234 * time.Millisecond, Blocked: 1234 * time.Microsecond,
			DocumentedRate: 2000, CurrentRate: 20. / 3,
			QuotaService: "ecs", RateQuotaCode: "L-RATE", BurstQuotaCode: "L-BURST", Advice: "Ask less often.",
		}, {Service: "S3", Name: "photos", Calls: 9}},
		Losses: []report.Loss{{Service: "S3", Cause: "server errors", Blocked: time.Minute, Latest: "GetObject: 500", Advice: "Wait."}},
		Operations: []report.Operation{{
			Service: "S3", Name: "GetObject", Calls: 9, Failures: map[string]int64{"500": 1}, Retries: map[string]int64{"500": 2, "network": 3},
			Median: time.Millisecond, P99: time.Second, Longest: time.Minute,
		}},
		S3: &report.S3{
			Policy: "learned", Calls: 9, HedgesSent: 5, HedgesWon: 4, HedgesDenied: 3, Resumes: 2, UploadsCut: 1,
			Delays: []report.Delay{{Endpoint: "s3.test", Operation: "GetObject", Size: "small", Delay: 80 * time.Millisecond}},
		},
		Notes: []string{"Something is off."},
	})
}

func TestText(t *testing.T) {
	assert.Equal(t, `Largest causes of lost time:
1. Lost 1m0s to S3 server errors. Latest: GetObject: 500
   Wait.
2. Held back by ECS "task read": callers queued for 1ms, with 3 throttles.
   Calls that missed their deadline for it: 2. Allow them longer, or make fewer at once.
   In Service Quotas (service ecs) its rate is L-RATE and its burst L-BURST.
   Ask less often.

SERVICE  WHERE                   BUCKET     CALLS  THROTTLES  WAITED  DOCUMENTED  CURRENT
ECS      123456789012/eu-west-1  task read  500    3          1m1.2s  2000/s      6.67/s
S3       -                       photos     9      0          0s      -           no limit

SERVICE  OPERATION  CALLS  FAILED  RETRIES  MEDIAN  P99  LONGEST
S3       GetObject  9      1       5        1ms     1s   1m0s
GetObject failed: 500 (1).
GetObject retried: network (3), 500 (2).

S3: 9 calls. Hedges (learned): 5 sent, 4 won, 3 denied. Downloads resumed: 2. Uploads cut: 1.
ENDPOINT  OPERATION  SIZE   HEDGE AFTER
s3.test   GetObject  small  80ms

Note: Something is off.
`, full().String())
	assert.Equal(t, "No calls have gone through Evenkeel.\n", report.Report{}.String())
}

func TestNamesCannotBreakTheTableOrTheTerminal(t *testing.T) {
	for _, name := range []string{"a\tb\nc\x1b[2J", "a\xffb\x9b"} {
		text := report.Merge(report.Report{
			Buckets:    []report.Bucket{{Service: name, Name: name, Throttles: 1}},
			Losses:     []report.Loss{{Service: name, Latest: name}},
			Operations: []report.Operation{{Name: name, Failures: map[string]int64{name: 1}}},
		}).String()
		assert.Equal(t, 10, strings.Count(text, "\n"))
		for _, raw := range []string{"\t", "\x1b", "\xff", "\x9b"} {
			assert.NotContains(t, text, raw)
		}
	}
}

func TestJSON(t *testing.T) {
	const bottleneck = `{"service": "ECS", "account": "123456789012", "region": "eu-west-1", "name": "task read",
		"calls": 500, "throttles": 3, "missed_deadlines": 2, "waited_ns": 61234000000, "blocked_ns": 1234000,
		"documented_rate": 2000, "current_rate": 6.666666666666667,
		"quota_service": "ecs", "rate_quota_code": "L-RATE", "burst_quota_code": "L-BURST", "advice": "Ask less often."}`
	text, err := json.Marshal(full())
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"buckets": [`+bottleneck+`, {"service": "S3", "name": "photos", "calls": 9, "throttles": 0,
			"waited_ns": 0, "blocked_ns": 0, "documented_rate": 0, "current_rate": 0}],
		"bottleneck": `+bottleneck+`,
		"losses": [{"service": "S3", "cause": "server errors", "blocked_ns": 60000000000, "latest": "GetObject: 500", "advice": "Wait."}],
		"operations": [{"service": "S3", "name": "GetObject", "calls": 9, "failures": {"500": 1}, "retries": {"500": 2, "network": 3},
			"median_ns": 1000000, "p99_ns": 1000000000, "longest_ns": 60000000000}],
		"s3": {"policy": "learned", "calls": 9, "hedges_sent": 5, "hedges_won": 4, "hedges_denied": 3, "resumes": 2, "uploads_cut": 1,
			"delays": [{"endpoint": "s3.test", "operation": "GetObject", "size": "small", "delay_ns": 80000000}]},
		"notes": ["Something is off."]}`, string(text))

	var back report.Report
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, full(), back)

	text, err = json.Marshal(report.Merge())
	require.NoError(t, err)
	assert.JSONEq(t, `{"buckets": []}`, string(text))
}

func TestMergeSortsAndLeavesItsInputAlone(t *testing.T) {
	sorted := []report.Bucket{
		{Service: "ECS", Account: "1", Region: "b", Name: "y"},
		{Service: "ECS", Account: "2", Region: "a", Name: "y"},
		{Service: "ECS", Account: "2", Region: "b", Name: "x"},
		{Service: "ECS", Account: "2", Region: "b", Name: "y"},
		{Service: "S3"},
	}
	first := report.Report{Buckets: []report.Bucket{sorted[4], sorted[3]}, Notes: []string{"b", "a"}, S3: &report.S3{Calls: 1}}
	second := report.Report{Buckets: []report.Bucket{sorted[2], sorted[1], sorted[0]}, Notes: []string{"b"}, S3: &report.S3{Calls: 2}}

	assert.Equal(t, report.Report{Buckets: sorted, Notes: []string{"a", "b"}, S3: second.S3}, report.Merge(first, second, report.Report{}))
	assert.Equal(t, []report.Bucket{sorted[4], sorted[3]}, first.Buckets)
	assert.Equal(t, []string{"b", "a"}, first.Notes)
}

func TestTheBottleneckBlockedLongestOrElseWasThrottledMost(t *testing.T) {
	crowded := report.Bucket{Name: "crowded", Waited: time.Hour, Blocked: time.Second, Throttles: 9}
	slow := report.Bucket{Name: "slow", Waited: time.Minute, Blocked: time.Minute}
	idle, refused := report.Bucket{Name: "idle", Calls: 100}, report.Bucket{Name: "refused", Throttles: 1}
	bottleneck := func(buckets ...report.Bucket) *report.Bucket {
		return report.Merge(report.Report{Buckets: buckets}).Bottleneck
	}
	assert.Equal(t, &slow, bottleneck(crowded, slow, refused))
	assert.Equal(t, &refused, bottleneck(idle, refused))
	assert.Nil(t, bottleneck(idle))
	hurried := report.Bucket{Name: "hurried", MissedDeadlines: 1}
	assert.Equal(t, &hurried, bottleneck(idle, refused, hurried))
}

func TestThousandsOfRowsPrintAsTheFewThatMatter(t *testing.T) {
	r := report.Report{S3: &report.S3{}}
	for i := range 5000 {
		name := strconv.Itoa(i)
		r.Buckets = append(r.Buckets, report.Bucket{Service: "ECS", Account: name, Name: "read", Calls: 9, Blocked: time.Second})
		r.Operations = append(r.Operations, report.Operation{Name: name, Calls: 9})
		r.S3.Delays = append(r.S3.Delays, report.Delay{Endpoint: name})
	}
	r.Buckets[777].Blocked = 15 * time.Second
	r.Buckets[888].Blocked, r.Buckets[888].MissedDeadlines = 0, 40
	r.Operations[999] = report.Operation{Name: "Broken", Calls: 1, Failures: map[string]int64{"500": 1}}
	r = report.Merge(r)

	text := r.String()
	assert.Less(t, strings.Count(text, "\n"), 70)
	for _, want := range []string{
		`1. Held back by ECS "read" in 777:`, `"read" in 888:`, "\nECS      777 ", "Broken failed: 500 (1).",
		"all 5000 token buckets", "all 5000 operations", "all 5000 delays",
	} {
		assert.Contains(t, text, want)
	}
	assert.Len(t, r.Buckets, 5000)
}
