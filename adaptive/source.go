package adaptive

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/learn"
)

// awayFor is how long a bucket uses its own tokens after its source last failed.
const awayFor = 10 * time.Second

// Source keeps a bucket's tokens, and its learned pace, outside the process. The calls
// still wait in the bucket's queue. While the source is away, the bucket uses its own.
//
// The methods run under the bucket's lock, so they must neither block nor use its [Queue].
type Source interface {
	// Wake says that the queue's [Demand] may have changed.
	Wake()
	// Refund gives back tokens that were not used. A negative number charges
	// for some that were spent without a grant.
	Refund(tokens float64)
	// Admitted and Throttled pass on the server's answer to a request that was granted.
	Admitted()
	Throttled(t learn.Throttle, sent time.Time)
	// Silent tells whether an answer has been overdue for so long.
	Silent(d time.Duration) bool
}

// Queue is a bucket as its [Source] sees it.
type Queue Bucket

// shared is what a bucket knows of its source.
type shared struct {
	source               Source // may be nil
	view                 View
	viewAt, blockedUntil time.Duration
	awaySince, awayUntil time.Duration

	demanded   claim // by the latest demand in turn
	mostUsable int   // of its grants, if calls with other claims came between; otherwise zero
	paced      bool  // one of its sources has learned a rate
	hurried    []*waiter
	wasHurried bool // the latest demand was theirs

	// The blocker is holding the queue back, or did so until then.
	blocker   *Bucket
	holding   bool
	heldUntil time.Time
}

func (b *Bucket) sharingLocked() bool { return b.source != nil && b.now >= b.awayUntil }

// View is the state of the tokens in a source.
type View struct {
	// Rate is in force, and Limit is the ceiling's. Zero means none.
	Rate, Limit float64
	// Level of the Capacity is left for this process, and FrontLevel for one that went
	// ahead of all others. They wait for Backlog tokens.
	Level, FrontLevel, Capacity, Backlog float64
	// Calm is the time since the latest throttle, and Silence how long all requests
	// had been throttled by then. Each is negative if there is none.
	Calm, Silence time.Duration
}

var errOthersThrottled = errors.New("the requests were those of other processes")

// Observe takes in what a source has answered.
func (q *Queue) Observe(v View) {
	b := q.lock()
	defer b.mu.Unlock()
	b.observeLocked(v)
}

func (b *Bucket) observeLocked(v View) {
	isFirst := b.view.Capacity == 0
	if b.view, b.viewAt, b.awayUntil = v, b.now, 0; isFirst {
		b.refuseHopelessLocked()
	}
	if v.Calm >= 0 {
		b.throttledAt = max(b.throttledAt, b.now-v.Calm)
	}
	if b.silentSince = never; v.Silence >= 0 {
		b.silentSince = b.now - v.Calm - v.Silence
	}
	if v.Silence >= b.options.Patience {
		b.stallLocked(&StalledError{Bucket: b.options.Name, For: v.Silence, Throttle: cmp.Or(b.throttle, errOthersThrottled)})
	}
	b.dispatchLocked()
}

// refuseHopelessLocked is for calls that joined before anything was known of the source's tokens.
func (b *Bucket) refuseHopelessLocked() {
	for w := range b.queue.All() {
		needed := b.leastWaitLocked(w.Value.tokens)
		if !w.Deadline.IsZero() && needed > time.Until(w.Deadline) {
			b.leaveLocked(w)
			w.Value.came <- &WaitError{Bucket: b.options.Name, Needed: needed, Err: context.DeadlineExceeded}
		}
	}
}

// Away has the bucket use its own tokens. They have stood idle, and so are all
// there even if the fleet has spent the server's burst.
func (q *Queue) Away() {
	b := q.lock()
	defer b.mu.Unlock()
	if b.sharingLocked() {
		if b.awaySince = b.now; b.viewLevelLocked() < b.view.Capacity/2 {
			b.quota.level = min(b.quota.level, 0)
		}
	}
	b.awayUntil = b.now + awayFor
	b.dispatchLocked()
}

func (q *Queue) lock() *Bucket {
	b := (*Bucket)(q)
	b.mu.Lock()
	b.refillLocked()
	return b
}

func (b *Bucket) viewLevelLocked() float64 {
	return min(b.view.Capacity, b.view.Level+(b.now-b.viewAt).Seconds()*b.view.Rate)
}

// takeOnCreditLocked goes by the latest view, and the source is charged afterwards.
func (b *Bucket) takeOnCreditLocked() bool {
	level := b.viewLevelLocked()
	if b.view.Capacity == 0 || b.holding || level < min(1, b.view.Capacity) {
		return false
	}
	b.view.Level, b.viewAt = level-1, b.now
	b.countLocked(1)
	b.source.Refund(-1)
	return true
}
