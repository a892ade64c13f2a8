package services

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambda"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

var pending = &refusal{409, "ResourceConflictException", "The operation cannot be performed at this time. The function is currently in the following state: Pending", ""}

func TestACallThatAloneIsRefusedHoldsUpNoOtherAndEnds(t *testing.T) {
	for label, qualifier := range map[string]*string{"by its version": new("7"), "for a reason that its input hides": nil} {
		simulate(t, label, func(t *testing.T) {
			j := newJob(t, func(r request) *refusal {
				if strings.Contains(r.body, "doomed") {
					return pending
				}
				return nil
			})
			j.serve = func(request) string { time.Sleep(500 * time.Millisecond); return "{}" }
			client := lambda.NewFromConfig(j.cfg)
			var calls sync.WaitGroup
			calls.Go(func() {
				_, err := client.Invoke(t.Context(), &lambda.InvokeInput{FunctionName: name, Qualifier: qualifier, Payload: []byte("doomed")})
				assert.ErrorAs(t, err, new(*adaptive.StalledError))
				assert.InDelta(t, 300, time.Since(j.start).Seconds(), 10)
			})
			time.Sleep(20 * time.Second)
			for range 1000 {
				time.Sleep(400 * time.Millisecond)
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
					defer cancel()
					_, err := client.Invoke(ctx, &lambda.InvokeInput{FunctionName: name})
					assert.NoError(t, err)
				})
			}
			calls.Wait()
		})
	}
}

func TestACallWithOneAttemptIsToldAtOnceThatAResourceIsBusy(t *testing.T) {
	simulate(t, "while others wait", func(t *testing.T) {
		j := newJob(t, slots(1, 30*time.Second, pending))
		together(func() { run(t, 3, 3, invoke(j.cfg)) }, func() {
			time.Sleep(20 * time.Second)
			_, err := lambda.NewFromConfig(j.cfg).Invoke(t.Context(), &lambda.InvokeInput{FunctionName: name},
				func(o *lambda.Options) { o.RetryMaxAttempts = 1 })
			assert.Equal(t, pending.code, codeOf(err))
			assert.InDelta(t, 20, time.Since(j.start).Seconds(), 0.15)
		})
	})
}

// Calls are then overtaken by chance, and none may be given up for that.
func TestNoCallFailsWhenOthersTakeHalfOfTheFreedSlots(t *testing.T) {
	simulate(t, "for many times Patience", func(t *testing.T) {
		full, random := &refusal{429, "TooManyRequestsException", "", "ConcurrentInvocationLimitExceeded"}, sim.NewRand(1)
		limit := slots(4, 20*time.Second, full)
		j := newJob(t, func(r request) *refusal {
			if limit(r) != nil || random.Chance(0.5) {
				return full
			}
			return nil
		})
		j.serve = func(request) string { time.Sleep(20 * time.Second); return "{}" }
		took := run(t, 200, 64, invoke(j.cfg))
		t.Logf("%v, %d refusals", took, j.refused)
	})
}

func TestACallThatIsSlowToUploadGetsASlotToo(t *testing.T) {
	simulate(t, "among quick ones", func(t *testing.T) {
		var running atomic.Int64
		j := newJob(t, func(request) *refusal {
			if running.Load() == 2 {
				return pending
			}
			running.Add(1)
			return nil
		})
		j.serve = func(request) string {
			time.Sleep(j.random.Lognormal(20*time.Second, 0.3))
			running.Add(-1)
			return "{}"
		}
		server := j.cfg.HTTPClient
		j.cfg.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
			time.Sleep(time.Duration(r.ContentLength) * time.Second)
			return server.Do(r)
		})
		client := lambda.NewFromConfig(j.cfg)
		run(t, 500, 64, numbered(func(ctx context.Context, n int) error {
			_, err := client.Invoke(ctx, &lambda.InvokeInput{FunctionName: name, Payload: make([]byte, n%3/2)})
			return err
		}))
	})
}

func TestACallTriesOftenBeforeItGivesUpOnASlot(t *testing.T) {
	simulate(t, "that is free only for moments", func(t *testing.T) {
		j := newJob(t, func(r request) *refusal {
			if r.elapsed > 280*time.Second && r.elapsed < 280*time.Second+300*time.Millisecond {
				return nil
			}
			return pending
		})
		assert.NoError(t, invoke(j.cfg)(t.Context()))
		assert.Less(t, j.requests, 600)
	})
}
