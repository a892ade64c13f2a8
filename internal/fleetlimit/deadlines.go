package fleetlimit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive"
)

// nextLocked returns the waiter whose request should leave at the given time, or
// nil. It drops those that have no time left for their answer.
func (q *queue) nextLocked(at time.Time) *waiter {
	var drain time.Duration
	for i := range q.buckets {
		// Between two turns of this process, each other one that waits has its own.
		if s := &q.states[i]; s.rate() > 0 && q.waiters.Len() > 0 {
			turn := max(q.turnSeconds, q.wanted[i]/float64(q.waiters.Len())/s.rate())
			drain = max(drain, duration(turn*float64(q.waiters.Len())))
		}
	}
	return q.waiters.NextInTime(at, drain, q.serverTrip, func(w *waiter) { q.endLocked(w, outcome{late: true}) })
}

// hurry has w pass the learned pace. That is a guess, which must not be the
// reason that a call misses its deadline.
func (q *queue) hurry(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.Queued() && slices.ContainsFunc(q.states[:], func(s State) bool { return s.Pace > 0 }) {
		q.hurried = append(q.hurried, w)
		q.kickLocked(time.Now())
	}
}

// spare is how long w can wait for its turn.
func (q *queue) spare(w *waiter) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	return time.Until(w.Deadline) - q.serverTrip.Ample() - q.storeTrip
}

// bypass sends w to the local limits if the exchange under way has lasted for
// slow. A store that is merely far away gets twice its usual round trip, if w's
// deadline allows for that.
func (q *queue) bypass(w *waiter, slow time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.storeTrip < w.Deadline.Sub(w.Arrived)/2 {
		slow = max(slow, 2*q.storeTrip)
	}
	if w.Queued() && q.pending != nil && time.Since(q.pending.start) >= slow {
		q.abandonLocked(w, outcome{bypassed: true})
	}
}

// tooLateLocked refuses a waiter that would miss its deadline even at the head of
// the queue. Only the limit counts: a learned pace may rise at any moment.
func (q *queue) tooLateLocked(now time.Time, w *waiter) error {
	for i, b := range q.buckets {
		s := &q.states[i]
		if s.Born == "" || s.Probe || s.Pace > 0 && s.Ticket != nil || w.Deadline.IsZero() {
			continue
		}
		turn := q.seen.Add(duration((min(w.Value.tokens[i], s.Capacity) - s.Level) / s.Limit))
		if turn.After(w.Deadline) && turn.After(now) {
			return &adaptive.WaitError{Bucket: b.Name(), Needed: turn.Sub(now), Err: context.DeadlineExceeded}
		}
	}
	return nil
}

var errOthersThrottled = errors.New("the requests were those of other processes of the fleet")

// stallLocked refuses a waiter that shares a bucket's stall, as everyone does once
// even a new call has been refused. A call that came after the last throttle gets its try.
func (q *queue) stallLocked(w *waiter, everyone bool) error {
	for i, b := range q.buckets {
		s := &q.states[i]
		if !q.stalledLocked(i) || w.Arrived.After(q.seen.Add(-duration(s.Calm))) || !everyone && !w.SharesStall(b.Patience) {
			continue
		}
		stalled := &adaptive.StalledError{Bucket: b.Name(), For: duration(s.RefusedFor), Throttle: errOthersThrottled}
		b.update(func() {
			if b.throttle != nil {
				stalled.Throttle = b.throttle
			}
		})
		return stalled
	}
	return nil
}

func (q *queue) stalledLocked(i int) bool {
	return duration(q.states[i].RefusedFor) >= q.buckets[i].Patience
}

// sweepLocked ends the waits that the last reply shows to be hopeless.
func (q *queue) sweepLocked(now time.Time, newcomerRefused bool) {
	for _, w := range q.unchecked {
		if err := q.tooLateLocked(now, w); err != nil && w.Queued() {
			q.endLocked(w, outcome{err: err})
		}
	}
	q.unchecked = nil
	for i := range q.buckets {
		if !q.stalledLocked(i) {
			continue
		}
		for w := range q.waiters.All() {
			if err := q.stallLocked(w, newcomerRefused); err != nil {
				q.endLocked(w, outcome{err: err})
			}
		}
	}
}
