package fleetlimit

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/learn"
)

// maxRefusalBytes bounds what one exchange tells of a bucket's throttles: some hundreds.
const maxRefusalBytes = 64 << 10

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
func (q *queue) admitted(took time.Duration) {
	q.tell(func(now time.Time) {
		q.serverTrip.Observe(took)
		for i := range q.buckets {
			s := &q.states[i]
			q.feedback[i].Admitted = true
			if s.Born != "" && s.RefusedFor >= 0 {
				s.RefusedFor, q.urgent = -1, true
			}
			if q.coldSince[i].IsZero() || s.Probe {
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

// throttled goes to the store at once.
func (q *queue) throttled(i int, r receipt, took time.Duration) {
	q.tell(func(time.Time) {
		if r.born != q.states[i].Born { // it counts as a throttle, and measures nothing
			r = receipt{}
		}
		r.RoundTrip = cmp.Or(q.serverTrip.Mean, took).Seconds()
		if line, err := json.Marshal(r.refusal); err == nil && len(q.feedback[i].Refusals) < maxRefusalBytes {
			q.feedback[i].Refusals += string(line) + "\n"
		}
		q.urgent = true
	})
}
