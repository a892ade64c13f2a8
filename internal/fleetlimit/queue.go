package fleetlimit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/waitqueue"
)

// amounts holds tokens for each bucket of a queue.
type amounts [maxCosts]float64

// want is what a waiting attempt asks for.
type want struct {
	tokens   amounts
	deadline time.Time
	holds    uint64 // the queue's count of holds before it joined
	turn     chan outcome
}

type waiter = waitqueue.Entry[want]

// outcome ends a wait.
type outcome struct {
	err      error
	away     bool // the store is away
	bypassed bool // the store is too slow for this waiter's deadline

	at       time.Time // when the request may leave
	receipts [maxCosts]Receipt

	// blame is the bucket that held the waiter back. It is nil if the wait was
	// only for the store to answer.
	blame *sharedBucket
}

func (o *outcome) granted() bool { return o.err == nil && !o.away && !o.bypassed }

// queue holds a process's waiters for one set of buckets, oldest call first. It
// has at most one exchange under way and one ticket in each bucket, so
// processes take turns however many waiters each has.
type queue struct {
	store   *Store
	buckets []*sharedBucket

	mu       sync.Mutex
	waiters  waitqueue.Queue[want]
	wanted   amounts
	feedback [maxCosts]Feedback
	urgent   bool // there is feedback that should not wait for the next turn

	states    [maxCosts]State // from the last reply
	seen      time.Time
	swept     time.Time
	coldSince [maxCosts]time.Time

	pending   *pending
	roundTrip time.Duration // of the last reply
	next, due time.Time     // when to ask again, and when the tickets' turn is expected
	timer     *time.Timer

	blocker, lastBlocker *sharedBucket
	holds                uint64 // how often a bucket has begun to hold the waiters back

	// outage is nil while the store answers, and ends when it is back.
	outage    context.Context
	endOutage context.CancelFunc
	retry     backoff.BackOff
	outside   int  // callers that are waiting under local limits
	rejoin    bool // calls have gone out under local limits during this outage
}

func queueOf(costs []Cost) *queue {
	var key [maxCosts]*sharedBucket
	for i, cost := range costs {
		key[i] = cost.Bucket.shared
	}
	return key[0].queues.Get(key, func() *queue {
		buckets := key
		return &queue{store: key[0].Store, buckets: buckets[:len(costs)]}
	})
}

func tokensOf(costs []Cost) (tokens amounts) {
	for i, cost := range costs {
		tokens[i] = cost.Tokens
	}
	return tokens
}

// join puts w in the queue. If the store is away it returns the outage instead, and
// the caller must use leaveOutside.
func (q *queue) join(w *waiter, retry bool) (outage context.Context, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	if q.outage != nil && q.pending == nil && q.outside == 0 && now.Sub(q.next) > outageStale {
		q.endOutageLocked()
	}
	if q.outage != nil {
		q.outside++
		q.rejoin = true
		q.kickLocked(now)
		return q.outage, nil
	}

	if q.waiters.Len() == 0 && q.pending == nil && now.Sub(q.due) > ticketGrace {
		q.dropTicketsLocked()
	}
	var ahead amounts
	if !retry { // which may go ahead of the whole queue
		ahead = q.wanted
	}
	if err := q.refusalLocked(now, w, ahead); err != nil {
		return nil, err
	}

	q.waiters.Add(w)
	if w.Value.holds = q.holds; q.blocker != nil {
		w.Value.holds--
	}
	q.countLocked(w, 1)
	q.blockLocked(now)
	q.kickLocked(now)
	return nil, nil
}

func (q *queue) countLocked(w *waiter, sign int) {
	for i, b := range q.buckets {
		q.wanted[i] += float64(sign) * w.Value.tokens[i]
		b.update(func() { b.stats.Waiting += sign })
	}
	if q.waiters.Len() == 0 {
		q.wanted = amounts{}
	}
}

// endLocked takes w out of the queue, and tells it why.
func (q *queue) endLocked(w *waiter, o outcome) {
	q.waiters.Remove(w)
	q.countLocked(w, -1)
	if o.blame == nil && w.Value.holds != q.holds {
		o.blame = q.lastBlocker
	}
	w.Value.turn <- o
}

