package services

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func observe(o *evenkeel.Options) { o.Observe = true }

func TestObserveChangesNoCall(t *testing.T) {
	full := &refusal{429, "TooManyRequestsException", "", "ConcurrentInvocationLimitExceeded"}
	for label, tt := range map[string]struct {
		call    func(aws.Config) call
		refusal *refusal
	}{
		"ECS": {listTasks, throttlingException}, "SSM": {getParameter, throttlingException}, "Lambda": {invoke, full},
	} {
		simulate(t, label, func(t *testing.T) {
			always := func(request) *refusal { return tt.refusal }
			stock, watched := stockJob(always), newJob(t, always, observe)
			assert.EqualError(t, tt.call(watched.cfg)(t.Context()), tt.call(stock.cfg)(t.Context()).Error())
			assert.Equal(t, stock.refused, watched.refused)

			report := watched.keel.Report()
			require.NotNil(t, report.Bottleneck, report)
			assert.EqualValues(t, stock.refused, report.Bottleneck.Throttles)
			assert.Equal(t, map[string]int64{"throttled": 1}, report.Operations[0].Failures)
			assert.Contains(t, report.String(), "Throttled by "+label)
		})
	}
	simulate(t, "S3", func(t *testing.T) {
		requests := 0
		cfg := sim.HandlerConfig(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if requests++; requests > 100 {
				w.WriteHeader(http.StatusServiceUnavailable)
				_, _ = io.WriteString(w, "<Error><Code>SlowDown</Code></Error>")
			} else if requests%20 == 0 {
				time.Sleep(time.Minute)
			}
		}))
		keel, err := evenkeel.Install(&cfg, observe)
		require.NoError(t, err)
		_, failed := attempt(t, 101, 1, bind(s3.NewFromConfig(cfg).GetObject, &s3.GetObjectInput{Bucket: name, Key: name}))
		assert.Equal(t, 1, failed)
		assert.Equal(t, 100+3, requests)
		assert.EqualValues(t, 3, keel.Report().Bottleneck.Throttles)
		assert.InDelta(t, 60, keel.Report().Operations[0].P99.Seconds(), 5)
	})
	simulate(t, "a stated limit", func(t *testing.T) {
		j := newJob(t, admitAll, observe, func(o *evenkeel.Options) {
			o.Limits = []evenkeel.BucketLimit{{Service: "ECS", Bucket: "cluster resource read", Limit: adaptive.Limit{Burst: 1, Rate: 1}}}
		})
		assert.Less(t, run(t, 200, 200, listTasks(j.cfg)), time.Second)
		assert.IsType(t, ecs.NewFromConfig(stockJob(admitAll).cfg).Options().Retryer, ecs.NewFromConfig(j.cfg).Options().Retryer)
	})
	simulate(t, "a batch", func(t *testing.T) {
		op, ids := batchOperations[0], entryIDs(0, 20)
		s := newBatchServer(t, op)
		s.entryFault = func(id string, _ int) fault { return fault(draw(2, id)) }
		keel, err := evenkeel.Install(&s.cfg, observe) // in place of the server's own
		require.NoError(t, err)
		_, err = op.send(t.Context(), t, s.cfg, ids)
		require.NoError(t, err)
		assert.Len(t, s.requests, 1)
		assert.Positive(t, s.refused)
		assert.EqualValues(t, s.refused, keel.Report().Operations[0].RefusedEntries)
	})
}

