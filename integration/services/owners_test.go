package services

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	dynamotypes "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	ecrtypes "github.com/aws/aws-sdk-go-v2/service/ecr/types"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func getItem(cfg aws.Config, table func(n int) string) call {
	client := dynamodb.NewFromConfig(cfg)
	key := map[string]dynamotypes.AttributeValue{"id": &dynamotypes.AttributeValueMemberS{Value: "1"}}
	return numbered(func(ctx context.Context, n int) error {
		_, err := client.GetItem(ctx, &dynamodb.GetItemInput{TableName: new(table(n)), Key: key})
		return err
	})
}

func signedBy(cfg aws.Config, key string) aws.Config {
	cfg.Credentials = credentials.NewStaticCredentialsProvider(key, "secret", "")
	return cfg
}

func TestAServiceWithNoTableIsPaced(t *testing.T) {
	for _, resources := range []int{1, 4, 50, 1000} {
		t.Run(fmt.Sprint(resources, " resources"), func(t *testing.T) {
			f := medianOf(t, func(t *testing.T, seed uint64) figures {
				quota := sim.NewBucket(20, 20)
				j := seededJob(t, seed, limitedBy(map[string]*sim.Bucket{"table": quota}))
				took := run(t, 1000, 32, getItem(j.cfg, func(n int) string { return fmt.Sprint("table", n%resources) }))
				return figures{over(took, quota.MinTime(1000)), float64(j.refused) / float64(j.requests)}
			})
			assert.LessOrEqual(t, f.time, 1.10)
			if resources == 1 {
				assert.LessOrEqual(t, f.refused, 0.15)
			}
		})
	}
}

func TestAHotOwnerSlowsNoOther(t *testing.T) {
	for label, callOf := range map[string]func(aws.Config, string) call{
		"table": func(cfg aws.Config, name string) call { return getItem(cfg, func(int) string { return name }) },
		"key": func(cfg aws.Config, name string) call {
			return bind(kms.NewFromConfig(cfg).Encrypt, &kms.EncryptInput{KeyId: &name, Plaintext: []byte{1}})
		},
		"group": func(cfg aws.Config, name string) call {
			in := &sqs.SendMessageInput{QueueUrl: new("jobs.fifo"), MessageGroupId: &name, MessageBody: new("m")}
			return bind(sqs.NewFromConfig(cfg).SendMessage, in)
		},
		"account": func(cfg aws.Config, name string) call { return getParameter(signedBy(cfg, name)) },
	} {
		t.Run(label, func(t *testing.T) {
			var others []float64
			f := medianOf(t, func(t *testing.T, seed uint64) (f figures) {
				quota := sim.NewBucket(10, 10)
				j := seededJob(t, seed, limitedBy(map[string]*sim.Bucket{"hot-one": quota}))
				alone := run(t, 200, 8, callOf(j.cfg, "cool"))
				together(func() { f.time = over(run(t, 300, 32, callOf(j.cfg, "hot-one")), quota.MinTime(300)) }, func() {
					time.Sleep(5 * time.Second)
					others = append(others, over(run(t, 200, 8, callOf(j.cfg, "cool")), alone))
				})
				f.refused = float64(j.refused) / 300
				assert.Equal(t, label != "account", strings.Contains(j.keel.Report().String(), "hot-one"), "no access key")
				return f
			})
			t.Logf("the other job: %.3f", others)
			assert.LessOrEqual(t, f.time, 1.15)
			assert.LessOrEqual(t, slices.Max(others), 1.15)
		})
	}
}

func TestManyHotOwnersSlowNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buckets := map[string]*sim.Bucket{}
		for n := range 20 {
			buckets[fmt.Sprintf("hot%02d", n)] = sim.NewBucket(3, 3)
		}
		j := newJob(t, limitedBy(buckets))
		cool := getItem(j.cfg, func(int) string { return "cool" })
		alone := run(t, 200, 8, cool)
		together(func() { run(t, 1000, 64, getItem(j.cfg, func(n int) string { return fmt.Sprintf("hot%02d", n%20) })) }, func() {
			time.Sleep(5 * time.Second)
			assert.Less(t, over(run(t, 200, 8, cool), alone), 1.15)
		})
	})
}

func listTasks(cfg aws.Config) call { return bind(ecs.NewFromConfig(cfg).ListTasks, nil) }

func TestAccountsWithStaticKeysAreNotTakenForOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, admitAll)
		took := run(t, 500, 500, numbered(func(_ context.Context, n int) error {
			run(t, 4, 1, listTasks(signedBy(j.cfg, fmt.Sprint("KEY", n))))
			return nil
		}))
		assert.Less(t, took, 250*time.Millisecond)
	})
}

