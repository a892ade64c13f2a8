package adaptive

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/learn"
	"github.com/evenkeel-go/evenkeel/internal/waitqueue"
)

// Options configures a [Bucket].
type Options struct {
	// Name identifies the bucket in errors.
	Name string

	// Share is the fraction of the limit that this bucket may use, above 0 and
	// up to 1. It may come to less than one token. Zero means all of it.
	Share float64

	// Probe lets the rate climb past the limit while callers are waiting.
	Probe bool

	// ThrottledAt, if positive, starts the bucket as if it had just been
	// throttled while sending at that rate.
	ThrottledAt float64

	// Patience is how long the server may throttle every request before calls
	// fail with a [StalledError]. Zero means 5 minutes.
	Patience time.Duration

	// OnRateChange, if set, receives the new rate after each cut, and once the
	// bucket has recovered. Zero means no limit. No lock is held.
	OnRateChange func(rate float64)
}

// Bucket mirrors one token bucket of a server. It never exceeds its limit, and
// after a throttle it also keeps to the rate that it has measured. Waiters
// leave in order and share one timer.
//
// A Bucket is safe for concurrent use and needs no closing.
type Bucket struct {
	options Options
	limit   Limit // after Share
	born    time.Time

	mu         sync.Mutex
	now        time.Duration // since born, as of the last refill
	quota      supply
	learner    learner
	held       float64 // promised to calls that still wait for another bucket
	holds      int     // how many such calls
	queue      waitqueue.Queue[turn]
	wanted     float64 // by those in the queue
	timer      *time.Timer
	queueSince time.Duration
	cold       bool
	coldSince  time.Duration
	slowed     bool // OnRateChange has yet to hear of a recovery
	stats      Stats
}

// turn is what a waiting attempt asks for.
type turn struct {
	tokens float64
	came   chan error // receives nil when the tokens are held for it
}

type waiter = waitqueue.Entry[turn]

// NewBucket returns a full bucket. The zero Limit means that none is known:
// nothing waits until the first throttle, nor again after a long calm.
func NewBucket(limit Limit, optFns ...func(*Options)) (*Bucket, error) {
	var o Options
	for _, fn := range optFns {
		fn(&o)
	}
	if err := o.validate(limit); err != nil {
		return nil, fmt.Errorf("adaptive: %w", err)
	}
	o.Share, o.Patience = cmp.Or(o.Share, 1), cmp.Or(o.Patience, learn.DefaultPatience)

	limit = Limit{Burst: limit.Burst * o.Share, Rate: limit.Rate * o.Share}
	capacity := limit.Burst - min(limit.Rate*learn.Margin.Seconds(), limit.Burst/2)
	full := supply{level: capacity, capacity: capacity, rate: limit.Rate}

	b := &Bucket{options: o, limit: limit, born: time.Now(), quota: full}
	b.learner.known = limit.Rate
	if o.Probe && limit.Rate > 0 {
		b.quota = supply{}
		b.learner.probeFrom(full)
	}
	if o.ThrottledAt > 0 {
		b.learner.firstCut(0, o.ThrottledAt)
		b.slowed = true
	}
	return b, nil
}

func (o *Options) validate(limit Limit) error {
	switch {
	case !(o.Share >= 0 && o.Share <= 1):
		return fmt.Errorf("field Share is %v, want a fraction above 0, up to 1", o.Share)
	case !(o.ThrottledAt >= 0 && o.ThrottledAt <= maxLimit):
		return fmt.Errorf("field ThrottledAt is %v, want a number from 0 to %g", o.ThrottledAt, maxLimit)
	case o.Patience < 0:
		return fmt.Errorf("field Patience is %v, want zero or more", o.Patience)
	case limit != Limit{}:
		return limit.Validate()
	}
	return nil
}

// Stats is a snapshot of a [Bucket].
type Stats struct {
	// Attempts counts the requests let through, and Throttles those that the
	// server then refused.
	Attempts, Throttles int64

	// Waiting is the number of callers in the queue now.
	Waiting int

	// Waited is the sum of all callers' waits. Blocked is the time during which
	// at least one caller was waiting.
	Waited, Blocked time.Duration

	// Rate is the sustained rate in force, in tokens a second. Zero means no limit.
	Rate float64

	// SendRate estimates the tokens spent a second, around the latest request.
	SendRate float64

	// Throttling tells whether the server has throttled in the last 10 seconds.
	Throttling bool
}

// Stats returns the bucket's counters and its present state.
func (b *Bucket) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()

	stats := b.stats
	stats.Waiting = b.queue.Len()
	if stats.Waiting > 0 {
		stats.Blocked += b.now - b.queueSince
	}
	stats.Rate = b.rateLocked()
	stats.SendRate = b.learner.meter.rate()
	stats.Throttling = b.learner.throttledWithin(b.now, learn.ThrottlingFor)
	return stats
}

