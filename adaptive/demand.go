package adaptive

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/learn"
)

// Demand is what a queue wants of its [Source]: Count requests, each of which takes
// Tokens[i] from Sources[i], all or none. The first source is the queue's own.
type Demand struct {
	Count   int
	Sources []Source
	Tokens  []float64
	// Unpaced asks for them at once, if only a learned pace holds them back.
	Unpaced bool

	claim   claim
	hurried []*waiter
}

// Grants answers a [Demand].
type Grants struct {
	// Delays says how long each granted request must still wait.
	Delays []time.Duration
	// Next describes, for each source, a request that is granted first and leaves at once.
	Next []learn.Request
	// Slowest is the index of the source that is shortest of tokens. Holding tells
	// that it keeps a place for the next request.
	Slowest int
	Holding bool
	// Paced tells that one of the sources has learned a rate.
	Paced bool
	// View is the queue's own source after these grants. It comes with them, so that
	// no granted call goes on to spend from an older one.
	View View
}

// grant is the part of one request in some Grants.
type grant struct {
	at       time.Time
	requests [maxCosts]learn.Request
	paced    bool
}

// due waits until the request may leave, and returns false if ctx ends first. A nil grant is due.
func (g *grant) due(ctx context.Context) bool {
	if g == nil || !time.Now().Before(g.at) {
		return true
	}
	select {
	case <-time.After(time.Until(g.at)):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c claim) refund() {
	for _, cost := range c.costs[:c.n] {
		cost.Bucket.source.Refund(cost.Tokens)
	}
}

func (b *Bucket) hurryLocked(w *waiter) {
	if w.Queued() && b.paced && !w.Value.hurried {
		w.Value.hurried, b.hurried = true, append(b.hurried, w)
		b.source.Wake()
	}
}

// Waiting counts the calls in the queue. changed tells that the latest demand no longer
// fits: a call is in a hurry to pass the learned pace, or the next pays other buckets.
func (q *Queue) Waiting() (calls int, changed bool) {
	b := q.lock()
	defer b.mu.Unlock()
	next := b.nextLocked(0)
	return b.queue.Len(), len(b.hurried) > 0 || next != nil && next.Value.claim != b.demanded
}

// Demand returns what to ask for, up to most requests.
// Grants go to whoever is next when they arrive, so all are for one cost.
func (q *Queue) Demand(most int) (d Demand) {
	b := q.lock()
	defer b.mu.Unlock()
	b.hurried = slices.DeleteFunc(b.hurried, func(w *waiter) bool { return !w.Queued() })
	// At most every other demand is out of turn, or a stream of deadlines would starve the rest.
	if b.wasHurried = !b.wasHurried && len(b.hurried) > 0; b.wasHurried {
		d.claim, d.Unpaced = b.hurried[0].Value.claim, true
		for _, w := range b.hurried {
			if w.Value.hurried = false; w.Value.claim == d.claim && len(d.hurried) < most {
				d.hurried = append(d.hurried, w)
			}
		}
		d.Count, b.hurried = len(d.hurried), nil
	} else if w := b.nextLocked(0); w != nil {
		d.claim, d.Count = w.Value.claim, min(b.queue.Len(), cmp.Or(b.mostUsable, most))
		b.demanded = d.claim
	}
	for _, cost := range d.claim.costs[:d.claim.n] {
		d.Sources, d.Tokens = append(d.Sources, cost.Bucket.source), append(d.Tokens, cost.Tokens)
	}
	return d
}

// Grant hands what a source has answered to the waiting calls, and gives back the rest.
func (q *Queue) Grant(d Demand, grants Grants) {
	b := q.lock()
	defer b.mu.Unlock()
	now := b.born.Add(b.now)
	b.paced, b.mostUsable = grants.Paced, 0
	if b.holding {
		b.heldUntil = now
	}
	if b.holding = grants.Holding && d.Count > 0; b.holding {
		b.blocker = d.claim.costs[grants.Slowest].Bucket
	}
	for n, delay := range grants.Delays {
		g := &grant{at: now.Add(delay), paced: !d.Unpaced}
		for i, r := range grants.Next {
			r.At, r.Before, r.Tokens = r.At+delay.Seconds(), r.Before+float64(n)*d.Tokens[i], d.Tokens[i]
			g.requests[i] = r
		}
		if delay > 0 {
			b.blocker, b.heldUntil = d.claim.costs[grants.Slowest].Bucket, g.at
		}
		var w *waiter
		if d.Unpaced {
			w = d.hurried[n]
		} else {
			w = b.nextLocked(delay)
		}
		if w == nil || !w.Queued() || w.Value.claim != d.claim {
			if w != nil && b.mostUsable == 0 {
				b.mostUsable = n + 1
			}
			d.claim.refund()
			continue
		}
		b.queue.Serve(w)
		b.leftLocked(w)
		w.Value.granted = g
		w.Value.came <- nil
	}
	b.observeLocked(grants.View)
}
