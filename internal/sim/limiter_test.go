package sim_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func admitted(limiter sim.Limiter, offered int) (count int) {
	for range offered {
		if limiter.Admit(300 * time.Millisecond) {
			count++
		}
	}
	return count
}

func TestLimiters(t *testing.T) {
	// Four requests come at 0.5 s, and a hundred at each later time.
	times := []time.Duration{900, 1000, 1500, 2000, 10_000}
	for name, c := range map[string]struct {
		build func() sim.Limiter
		want  []int
	}{
		"token bucket":   {func() sim.Limiter { return sim.NewBucket(20, 10) }, []int{20, 1, 5, 5, 20}},
		"lumpy refill":   {func() sim.Limiter { return sim.NewLumpyBucket(20, 10, time.Second) }, []int{16, 10, 0, 10, 20}},
		"fixed window":   {func() sim.Limiter { return sim.NewFixedWindow(10, time.Second) }, []int{6, 10, 0, 10, 10}},
		"sliding window": {func() sim.Limiter { return sim.NewSlidingWindow(10, time.Second) }, []int{6, 0, 4, 6, 10}},
		"concurrency":    {func() sim.Limiter { return sim.NewConcurrencyLimit(4) }, []int{4, 0, 4, 4, 4}},
		"none":           {func() sim.Limiter { return sim.Unlimited{} }, []int{100, 100, 100, 100, 100}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, limiter := time.Now(), c.build()
				time.Sleep(500 * time.Millisecond)
				assert.Equal(t, 4, admitted(limiter, 4))
				var got []int
				for _, at := range times {
					time.Sleep(at*time.Millisecond - time.Since(start))
					got = append(got, admitted(limiter, 100))
				}
				assert.Equal(t, c.want, got)
			})
		})
	}
}

func TestAFrontEndRefusesWhileAnotherHasRoom(t *testing.T) {
	limiter := sim.NewFrontEnds(sim.NewRand(1), sim.NewBucket(0, 0), sim.NewBucket(1000, 0))
	assert.InDelta(t, 500, admitted(limiter, 1000), 50)
}
