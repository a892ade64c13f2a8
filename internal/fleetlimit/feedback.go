package fleetlimit

import (
	"time"

	"github.com/evenkeel-go/evenkeel/internal/learn"
)

// tell adds to the feedback for the store, unless it is away.
func (q *queue) tell(add func(now time.Time)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.outage != nil {
		return
	}
	now := time.Now()
	if add(now); q.urgent {
		q.kickLocked(now)
	}
}

// refund gives tokens back, or with a sign of -1 charges them.
func (q *queue) refund(tokens amounts, sign float64) {
	q.tell(func(time.Time) { q.refundLocked(tokens, sign) })
}

func (q *queue) refundLocked(tokens amounts, sign float64) {
	for i := range q.buckets {
		q.feedback[i].Refund += sign * tokens[i]
	}
	q.urgent = true
}

// admitted rides on the next exchange, unless the store needs it sooner.
func (q *queue) admitted() {
	q.tell(func(now time.Time) {
		for i := range q.buckets {
			s := &q.states[i]
			q.feedback[i].Admitted = true
			if s.Born != "" && s.RefusedFor >= 0 {
				s.RefusedFor, q.urgent = -1, true
			}
			if q.coldSince[i].IsZero() {
				continue
			}
			if lost := learn.ColdLoss(now.Sub(q.coldSince[i]), s.Limit, s.Capacity); lost > 0 {
				q.feedback[i].Refund -= lost
				q.urgent = true
			}
			q.coldSince[i] = time.Time{}
		}
	})
}

// throttled goes to the store at once, unless a cut has come since the request left.
func (q *queue) throttled(i int, r Receipt) {
	q.tell(func(time.Time) {
		feedback, s := &q.feedback[i], &q.states[i]
		feedback.Throttles++
		feedback.Refused += r.Tokens
		if r.Born != s.Born || r.Cuts != s.Cuts {
			return
		}
		if feedback.Throttled == nil || feedback.Throttled.Cuts != r.Cuts {
			feedback.Throttled = &r
		}
		q.urgent = true
	})
}
