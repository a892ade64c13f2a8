package adaptive

import (
	"context"
	"net/url"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/learn"
)

func TestWaitersInTheQueueFeelACut(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		b := emptyBucket(t, Limit{20, 20})
		callers := c.joinMany(t.Context(), 200, Cost{b, 1})
		require.Equal(t, 20, c.passedWithin(1010*time.Millisecond))

		throttleAll(t, b, callers[10:20])
		rate := b.Stats().Rate
		require.Less(t, rate, 18.0)
		assert.InDelta(t, 5*rate-2, c.passedWithin(5*time.Second), 2)
		c.callers.Wait()
	})
}

func TestFiftyThrottlesMakeOneCutAndTheRateRecovers(t *testing.T) {
	for name, limit := range map[string]Limit{"known limit": {100, 20}, "no limit": {}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *crowd) {
				var rates []float64
				var b *Bucket
				b = newBucket(t, limit, func(o *Options) {
					o.OnRateChange = func(rate float64) {
						assert.Equal(t, b.Stats().Rate, rate, "no lock is held")
						rates = append(rates, rate)
					}
				})
				throttleAll(t, b, c.joinMany(t.Context(), 50, Cost{b, 1}))
				require.Len(t, rates, 1)
				assert.Positive(t, rates[0])
				assert.NotEqual(t, limit.Rate, rates[0])
				assert.EqualValues(t, 50, b.Stats().Throttles)
				assert.True(t, b.Stats().Throttling)

				for time.Since(c.start) < 2*learn.Calm {
					call := send(t, Cost{b, 1})
					time.Sleep(100 * time.Millisecond)
					call.Admitted()
				}
				assert.Equal(t, []float64{limit.Rate}, rates[1:])
				assert.False(t, b.Stats().Throttling)
			})
		})
	}
}

func TestOnlyTheEmptyBucketSlows(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		empty, other, unpaid := newBucket(t, Limit{10, 10}), newBucket(t, Limit{10, 10}), newBucket(t, Limit{10, 10})
		throttleAll(t, empty, c.joinMany(t.Context(), 5, Cost{empty, 1}, Cost{other, 1}))
		require.NoError(t, send(t, Cost{other, 1}).Throttled(unpaid, errThrottled))
		require.NoError(t, send(t, Cost{other, 1}).Throttled(nil, errThrottled))

		assert.Less(t, empty.Stats().Rate, 10.0)
		assert.EqualValues(t, 10, other.Stats().Rate)
		assert.Zero(t, other.Stats().Throttles)
		assert.EqualValues(t, 10, unpaid.Stats().Rate)
		assert.EqualValues(t, 1, unpaid.Stats().Throttles)
	})
}

func TestAWaitAfterAThrottleKeepsTheServersError(t *testing.T) {
	simulate(t, func(t *testing.T, _ *crowd) {
		b := newBucket(t, Limit{10, 10})
		call := send(t, Cost{b, 1})
		require.NoError(t, call.Throttled(b, errThrottled))
		b.drain()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := call.Wait(ctx, Cost{b, 1})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, errThrottled)
	})
}

func TestOneStrayThrottleSlowsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		b := newBucket(t, Limit{})
		require.NoError(t, send(t, Cost{b, 1}).Throttled(b, errThrottled))
		for _, who := range c.joinMany(t.Context(), 32, Cost{b, 1}) {
			assertPassedAt(t, 0, who)
		}
	})
}

// refuse makes a call whose every attempt is throttled, and returns how it ends.
func refuse(ctx context.Context, b *Bucket) (attempts int, err error) {
	var call Call
	for ; err == nil; attempts++ {
		if err = call.Wait(ctx, Cost{b, 1}); err == nil {
			err = call.Throttled(b, errThrottled)
		}
	}
	return attempts, err
}

func TestACallThatIsAlwaysRefusedEndsAlone(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		b := newBucket(t, Limit{10, 10}, func(o *Options) { o.Patience = time.Minute })
		ctx, cancel := context.WithCancel(t.Context())
		healthy := 0
		c.callers.Go(func() {
			for call := new(Call); call.Wait(ctx, Cost{b, 1}) == nil; call, healthy = new(Call), healthy+1 {
				call.Admitted()
			}
			assert.Error(t, ctx.Err())
		})
		attempts, err := refuse(ctx, b)
		cancel()
		c.callers.Wait()

		var stalled *StalledError
		require.ErrorAs(t, err, &stalled)
		assert.ErrorIs(t, err, errThrottled)
		assert.InDelta(t, 60, stalled.For.Seconds(), 1)
		assert.Less(t, attempts, 70, "it rests, although its caller does not")
		assert.GreaterOrEqual(t, float64(healthy), 10*time.Since(c.start).Seconds())
	})
}

func TestEndlessThrottlingStallsTheWholeQueue(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		b := newBucket(t, Limit{10, 10}, func(o *Options) { o.Name, o.Patience = "reads", time.Minute })
		for range 200 {
			c.callers.Go(func() {
				_, err := refuse(t.Context(), b)
				var stalled *StalledError
				assert.ErrorAs(t, err, &stalled)
				assert.ErrorIs(t, err, errThrottled)
				assert.ErrorContains(t, err, `"reads"`)
				assert.InDelta(t, 100, time.Since(c.start).Seconds(), 3, "one admitted request renews the patience")
			})
		}
		time.Sleep(40 * time.Second)
		var lucky Call
		require.NoError(t, lucky.Wait(Urgent(t.Context()), Cost{b, 1}))
		lucky.Admitted()
		c.callers.Wait()

		send(t, Cost{b, 1}).Admitted()
		assert.NoError(t, send(t, Cost{b, 1}).Throttled(b, errThrottled), "a stall is not for good")
	})
}

func TestTheStallOfABadCallTakesNoLaterCallWithIt(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		b := newBucket(t, Limit{10, 20}, func(o *Options) { o.Patience = time.Minute })
		_, err := refuse(t.Context(), b)
		require.ErrorAs(t, err, new(*StalledError))

		bad, healthy := send(t, Cost{b, 1}), c.joinMany(t.Context(), 100, Cost{b, 1})
		require.NoError(t, bad.Throttled(b, errThrottled), "one throttle may be chance")
		require.ErrorAs(t, bad.Throttled(b, errThrottled), new(*StalledError))
		c.callers.Wait()
		for _, who := range healthy {
			assert.NoError(t, who.err)
		}
	})
}

func TestOneSlowAnswerMakesNoWaitingCallLate(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		b := newBucket(t, Limit{10, 20})
		slow, quick := send(t, Cost{b, 1}), send(t, Cost{b, 1})
		time.Sleep(30 * time.Millisecond)
		quick.Admitted()
		time.Sleep(time.Minute)

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		c.joinMany(ctx, 150, Cost{b, 1})
		time.Sleep(2 * time.Second)
		slow.Admitted()
		c.callers.Wait()
		assert.Len(t, c.passed, 150)
	})
}

// An SDK's error holds its response, and through that the request's body and context.
func TestABucketDoesNotKeepAThrottleAlive(t *testing.T) {
	bucket, err := NewBucket(Limit{})
	require.NoError(t, err)
	throttle := func() weak.Pointer[url.Error] {
		var call Call
		require.NoError(t, call.Wait(t.Context(), Cost{Bucket: bucket, Tokens: 1}))
		refusal := &url.Error{Op: "Put"}
		require.NoError(t, call.Throttled(bucket, refusal))
		return weak.Make(refusal)
	}()
	runtime.GC()
	assert.Nil(t, throttle.Value())
	assert.EqualValues(t, 1, bucket.Stats().Throttles)
}
