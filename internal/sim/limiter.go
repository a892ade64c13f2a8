package sim

import (
	"slices"
	"sync"
	"time"
)

// A Limiter decides which requests a server takes. A refusal costs nothing. AWS
// documents a token bucket, [Bucket]; the others are what a client may also meet.
type Limiter interface {
	// Admit decides on a request that arrives now, and would keep the server busy
	// for work. Only a limit on concurrency minds how long that is.
	Admit(work time.Duration) bool
}

// Admit takes one token.
func (b *Bucket) Admit(time.Duration) bool { return b.Take(1) }

// Unlimited admits everything.
type Unlimited struct{}

// Admit is always true.
func (Unlimited) Admit(time.Duration) bool { return true }

type lumpyBucket struct {
	burst, lump int
	period      time.Duration

	mu       sync.Mutex
	tokens   int
	refilled time.Time
}

// NewLumpyBucket returns a token bucket that starts with burst tokens, and gains
// lump of them at the end of each period.
func NewLumpyBucket(burst, lump int, period time.Duration) Limiter {
	return &lumpyBucket{burst: burst, lump: lump, period: period, tokens: burst, refilled: time.Now()}
}

// NewFixedWindow admits count requests in each window. The first starts now.
func NewFixedWindow(count int, window time.Duration) Limiter {
	return NewLumpyBucket(count, count, window)
}

func (b *lumpyBucket) Admit(time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	periods := time.Since(b.refilled) / b.period
	b.refilled = b.refilled.Add(periods * b.period)
	b.tokens = min(b.burst, b.tokens+int(periods)*b.lump)
	if b.tokens == 0 {
		return false
	}
	b.tokens--
	return true
}

type slidingWindow struct {
	count  int
	window time.Duration

	mu       sync.Mutex
	admitted []time.Time // oldest first
}

// NewSlidingWindow admits count requests in any span of the window's length.
func NewSlidingWindow(count int, window time.Duration) Limiter {
	return &slidingWindow{count: count, window: window}
}

func (w *slidingWindow) Admit(time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.admitted) == w.count {
		if w.count == 0 || time.Since(w.admitted[0]) < w.window {
			return false
		}
		w.admitted = w.admitted[1:]
	}
	w.admitted = append(w.admitted, time.Now())
	return true
}

type concurrencyLimit struct {
	mu        sync.Mutex
	busyUntil []time.Time // for each slot
}

// NewConcurrencyLimit works on so many requests at a time, whatever the rate.
func NewConcurrencyLimit(slots int) Limiter {
	return &concurrencyLimit{busyUntil: make([]time.Time, slots)}
}

func (c *concurrencyLimit) Admit(work time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for slot, until := range c.busyUntil {
		if !until.After(now) {
			c.busyUntil[slot] = now.Add(work)
			return true
		}
	}
	return false
}

type frontEnds struct {
	random *Rand
	parts  []Limiter
}

// NewFrontEnds sends each request to one of parts at random, so one may be
// refused while another part has room.
func NewFrontEnds(random *Rand, parts ...Limiter) Limiter {
	return frontEnds{random, slices.Clone(parts)}
}

func (f frontEnds) Admit(work time.Duration) bool {
	return f.parts[f.random.IntN(len(f.parts))].Admit(work)
}