func TestObserveNamesTheQuotaThatThrottled(t *testing.T) {
	launch := func(j *job) call {
		return bind(ecs.NewFromConfig(j.cfg).RunTask, &ecs.RunTaskInput{TaskDefinition: name, LaunchType: "FARGATE"})
	}
	for label, r := range map[string]*refusal{
		"plain": throttlingException, "inside a 200": nil,
		"disguised": {400, "InvalidParameterException", "Error retrieving subnet information (ErrorCode: RequestLimitExceeded)", ""},
	} {
		simulate(t, "Fargate, "+label, func(t *testing.T) {
			j := newJob(t, refuseFirst(100, r), observe)
			j.serve = func(request) string { return `{"failures":[{"reason":"Rate exceeded"}]}` }
			assert.Equal(t, r == nil, launch(j)(t.Context()) == nil)
			assert.EqualValues(t, j.requests, j.bucket(t, "fargate on demand launch").Throttles)
		})
	}
	simulate(t, "one that all operations share", func(t *testing.T) {
		shared := sim.NewBucket(40, 10)
		j := newJob(t, func(request) *refusal {
			if shared.Take(1) {
				return nil
			}
			return throttling
		}, observe)
		client := elb.NewFromConfig(j.cfg)
		steadily := func(c call) func() {
			return func() {
				attempt(t, 400, 1, func(ctx context.Context) error { time.Sleep(100 * time.Millisecond); return c(ctx) })
			}
		}
		register := &elb.RegisterTargetsInput{TargetGroupArn: name, Targets: []elbtypes.TargetDescription{{Id: name}}}
		together(steadily(bind(client.DescribeLoadBalancers, nil)), steadily(bind(client.RegisterTargets, register)))
		assert.Greater(t, j.bucket(t, "all requests").Throttles, j.bucket(t, "non-mutating").Throttles)
	})
	simulate(t, "and no quota for a busy resource", func(t *testing.T) {
		busy := &refusal{409, "ResourceConflictException", "The operation cannot be performed at this time. An update is in progress", ""}
		j := newJob(t, refuseFirst(1, busy), observe)
		require.Error(t, invoke(j.cfg)(t.Context()))
		assert.Nil(t, j.keel.Report().Bottleneck)
		assert.Equal(t, map[string]int64{"409 ResourceConflictException": 1}, j.keel.Report().Operations[0].Failures)
	})
	for want, body := range map[string]string{
		`name reads in "a/"`: "",
		"name (SSE-KMS)":     "<Error><Code>SlowDown</Code><Message>Please reduce your request rate for operations involving AWS KMS.</Message></Error>",
	} {
		simulate(t, want, func(t *testing.T) {
			quota := sim.NewBucket(20, 20)
			cfg := sim.HandlerConfig(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if time.Sleep(20 * time.Millisecond); !quota.Take(1) {
					w.WriteHeader(http.StatusServiceUnavailable)
					_, _ = io.WriteString(w, body)
				}
			}))
			keel, err := evenkeel.Install(&cfg, observe)
			require.NoError(t, err)
			client := s3.NewFromConfig(cfg)
			attempt(t, 300, 16, func(ctx context.Context) error {
				_, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: name, Key: new("a/b")}) // the SDK writes into its input
				return err
			})
			require.NotNil(t, keel.Report().Bottleneck)
			assert.Equal(t, want, keel.Report().Bottleneck.Name)
		})
	}
}

func TestObserveTellsAHotFolderFromStrays(t *testing.T) {
	simulate(t, "before and after it", func(t *testing.T) {
		cfg := sim.HandlerConfig(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(20 * time.Millisecond)
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = io.WriteString(w, "<Error><Code>SlowDown</Code></Error>")
		}))
		cfg.RetryMaxAttempts = 1
		keel, err := evenkeel.Install(&cfg, observe)
		require.NoError(t, err)
		client := s3.NewFromConfig(cfg)
		get := func(ctx context.Context, key string) error {
			_, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: name, Key: &key})
			return err
		}
		for i := range 100 {
			require.Error(t, get(t.Context(), fmt.Sprint("stray", i, "/k")))
			if i == 50 {
				attempt(t, 320, 32, func(ctx context.Context) error { return get(ctx, "hot/k") })
			}
		}
		assert.Contains(t, keel.Report().String(), `"hot/\"": 320 of 320 requests`)
		var throttles int64
		for _, row := range keel.Report().Buckets {
			throttles += row.Throttles
		}
		assert.EqualValues(t, 420, throttles)
		assert.LessOrEqual(t, len(keel.Report().Buckets), 10)
	})
}