// cancel ends w's wait with err, unless it has just ended otherwise.
func (q *queue) cancel(w *waiter, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.Queued() {
		q.abandonLocked(w, outcome{err: err})
	}
}

// bypass sends w to the local limits if the exchange under way has lasted for
// slow. A store that is merely far away gets twice its usual round trip, if w's
// deadline allows for that.
func (q *queue) bypass(w *waiter, slow time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.roundTrip < w.Value.deadline.Sub(w.Arrived)/2 {
		slow = max(slow, 2*q.roundTrip)
	}
	if w.Queued() && q.pending != nil && time.Since(q.pending.start) >= slow {
		q.abandonLocked(w, outcome{bypassed: true})
	}
}

// abandonLocked leaves the queue's tickets to the next waiter, or offers them back.
func (q *queue) abandonLocked(w *waiter, o outcome) {
	now := time.Now()
	q.endLocked(w, o)
	q.urgent = q.urgent || q.waiters.Len() == 0 && q.holderLocked() != nil
	q.blockLocked(now)
	q.kickLocked(now)
}

func (q *queue) leaveOutside() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.outside--
}

// holderLocked returns the bucket whose ticket is furthest from its turn, or nil.
func (q *queue) holderLocked() (holder *sharedBucket) {
	longest := -1.0
	for i, b := range q.buckets {
		if s := &q.states[i]; s.Ticket != nil && s.Wait > longest {
			holder, longest = b, s.Wait
		}
	}
	return holder
}

func (q *queue) dropTicketsLocked() {
	for i := range q.buckets {
		q.states[i].Ticket = nil
	}
	q.next = time.Time{}
}

// blockLocked keeps account of which bucket holds the waiters back.
func (q *queue) blockLocked(now time.Time) {
	var blocker *sharedBucket
	if q.waiters.Len() > 0 {
		blocker = q.holderLocked()
	}
	if blocker == q.blocker {
		return
	}
	if blocker != nil {
		blocker.block(now, 1)
		q.lastBlocker = blocker
		q.holds++
	}
	if q.blocker != nil {
		q.blocker.block(now, -1)
	}
	q.blocker = blocker
}

var errOthersThrottled = errors.New("the requests were those of other processes of the fleet")

// refusalLocked returns the error of a waiter that should not go on waiting,
// behind the given tokens of its own process.
func (q *queue) refusalLocked(now time.Time, w *waiter, ahead amounts) error {
	for i, b := range q.buckets {
		s := &q.states[i]
		if s.Born == "" {
			continue
		}
		// A call that came after the last throttle gets its try.
		if q.stalledLocked(i) && !w.Arrived.After(q.seen.Add(-duration(s.Calm))) {
			stalled := &adaptive.StalledError{Bucket: b.Name(), For: duration(s.RefusedFor), Throttle: errOthersThrottled}
			b.update(func() {
				if b.throttle != nil {
					stalled.Throttle = b.throttle
				}
			})
			return stalled
		}
		// Only the limit counts: a learned rate may recover at any moment.
		if w.Value.deadline.IsZero() || s.Probe {
			continue
		}
		turn := q.seen.Add(duration((ahead[i] + min(w.Value.tokens[i], s.Capacity) - s.Level) / s.Limit))
		if turn.After(w.Value.deadline) && turn.After(now) {
			return &adaptive.WaitError{Bucket: b.Name(), Needed: turn.Sub(now), Err: context.DeadlineExceeded}
		}
	}
	return nil
}

func (q *queue) stalledLocked(i int) bool {
	return duration(q.states[i].RefusedFor) >= q.buckets[i].Patience
}

// sweepLocked ends the waits that the last reply shows to be hopeless.
func (q *queue) sweepLocked(now time.Time) {
	if q.waiters.Len() > maxBatch && now.Sub(q.swept) < time.Second {
		return
	}
	q.swept = now
	var ahead amounts
	for _, w := range slices.SortedFunc(q.waiters.All(), func(a, b *waiter) int { return a.Arrived.Compare(b.Arrived) }) {
		if err := q.refusalLocked(now, w, ahead); err != nil {
			q.endLocked(w, outcome{err: err})
			continue
		}
		for i := range ahead {
			ahead[i] += w.Value.tokens[i]
		}
	}
}
