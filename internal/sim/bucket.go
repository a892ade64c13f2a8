package sim

import (
	"sync"
	"time"
)

// tokenSlack forgives rounding, so that a call made exactly on time is admitted.
const tokenSlack = 1e-6

// Bucket is a server's quota. It starts full and refills continuously.
type Bucket struct {
	burst float64

	mu      sync.Mutex
	rate    float64
	tokens  float64
	updated time.Time
}

// NewBucket returns a bucket that holds burst tokens and gains rate a second.
func NewBucket(burst, rate float64) *Bucket {
	return &Bucket{burst: burst, rate: rate, tokens: burst, updated: time.Now()}
}

// Take removes n tokens if there are that many. A refusal costs nothing.
func (b *Bucket) Take(n int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()
	if b.tokens+tokenSlack < float64(n) {
		return false
	}
	b.tokens -= float64(n)
	return true
}

// Give puts back n tokens that were taken.
func (b *Bucket) Give(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens = min(b.burst, b.tokens+float64(n))
}

// SetRate changes the refill from now on.
func (b *Bucket) SetRate(rate float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()
	b.rate = rate
}

// MinTime is the shortest time in which the bucket, starting full and keeping
// its current rate, admits n calls.
func (b *Bucket) MinTime(n int) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if float64(n) <= b.burst {
		return 0
	}
	return seconds((float64(n) - b.burst) / b.rate)
}

func (b *Bucket) refillLocked() {
	now := time.Now()
	b.tokens = min(b.burst, b.tokens+b.rate*now.Sub(b.updated).Seconds())
	b.updated = now
}
