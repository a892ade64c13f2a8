package s3client_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func TestHedgeBudgetBoundsTheHedges(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	const calls, reserve = 1000, 10
	for _, share := range []float64{0.01, 0.2} {
		synctest.Test(t, func(t *testing.T) {
			random := sim.NewRand(1)
			r := newQuickRig(t, healthy(random, 1, func(sim.S3Request) bool { return random.Chance(0.1) }),
				func(o *s3client.Options) { o.HedgeBudget = share })
			r.getJob(t, 64, calls, "k")
			assert.LessOrEqual(t, float64(r.stats().HedgesSent), share*calls+reserve+1)
			assert.Greater(t, float64(r.stats().HedgesSent), share*calls/2)
		})
	}
}

func TestMinHedgeDelay(t *testing.T) {
	const ms = time.Millisecond
	for option, want := range map[time.Duration]time.Duration{0: 10 * ms, ms: 3 * ms, 5 * time.Second: 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r := newQuickRig(t, always(sim.S3Fault{Delay: 2 * ms}), func(o *s3client.Options) { o.MinHedgeDelay = option })
			r.getJob(t, 4, 200, "k")
			r.script(hang)
			assert.InDelta(t, want, r.getJob(t, 1, 1, "k").quantile(1), float64(ms))
		})
	}
}

func TestBadHedgeOptionsAreNamed(t *testing.T) {
	for _, s := range []s3client.Settings{{HedgeBudget: 5}, {HedgeBudget: -1}, {HedgeBudget: math.NaN()}, {MinHedgeDelay: -1}, {MinHedgeDelay: math.MaxInt64}} {
		_, err := s3client.NewMiddleware(func(o *s3client.Options) { o.Settings = s })
		require.Error(t, err)
		assert.Regexp(t, "option (HedgeBudget|MinHedgeDelay) is", err.Error())
	}
}

func TestHedgesThatKeepLosingBecomeRareUntilOneWins(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	synctest.Test(t, func(t *testing.T) {
		r := newQuickRig(t, always(sim.S3Fault{Delay: 20 * time.Millisecond}))
		r.getJob(t, 4, 400, "k")
		usual, slow := r.stats().Delays[0].Delay, sim.S3Fault{Delay: 44 * time.Millisecond}
		for range 70 { // one object is slow, for its hedge too
			r.script(slow, slow)
			r.getJob(t, 1, 1, "k")
			r.setPlan(always(sim.S3Fault{Delay: 20 * time.Millisecond}))
			r.getJob(t, 4, 30, "k")
		}
		assert.Less(t, r.stats().HedgesSent, int64(50))

		r.script(hang)
		r.getJob(t, 1, 1, "k")
		assert.InEpsilon(t, usual, r.stats().Delays[0].Delay, 0.1)
	})
}