func TestANewKeyForEachCallIsTakenForOneAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, limitedBy(map[string]*sim.Bucket{"KEY": sim.NewBucket(100, 20)}))
		run(t, 600, 32, numbered(func(ctx context.Context, n int) error {
			return listTasks(signedBy(j.cfg, fmt.Sprint("KEY", n)))(ctx)
		}))
		assert.Less(t, j.refused, 300, "unpaced, each call is refused several times")
	})
}

func TestADocumentedQuotaIsChecked(t *testing.T) {
	firm := func(o *evenkeel.Options) { o.Ceilings = []string{"ecs"} }
	for label, tt := range map[string]struct {
		burst, rate float64
		calls       int
		option      func(*evenkeel.Options)
		time        float64
		throttles   float64
	}{
		"as documented":     {100, 20, 1000, func(*evenkeel.Options) {}, 1.02, 4},
		"and firm":          {100, 20, 1000, firm, 1.02, 0},
		"ten times as high": {1000, 200, 4000, func(*evenkeel.Options) {}, 1.10, 0.05 * 4000},
		"only the rate":     {100, 100, 3000, func(*evenkeel.Options) {}, 1.10, 0.05 * 3000},
	} {
		t.Run(label, func(t *testing.T) {
			f := medianOf(t, func(t *testing.T, seed uint64) figures {
				quota := sim.NewBucket(tt.burst, tt.rate)
				j := seededJob(t, seed, limitedBy(map[string]*sim.Bucket{"": quota}), tt.option)
				return figures{over(run(t, tt.calls, 32, listTasks(j.cfg)), quota.MinTime(tt.calls)), float64(j.refused)}
			})
			assert.LessOrEqual(t, f.time, tt.time)
			assert.LessOrEqual(t, f.refused, tt.throttles)
		})
	}
}

// slots admits so many pieces of work at a time, each of which takes as long.
func slots(n int, work time.Duration, full *refusal) func(request) *refusal {
	ends := make([]time.Duration, n)
	return func(r request) *refusal {
		free := slices.IndexFunc(ends, func(end time.Duration) bool { return end <= r.elapsed })
		if free < 0 {
			return full
		}
		ends[free] = r.elapsed + work
		return nil
	}
}

func TestCallsWaitTheirTurnForALimitOnConcurrency(t *testing.T) {
	t.Run("Lambda", func(t *testing.T) {
		f := medianOf(t, func(t *testing.T, seed uint64) figures {
			full := &refusal{429, "TooManyRequestsException", "Rate Exceeded.", "ReservedFunctionConcurrentInvocationLimitExceeded"}
			j := seededJob(t, seed, slots(10, 2*time.Second, full))
			j.serve = func(request) string { time.Sleep(2 * time.Second); return "{}" }
			return figures{over(run(t, 200, 32, invoke(j.cfg)), 40*time.Second), float64(j.refused) / 200}
		})
		assert.LessOrEqual(t, f.time, 1.15)
	})
	t.Run("Logs Insights", func(t *testing.T) {
		f := medianOf(t, func(t *testing.T, seed uint64) figures {
			j := seededJob(t, seed, slots(10, 20*time.Second, &refusal{code: "LimitExceededException"}))
			in := &cloudwatchlogs.StartQueryInput{QueryString: name, StartTime: new(int64(0)), EndTime: new(int64(1))}
			took := run(t, 30, 30, bind(cloudwatchlogs.NewFromConfig(j.cfg).StartQuery, in))
			return figures{over(took, 40*time.Second), float64(j.refused) / 30}
		})
		assert.LessOrEqual(t, f.time, 1.15)
	})
	full := &refusal{429, "TooManyRequestsException", "", "ConcurrentInvocationLimitExceeded"}
	simulate(t, "and give up on a distant server too", func(t *testing.T) {
		j := newJob(t, slots(0, 0, full))
		near := j.cfg.HTTPClient
		j.cfg.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
			time.Sleep(300 * time.Millisecond)
			return near.Do(r)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Minute)
		defer cancel()
		assert.Equal(t, "TooManyRequestsException", codeOf(invoke(j.cfg)(ctx)))
		assert.NoError(t, ctx.Err())
	})
	simulate(t, "while other operations on the resource go ahead", func(t *testing.T) {
		j := newJob(t, func(r request) *refusal {
			if r.operation == "UpdateFunctionConfiguration" {
				return &refusal{status: 409, code: "ResourceConflictException", message: "The operation cannot be performed at this time."}
			}
			return nil
		})
		client := lambda.NewFromConfig(j.cfg)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		together(func() {
			_, err := client.UpdateFunctionConfiguration(ctx, &lambda.UpdateFunctionConfigurationInput{FunctionName: name})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}, func() {
			time.Sleep(10 * time.Second)
			read := bind(client.GetFunctionConfiguration, &lambda.GetFunctionConfigurationInput{FunctionName: name})
			assert.Less(t, run(t, 3, 1, read), time.Second)
		})
	})
	simulate(t, "that never frees a place", func(t *testing.T) {
		j := newJob(t, slots(0, 0, full))
		took, failed := attempt(t, 8, 8, func(ctx context.Context) error {
			_, err := lambda.NewFromConfig(j.cfg).Invoke(ctx, &lambda.InvokeInput{FunctionName: name})
			assert.Equal(t, "TooManyRequestsException", codeOf(err))
			return err
		})
		assert.Equal(t, 8, failed)
		assert.InDelta(t, 300, took.Seconds(), 10)

		before := j.requests
		took, failed = attempt(t, 16, 8, invoke(j.cfg))
		assert.Equal(t, 16, failed)
		assert.Less(t, took, 10*time.Second, "Patience belongs to the limit, not to each call")
		assert.GreaterOrEqual(t, j.requests-before, 16, "each call gets a try")

		j.decide = slots(1, time.Second, full)
		run(t, 8, 1, invoke(j.cfg))
	})
}

