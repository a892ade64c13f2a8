package adaptive

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

var errThrottled = errors.New("rate exceeded")

// server is a token bucket whose refill rate is a function of time.
type server struct {
	burst float64
	rate  func(elapsed time.Duration) float64
	noise float64 // share of requests refused at random

	mu      sync.Mutex
	random  *rand.Rand
	start   time.Time
	elapsed time.Duration
	level   float64
}

func (s *server) take() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.start)
	s.level = min(s.burst, s.level+(now-s.elapsed).Seconds()*s.rate(now))
	s.elapsed = now
	if s.level < 1 || s.random.Float64() < s.noise {
		return false
	}
	s.level--
	return true
}

func (s *server) travel() {
	s.mu.Lock()
	delay := time.Duration(float64(15*time.Millisecond) * math.Exp(0.4*s.random.NormFloat64()))
	s.mu.Unlock()
	time.Sleep(delay)
}

// shortest is the least time in which the server admits n calls.
func (s *server) shortest(n int) time.Duration {
	var elapsed time.Duration
	for tokens := s.burst; tokens < float64(n); elapsed += time.Millisecond {
		tokens += s.rate(elapsed) / 1000
	}
	return elapsed
}

type job struct {
	limit            Limit
	options          Options
	processes, calls int // calls for each process
	callers          int // in all; 64 by default
	burst            float64
	rate             func(time.Duration) float64
	noise            float64
}

// run returns the share of attempts throttled and the time over the shortest possible.
func (j job) run(t *testing.T, seed uint64) (throttled, slowdown float64) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{burst: j.burst, level: j.burst, rate: j.rate, noise: j.noise, start: time.Now(), random: rand.New(rand.NewPCG(seed, 0))}
		processes := max(j.processes, 1)
		var refused atomic.Int64
		var wg sync.WaitGroup
		for range processes {
			bucket := newBucket(t, j.limit, func(o *Options) { *o = j.options })
			var started atomic.Int64
			for range cmp.Or(j.callers, 64) / processes {
				wg.Go(func() {
					for started.Add(1) <= int64(j.calls) {
						refused.Add(callUntilAdmitted(t, bucket, s))
					}
				})
			}
		}
		wg.Wait()
		calls := processes * j.calls
		throttled = float64(refused.Load()) / float64(refused.Load()+int64(calls))
		slowdown = time.Since(s.start).Seconds() / s.shortest(calls).Seconds()
	})
	return throttled, slowdown
}

func callUntilAdmitted(t *testing.T, bucket *Bucket, s *server) (refused int64) {
	var call Call
	for ; assert.NoError(t, call.Wait(t.Context(), Cost{bucket, 1})); refused++ {
		s.travel()
		ok := s.take()
		s.travel()
		if ok {
			call.Admitted()
			break
		}
		assert.NoError(t, call.Throttled(bucket, errThrottled))
		time.Sleep(100 * time.Millisecond)
	}
	return refused
}

func steady(rate float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return rate }
}

func squeezed(rate, to float64, from, until time.Duration) func(time.Duration) float64 {
	return func(elapsed time.Duration) float64 {
		if elapsed >= from && elapsed < until {
			return to
		}
		return rate
	}
}

func TestJobsFinishNearTheServersLimit(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	read, modify := Limit{100, 20}, Limit{100, 40}
	tests := []struct {
		name                string
		job                 job
		throttled, slowdown float64
	}{
		{"documented quota", job{limit: read, calls: 500, burst: 100, rate: steady(20)}, 0, 1.02},
		{"documented slow quota", job{limit: Limit{20, 1}, calls: 45, burst: 20, rate: steady(1)}, 0, 1.02},
		{"burst of a twentieth of a second", job{limit: Limit{100, 2000}, calls: 10000, callers: 128, burst: 100, rate: steady(2000)}, 0.005, 1.03},
		{"others use two thirds", job{limit: read, calls: 250, burst: 100, rate: steady(20. / 3)}, 0.05, 1.03},
		{"others use two thirds of a small burst", job{limit: Limit{50, 20}, calls: 200, burst: 50, rate: steady(20. / 3)}, 0.05, 1.03},
		{"others use two thirds of a fast bucket", job{limit: modify, calls: 400, burst: 100, rate: steady(40. / 3)}, 0.05, 1.03},
		{"squeezed, then freed", job{limit: read, calls: 500, burst: 100, rate: squeezed(20, 5, 5*time.Second, 15*time.Second)}, 0.03, 1.08},
		{"squeezed from the start", job{limit: Limit{50, 20}, calls: 400, burst: 50, rate: squeezed(20, 5, 0, 12*time.Second)}, 0.03, 1.08},
		{"fast bucket squeezed", job{limit: modify, calls: 900, burst: 100, rate: squeezed(40, 10, 6*time.Second, 16*time.Second)}, 0.03, 1.08},
		{"no known limit", job{calls: 7500, burst: 100, rate: steady(500)}, 0.025, 1.08},
		{"no known limit, small burst", job{calls: 7500, burst: 25, rate: steady(500)}, 0.025, 1.08},
		{"no known limit, slow, burst of two", job{calls: 300, callers: 16, burst: 2, rate: steady(5)}, 0.25, 1.1},
		{"no known limit, large burst", job{calls: 8000, burst: 500, rate: steady(500)}, 0.02, 1.08},
		{"no known limit, which rises", job{calls: 12000, burst: 50, rate: squeezed(900, 300, 0, 8*time.Second)}, 0.02, 1.15},
		{"random refusals", job{calls: 15000, burst: 100, rate: steady(1500), noise: 0.01}, 0.03, 1.15},
		{"others use a third", job{limit: read, calls: 2000, burst: 100, rate: steady(14)}, 0.12, 1.03},
		{"eight processes, told nothing", job{limit: read, processes: 8, calls: 87, burst: 100, rate: steady(20)}, 0.2, 1.08},
		{"eight fast processes, told nothing", job{limit: modify, processes: 8, calls: 125, burst: 100, rate: steady(40)}, 0.2, 1.15},
		{"eight processes with shares", job{limit: read, options: Options{Share: 1. / 8}, processes: 8, calls: 75, burst: 100, rate: steady(20)}, 0, 1.03},
		{"probing a raised quota", job{limit: read, options: Options{Probe: true}, calls: 3000, callers: 32, burst: 500, rate: steady(100)}, 0.02, 1.15},
		{"probing a raised rate", job{limit: read, options: Options{Probe: true}, calls: 2000, burst: 100, rate: steady(100)}, 0.06, 1.03},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			rounds := 5
			if tt.job.processes > 1 && tt.throttled > 0 {
				rounds = 81 // which process finishes last, and when, varies widely
			}
			shares, ratios := make([]float64, rounds), make([]float64, rounds)
			for seed := range rounds {
				shares[seed], ratios[seed] = tt.job.run(t, uint64(seed))
			}
			throttled, slowdown := median(shares), median(ratios)
			t.Logf("%.2f%% throttled, %.3f times the limit", 100*throttled, slowdown)
			assert.LessOrEqual(t, throttled, tt.throttled)
			assert.LessOrEqual(t, slowdown, tt.slowdown)
		})
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func newBucket(t testing.TB, limit Limit, optFns ...func(*Options)) *Bucket {
	t.Helper()
	b, err := NewBucket(limit, optFns...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}
