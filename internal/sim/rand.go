package sim

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Rand is a seeded source of latencies and faults.
type Rand struct {
	mu     sync.Mutex
	source *rand.Rand
}

// NewRand returns a source whose sequence depends on seed alone.
func NewRand(seed uint64) *Rand {
	return &Rand{source: rand.New(rand.NewPCG(seed, 0))}
}

// Lognormal draws a duration whose logarithm has standard deviation sigma.
func (r *Rand) Lognormal(median time.Duration, sigma float64) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return seconds(median.Seconds() * math.Exp(sigma*r.source.NormFloat64()))
}

// Chance is true with probability p.
func (r *Rand) Chance(p float64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.source.Float64() < p
}

// IntN draws a number from 0 up to, but not including, n.
func (r *Rand) IntN(n int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.source.IntN(n)
}