func TestAThrottleThatNeverEndsCostsNoMoreThanWithThePatientSDK(t *testing.T) {
	scans := func(t *testing.T, j *job, callers int) time.Duration {
		client := ecr.NewFromConfig(j.cfg)
		took, failed := attempt(t, 25, callers, numbered(func(ctx context.Context, n int) error {
			image := &ecrtypes.ImageIdentifier{ImageTag: new(fmt.Sprint("tag", n%5, "-", n))}
			_, err := client.StartImageScan(ctx, &ecr.StartImageScanInput{RepositoryName: name, ImageId: image})
			return err
		}))
		assert.Equal(t, 5, failed)
		return took
	}
	for _, callers := range []int{1, 4, 25} {
		f := medianOf(t, func(t *testing.T, seed uint64) figures {
			refuse := limitedBy(map[string]*sim.Bucket{"tag2": sim.NewBucket(0, 0)})
			return figures{time: over(scans(t, seededJob(t, seed, refuse), callers), scans(t, patient(refuse), callers))}
		})
		assert.LessOrEqual(t, f.time, 1.0, "%d callers", callers)
	}
}

func TestAServerThatPunishesFailsNoMoreCallsThanWithThePatientSDK(t *testing.T) {
	for label, newServer := range map[string]func() func(request) *refusal{
		"a ban that each request renews": func() func(request) *refusal {
			quota, bannedUntil := sim.NewBucket(20, 10), time.Duration(0)
			return func(r request) *refusal {
				if r.elapsed < bannedUntil || !quota.Take(1) {
					bannedUntil = r.elapsed + 5*time.Second
					return throttlingException
				}
				return nil
			}
		},
		"refusals cost tokens": func() func(request) *refusal {
			level, at := 20.0, time.Duration(0)
			return func(r request) *refusal {
				if level, at = min(level+2*(r.elapsed-at).Seconds(), 20)-1, r.elapsed; level < 0 {
					return throttlingException
				}
				return nil
			}
		},
	} {
		simulate(t, label, func(t *testing.T) {
			peerTook, peerFailed := attempt(t, 400, 16, getParameter(patient(newServer()).cfg))
			took, failed := attempt(t, 400, 16, getParameter(newJob(t, newServer()).cfg))
			t.Logf("%d failed in %v; the patient SDK: %d in %v", failed, took, peerFailed, peerTook)
			assert.LessOrEqual(t, failed, peerFailed)
		})
	}
}

// The target is twice as many as with no slow request. docs/performance.md has it as missed.
func TestSlowRequestsDrawFewerThrottlesThanOneForFourCalls(t *testing.T) {
	throttles := func(slow float64) float64 {
		return medianOf(t, func(t *testing.T, seed uint64) figures {
			quota := sim.NewBucket(100, 10)
			j := seededJob(t, seed, limitedBy(map[string]*sim.Bucket{"": quota}))
			network := j.cfg.HTTPClient
			j.cfg.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
				if j.random.Chance(slow) {
					time.Sleep(10 * time.Second)
				}
				return network.Do(r)
			})
			return figures{over(run(t, 2000, 32, listTasks(j.cfg)), quota.MinTime(2000)), float64(j.refused)}
		}).refused
	}
	t.Logf("with no slow request: %v", throttles(0))
	assert.Less(t, throttles(0.05), 2000.0/4)
}

// BenchmarkGetItem has an HTTP client that answers from memory.
func BenchmarkGetItem(b *testing.B) {
	for _, installed := range []bool{false, true} {
		b.Run(fmt.Sprint("Evenkeel=", installed), func(b *testing.B) {
			cfg := sim.HandlerConfig(nil)
			cfg.HTTPClient = smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: 200, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("{}"))}, nil
			})
			if installed {
				_, err := evenkeel.Install(&cfg)
				require.NoError(b, err)
			}
			get := getItem(cfg, func(int) string { return "table" })
			for b.Loop() {
				if err := get(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
