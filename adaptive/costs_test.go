package adaptive

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCostsAreTakenTogetherOrNotAtAll(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		narrow, wide := newBucket(t, Limit{3, 0.001}), emptyBucket(t, Limit{10, 1})
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := c.join(ctx, Cost{narrow, 2}, Cost{wide, 5})
		next := c.join(t.Context(), Cost{narrow, 2}, Cost{wide, 3})
		time.Sleep(2 * time.Second)
		assert.Zero(t, narrow.Stats().Attempts)
		cancel()
		c.callers.Wait()

		assert.ErrorIs(t, cancelled.err, context.Canceled)
		assertPassedAt(t, 3, next)
		assert.EqualValues(t, 1, narrow.Stats().Attempts)
		assert.EqualValues(t, 1, wide.Stats().Attempts)
	})
}

func TestWaitingForANarrowBucketBlocksNoWideOne(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		narrow, wide := emptyBucket(t, Limit{1, 0.1}), newBucket(t, Limit{2, 1})
		c.joinMany(t.Context(), 5, Cost{narrow, 1}, Cost{wide, 1})
		other := c.join(t.Context(), Cost{wide, 1})
		c.callers.Wait()
		assertPassedAt(t, 0, other)
	})
}

func TestCallersInTheNextQueueFeelACut(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		narrow, wide := newBucket(t, Limit{}), emptyBucket(t, Limit{10, 100})
		callers := c.joinMany(t.Context(), 1000, Cost{narrow, 1}, Cost{wide, 1})
		require.Equal(t, 100, c.passedWithin(1005*time.Millisecond))

		throttleAll(t, narrow, callers[50:100])
		rate := narrow.Stats().Rate
		require.Less(t, rate, 90.0)
		assert.InDelta(t, 2*rate-1, c.passedWithin(2*time.Second), 2)
		c.callers.Wait()
		assert.True(t, slices.Equal(callers[:500], c.passed[:500]), "they keep their order")
	})
}

func TestADeadlineIsNotJudgedByCallersWhoCameLater(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		narrow, wide := emptyBucket(t, Limit{10, 0.4}), emptyBucket(t, Limit{10, 1})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		early := c.join(ctx, Cost{narrow, 1}, Cost{wide, 1})
		time.Sleep(time.Millisecond)
		c.joinMany(t.Context(), 60, Cost{wide, 1})
		c.callers.Wait()
		assertPassedAt(t, 3, early)
	})
}

func TestRoundingLeavesNothingHeld(t *testing.T) {
	simulate(t, func(t *testing.T, c *crowd) {
		narrow, wide := newBucket(t, Limit{}), emptyBucket(t, Limit{10, 1})
		c.join(t.Context(), Cost{narrow, 1e9}, Cost{wide, 1})
		last := c.join(t.Context(), Cost{narrow, 0.1}, Cost{wide, 1})
		c.callers.Wait()
		time.Sleep(2 * time.Second)
		require.NoError(t, last.Wait(t.Context(), Cost{narrow, 0.1}))
		require.NoError(t, last.Throttled(narrow, errThrottled))

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.NoError(t, last.Wait(ctx, Cost{narrow, 1}))
	})
}

// randomCall is one caller's part in a random job.
type randomCall struct {
	Start, CancelAfter time.Duration
	Tokens             []float64 // for each bucket; zero leaves it out
	Throttles          int
}

const roundTrip = 100 * time.Millisecond

type admission struct{ seconds, tokens float64 }

func TestAdmissionsKeepToTheLimitAndNothingStaysHeld(t *testing.T) {
	drawLimit := rapid.Custom(func(t *rapid.T) Limit {
		return Limit{rapid.Float64Range(1, 20).Draw(t, "burst"), rapid.Float64Range(0.5, 50).Draw(t, "rate")}
	})
	drawCall := rapid.Custom(func(t *rapid.T) randomCall {
		return randomCall{
			Start:       time.Duration(rapid.IntRange(0, 50).Draw(t, "start")) * 100 * time.Millisecond,
			CancelAfter: time.Duration(rapid.IntRange(0, 20).Draw(t, "cancel")) * 100 * time.Millisecond,
			Tokens:      rapid.SliceOfN(rapid.SampledFrom([]float64{1, 0, 1. / 3, 2.7, 10}), 3, 3).Draw(t, "tokens"),
			Throttles:   rapid.SampledFrom([]int{0, 0, 0, 1, 3}).Draw(t, "throttles"),
		}
	})
	for seed := range 100 {
		limits, calls := rapid.SliceOfN(drawLimit, 3, 3).Example(seed), rapid.SliceOfN(drawCall, 30, 60).Example(seed)
		for i := range calls {
			calls[i].Throttles *= seed % 2
		}
		// A refund can hold refill that a server's full bucket lost during the round trip.
		spare := float64(seed%2) * roundTrip.Seconds()
		synctest.Test(t, func(t *testing.T) { // a caller that never wakes fails the bubble
			buckets := []*Bucket{newBucket(t, limits[0]), newBucket(t, limits[1]), newBucket(t, limits[2])}
			admitted := runRandomJob(t, buckets, calls)
			for i, b := range buckets {
				requireWithin(t, limits[i], spare*limits[i].Rate, admitted[b], seed)
				require.Len(t, admitted[b], int(b.Stats().Attempts), "seed %d", seed)
				require.Zero(t, b.Stats().Waiting, "seed %d", seed)
				require.Zero(t, b.held, "seed %d", seed)
			}
		})
	}
}

func runRandomJob(t *testing.T, buckets []*Bucket, calls []randomCall) map[*Bucket][]admission {
	var (
		start    = time.Now()
		callers  sync.WaitGroup
		mu       sync.Mutex
		admitted = map[*Bucket][]admission{}
	)
	for _, plan := range calls {
		var costs []Cost
		for i, tokens := range plan.Tokens {
			if tokens > 0 {
				costs = append(costs, Cost{buckets[i], tokens})
			}
		}
		callers.Go(func() {
			time.Sleep(plan.Start)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if plan.CancelAfter > time.Second {
				defer time.AfterFunc(plan.CancelAfter-time.Second, cancel).Stop()
			}
			var call Call
			for attempt := 0; len(costs) > 0 && call.Wait(ctx, costs...) == nil; attempt++ {
				mu.Lock()
				for _, cost := range costs {
					if attempt != plan.Throttles {
						cost.Tokens = 0 // a refused request takes none of the server's
					}
					admitted[cost.Bucket] = append(admitted[cost.Bucket], admission{time.Since(start).Seconds(), cost.Tokens})
				}
				mu.Unlock()
				time.Sleep(roundTrip)
				if attempt == plan.Throttles {
					call.Admitted()
					return
				}
				_ = call.Throttled(costs[attempt%len(costs)].Bucket, errThrottled) // a stall is one more way out of the queue
			}
		})
	}
	callers.Wait()
	return admitted
}

// requireWithin replays the admissions against a server's bucket, which lets a
// cost above its burst through when it is full.
func requireWithin(t *testing.T, limit Limit, spare float64, admitted []admission, seed int) {
	level, last := limit.Burst, 0.0
	for _, a := range admitted {
		level, last = min(level+(a.seconds-last)*limit.Rate, limit.Burst), a.seconds
		require.GreaterOrEqual(t, level+spare+1e-6, min(a.tokens, limit.Burst), "seed %d, at %v s", seed, a.seconds)
		level -= a.tokens
	}
}
