package hedging

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type requestPlan struct {
	Seconds int
	Good    bool
	Deaf    bool // it ignores cancellation, as a reply already on its way does
}

var hangs = requestPlan{Seconds: 3600}

// script is a Contest whose requests start a second apart. A result is its request's number.
type script struct {
	plans   []requestPlan
	denials int // of the first hedge

	mu        sync.Mutex
	contexts  map[int]context.Context
	discarded []int
}

func (s *script) Due(request int) (bool, time.Duration) {
	if s.denials > 0 {
		s.denials--
		return false, time.Second
	}
	if request >= len(s.plans) {
		return false, 0
	}
	return true, time.Second
}

func (s *script) Run(ctx context.Context, request int) (int, bool) {
	s.mu.Lock()
	s.contexts[request] = ctx
	s.mu.Unlock()
	plan := s.plans[request]
	if plan.Deaf {
		ctx = context.WithoutCancel(ctx)
	}
	select {
	case <-time.After(time.Duration(plan.Seconds) * time.Second):
		return request, plan.Good
	case <-ctx.Done():
		return request, false
	}
}

func (s *script) Discard(result int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discarded = append(s.discarded, result)
}

// race also checks what every race promises: each loser is cancelled and
// discarded once, and the returned request's context lasts until it is released.
func (s *script) race(ctx context.Context, t *testing.T, delay time.Duration) (winner int, took time.Duration) {
	t.Helper()
	s.contexts = map[int]context.Context{}
	start := time.Now()
	result, winner, release := Race(ctx, delay, s)
	took = time.Since(start)
	require.Equal(t, winner, result)

	time.Sleep(2 * time.Hour)
	s.mu.Lock()
	defer s.mu.Unlock()
	var losers []int
	for request, requestCtx := range s.contexts {
		if request != winner {
			losers = append(losers, request)
			require.Error(t, requestCtx.Err(), "request %d is cancelled", request)
		}
	}
	require.ElementsMatch(t, losers, s.discarded)
	require.Equal(t, ctx.Err(), s.contexts[winner].Err())
	release()
	require.Error(t, s.contexts[winner].Err())
	return winner, took
}

func TestRace(t *testing.T) {
	good := func(seconds int) requestPlan { return requestPlan{Seconds: seconds, Good: true} }
	fails := func(seconds int) requestPlan { return requestPlan{Seconds: seconds} }
	for name, tt := range map[string]struct {
		plans                     []requestPlan
		denials                   int
		winner, seconds, requests int
	}{
		"a prompt original gets no hedge":       {plans: []requestPlan{good(0), good(0)}, requests: 1},
		"nor does a prompt failure":             {plans: []requestPlan{fails(0), good(0)}, requests: 1},
		"a hedge wins":                          {plans: []requestPlan{hangs, good(2)}, winner: 1, seconds: 3, requests: 2},
		"the original wins":                     {plans: []requestPlan{good(2), hangs}, seconds: 2, requests: 2},
		"a second hedge wins":                   {plans: []requestPlan{hangs, hangs, good(1)}, winner: 2, seconds: 3, requests: 3},
		"a failed hedge beats no original":      {plans: []requestPlan{good(9), fails(1)}, seconds: 9, requests: 2},
		"a failed original beats no hedge":      {plans: []requestPlan{fails(2), good(8)}, winner: 1, seconds: 9, requests: 2},
		"of failures the original's is kept":    {plans: []requestPlan{fails(2), fails(8)}, seconds: 9, requests: 2},
		"a failed original outwaits no hang":    {plans: []requestPlan{fails(2), hangs}, seconds: 12, requests: 2},
		"a late good hedge is discarded":        {plans: []requestPlan{good(2), {8, true, true}}, seconds: 2, requests: 2},
		"a late good original is discarded":     {plans: []requestPlan{{3, true, true}, good(1)}, winner: 1, seconds: 3, requests: 2},
		"a denied hedge is asked about again":   {plans: []requestPlan{hangs, good(1)}, denials: 3, winner: 1, seconds: 5, requests: 2},
		"there are never more than MaxLegs out": {plans: slices.Repeat([]requestPlan{hangs}, 9), seconds: 3600 + MaxLegs - 1, requests: MaxLegs},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &script{plans: tt.plans, denials: tt.denials}
				winner, took := s.race(t.Context(), t, time.Second)
				assert.Equal(t, tt.winner, winner)
				assert.EqualValues(t, tt.seconds, took.Seconds())
				assert.Len(t, s.contexts, tt.requests)
			})
		})
	}
}

func TestNoDelayMeansNoHedge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{plans: []requestPlan{hangs, {Good: true}}}
		s.race(t.Context(), t, 0)
		assert.Len(t, s.contexts, 1)
	})
}

func TestCancellingEndsEveryLegAndStartsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		s := &script{plans: []requestPlan{{Seconds: 4, Deaf: true}, hangs, {Good: true}}}
		winner, took := s.race(ctx, t, time.Second)
		assert.Zero(t, winner)
		assert.Equal(t, 4*time.Second, took)
		assert.Len(t, s.contexts, 2)
	})
}

// Whole seconds make requests end at the moment that others end or start.
func TestRandomRacesReturnAGoodResultIfThereIsOne(t *testing.T) {
	plan := rapid.Custom(func(t *rapid.T) requestPlan {
		return requestPlan{rapid.IntRange(0, 5).Draw(t, "seconds"), rapid.Bool().Draw(t, "good"), rapid.Bool().Draw(t, "deaf")}
	})
	for seed := range 500 {
		synctest.Test(t, func(t *testing.T) {
			s := &script{plans: rapid.SliceOfN(plan, MaxLegs, MaxLegs).Example(seed)}
			winner, _ := s.race(t.Context(), t, time.Second)
			for request := range s.contexts {
				if s.plans[request].Good {
					require.True(t, s.plans[winner].Good, "%v", s.plans)
					require.LessOrEqual(t, winner+s.plans[winner].Seconds, request+s.plans[request].Seconds, "%v", s.plans)
				}
			}
		})
	}
}