// TryTake takes one token for an optional request, such as a hedge. It never
// waits, and refuses while others are waiting or the server is throttling.
func (b *Bucket) TryTake() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()
	if !b.freeLocked(1) || b.learner.throttledWithin(b.now, learn.ThrottlingFor) {
		return false
	}
	b.spendLocked(1)
	return true
}

// Drain empties the bucket without slowing it, for when others are known to have
// spent the server's burst.
func (b *Bucket) Drain() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()
	b.quota.level, b.learner.pace.level = min(b.quota.level, 0), min(b.learner.pace.level, 0)
}

func (b *Bucket) rateLocked() float64 {
	quota, pace := b.quota.rate, b.learner.pace.rate
	if quota == 0 || pace == 0 {
		return quota + pace
	}
	return min(quota, pace)
}

func (b *Bucket) refillLocked() {
	now := time.Since(b.born) // reads one clock, where time.Now reads two
	if now <= b.now {
		return
	}
	seconds := float64(now-b.now) * (1 / float64(time.Second))
	b.now = now
	b.quota.fill(seconds)
	b.learner.pace.fill(seconds)
	b.learner.forgetIfCalm(now)
}

// freeLocked tells whether a newcomer may have n tokens now.
func (b *Bucket) freeLocked(n float64) bool {
	return b.queue.Len() == 0 && b.quota.shortfall(n, b.held) == 0 && b.learner.pace.shortfall(n, b.held) == 0
}

// waitLocked is how long the first in the queue would wait for n tokens.
func (b *Bucket) waitLocked(n float64) time.Duration {
	pace := &b.learner.pace
	return max(b.quota.timeFor(b.quota.shortfall(n, b.held)), pace.timeFor(pace.shortfall(n, b.held)))
}

// staggerLocked gives an idle bucket that holds less than one token a random
// phase. Otherwise all the workers that divide a quota would send at once.
func (b *Bucket) staggerLocked() {
	if q := &b.quota; b.limit.Burst < 1 && q.rate > 0 && q.level == q.capacity && b.queue.Len() == 0 {
		q.level = min(q.capacity, q.capacity*1.5-rand.Float64())
	}
}

// spendLocked takes the tokens of a request that leaves now.
func (b *Bucket) spendLocked(n float64) receipt {
	if b.stats.Attempts == 0 || b.now-b.learner.meter.last > learn.ColdAfter {
		b.cold, b.coldSince = true, b.now
	}
	b.stats.Attempts++

	b.quota.spend(n)
	if n > b.quota.capacity {
		// The request needs the server's whole bucket, which leaves no room for
		// the margin there. It goes into the gap before the next request.
		b.quota.spend(min(b.quota.rate*learn.Margin.Seconds(), n/50))
	}
	return b.learner.sent(b.now, n)
}

// warmLocked handles the first answer after a cold start. The server's bucket
// was full, and gained nothing, while connections were being opened.
func (b *Bucket) warmLocked() {
	b.cold = false
	b.quota.spend(learn.ColdLoss(b.now-b.coldSince, b.quota.rate, b.quota.capacity))
}

// dispatchLocked holds tokens for the waiters whose turn has come, and sets the
// timer for the next.
func (b *Bucket) dispatchLocked() {
	for b.queue.Len() > 0 {
		w := b.queue.Next()
		if wait := b.waitLocked(w.Value.tokens); wait > 0 {
			b.wakeInLocked(wait, w.Value.tokens)
			return
		}
		b.holdLocked(w.Value.tokens)
		b.leaveLocked(w)
		w.Value.came <- nil
	}
}

func (b *Bucket) wakeInLocked(wait time.Duration, tokens float64) {
	if b.held > 0 && (b.quota.blockedByHeld(tokens, b.held) || b.learner.pace.blockedByHeld(tokens, b.held)) {
		return // time will not help; spending or releasing them dispatches again
	}
	if b.timer != nil {
		b.timer.Reset(wait)
		return
	}
	b.timer = time.AfterFunc(wait, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.refillLocked()
		b.dispatchLocked()
	})
}

func (b *Bucket) joinLocked(w *waiter) {
	if b.queue.Len() == 0 {
		b.queueSince = b.now
	}
	b.queue.Add(w)
	b.wanted += w.Value.tokens
	b.dispatchLocked()
}

func (b *Bucket) leaveLocked(w *waiter) {
	b.queue.Remove(w)
	if b.wanted -= w.Value.tokens; b.queue.Len() == 0 {
		b.wanted = 0
		b.stats.Blocked += b.now - b.queueSince
		if b.timer != nil {
			b.timer.Stop()
		}
	}
}

func (b *Bucket) holdLocked(n float64) {
	b.held += n
	b.holds++
}

// releaseLocked ends a hold on n tokens.
func (b *Bucket) releaseLocked(n float64) {
	b.held -= n
	if b.holds--; b.holds == 0 {
		b.held = 0 // a rounding error would block a large cost for good
	}
	b.dispatchLocked()
}