func TestObserveBlamesNoDownloadThatTheJobEnds(t *testing.T) {
	for _, how := range []string{"close", "cancel with a cause"} {
		simulate(t, how, func(t *testing.T) {
			cfg := sim.HandlerConfig(nil)
			cfg.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
				body, server := io.Pipe()
				context.AfterFunc(r.Context(), func() { server.CloseWithError(context.Cause(r.Context())) })
				return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: 8, Body: body}, nil
			})
			keel, err := evenkeel.Install(&cfg, observe)
			require.NoError(t, err)
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			out, err := s3.NewFromConfig(cfg).GetObject(ctx, &s3.GetObjectInput{Bucket: name, Key: name})
			require.NoError(t, err)
			if how == "close" {
				require.NoError(t, out.Body.Close())
			} else {
				cancel(assert.AnError)
			}
			_, err = io.ReadAll(out.Body)
			require.Error(t, err)
			assert.Empty(t, keel.Report().Operations[0].Failures)
		})
	}
}

func TestObserveSeesADownloadStallAndBreak(t *testing.T) {
	simulate(t, "GetObject", func(t *testing.T) {
		cfg, requests := sim.HandlerConfig(nil), 0
		cfg.HTTPClient = smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
			requests++
			body, server := io.Pipe()
			go func() {
				time.Sleep(30 * time.Second)
				_, _ = io.WriteString(server, "half")
				server.CloseWithError(io.ErrUnexpectedEOF)
			}()
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"a"`}}, ContentLength: 8, Body: body}, nil
		})
		keel, err := evenkeel.Install(&cfg, observe)
		require.NoError(t, err)
		out, err := s3.NewFromConfig(cfg).GetObject(t.Context(), &s3.GetObjectInput{Bucket: name, Key: name})
		require.NoError(t, err)
		got, err := io.ReadAll(out.Body)
		assert.Equal(t, io.ErrUnexpectedEOF, err)
		assert.Equal(t, "half", string(got))
		assert.NoError(t, out.Body.Close())
		assert.Equal(t, 1, requests)

		report := keel.Report()
		assert.Equal(t, map[string]int64{"download": 1}, report.Operations[0].Failures)
		require.Len(t, report.Losses, 1)
		assert.Equal(t, 30*time.Second, report.Losses[0].Blocked)
	})
}

func TestTheReportKeepsTheJobsTimeAndTheLowestRate(t *testing.T) {
	simulate(t, "after the limit has ended", func(t *testing.T) {
		quota := sim.NewBucket(5, 5)
		j := newJob(t, func(r request) *refusal {
			if r.elapsed < time.Minute && !quota.Take(1) {
				return throttlingException
			}
			return nil
		})
		took := run(t, 100, 8, listTopics(j.cfg))
		time.Sleep(10 * time.Minute)
		took += 10*time.Minute + run(t, 100, 8, listTopics(j.cfg))
		report := j.keel.Report()
		assert.Equal(t, took, report.Elapsed)
		assert.Zero(t, report.Bottleneck.CurrentRate)
		assert.InDelta(t, 4, report.Bottleneck.LowestRate, 3.5)
		assert.Contains(t, report.String(), "The lowest rate learned was")
	})
}

func TestAQuotaOutranksSlowAnswersThatOverlapIt(t *testing.T) {
	simulate(t, "ECS", func(t *testing.T) {
		j, random := newJob(t, admitAll, func(o *evenkeel.Options) { o.Ceilings = []string{"ECS"} }), sim.NewRand(1)
		j.serve = func(request) string {
			if random.Chance(0.03) {
				time.Sleep(8 * time.Second)
			}
			return "{}"
		}
		took := run(t, 2000, 64, listTasks(j.cfg))
		report := j.keel.Report()
		assert.Contains(t, report.String(), "1. Held back by ECS")
		assert.Less(t, report.Losses[0].Blocked, took/5)
	})
}
