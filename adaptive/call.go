package adaptive

import (
	"context"
	"fmt"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/waitqueue"
)

// Cost is what one attempt takes from one bucket.
type Cost struct {
	Bucket *Bucket

	// Tokens must be positive. It may exceed the burst: the attempt then
	// leaves from a full bucket, and later ones wait off the debt.
	Tokens float64
}

// maxCosts is how many buckets one attempt may pay.
const maxCosts = 4

// Call follows one request through its attempts, so that a retry keeps its
// place in the queue. For each attempt use Wait, send the request, and report the
// answer with Admitted or Throttled; an attempt with no answer needs neither.
//
// The zero Call is ready. It is not safe for concurrent use.
type Call struct {
	place    waitqueue.Place
	waited   time.Duration
	throttle error

	paid     int
	buckets  [maxCosts]*Bucket
	receipts [maxCosts]receipt
}

// Waited returns the time spent in Wait so far.
func (c *Call) Waited() time.Duration { return c.waited }

// Wait blocks until it can take all the costs, at most four, at one moment. If
// it fails, with a [*WaitError] or [*StalledError], it has taken nothing.
//
// Tokens are set aside one bucket after another, so every call must list shared
// buckets in the same order, narrowest first, and each of them once.
func (c *Call) Wait(ctx context.Context, costs ...Cost) error {
	if err := validateCosts(costs); err != nil {
		return err
	}
	if b := c.buckets[0]; b != nil && c.place.Arrived.IsZero() { // the first attempt did not wait
		c.place.Arrived = b.born.Add(c.receipts[0].at - 1) // ahead of those who had to wait then
	}
	c.paid = 0
	if len(costs) == 1 && ctx.Err() == nil && c.takeAtOnce(costs[0]) {
		return nil
	}
	retry := !c.place.Arrived.IsZero()
	if !retry {
		c.place.Arrived = time.Now()
	}
	for held := false; !held; {
		var err error
		if held, err = c.holdAll(ctx, costs, retry); err != nil {
			return err
		}
	}
	for _, cost := range costs {
		b := cost.Bucket
		b.mu.Lock()
		b.refillLocked()
		c.keep(b, b.spendLocked(cost.Tokens))
		b.releaseLocked(cost.Tokens)
		b.mu.Unlock()
	}
	return nil
}

// holdAll sets aside every cost or none. It gives them up if a bucket was cut
// while the call waited for a later one: that turn came at the old rate.
func (c *Call) holdAll(ctx context.Context, costs []Cost, retry bool) (held bool, err error) {
	var cuts [maxCosts]uint64
	for i, cost := range costs {
		if cuts[i], err = c.hold(ctx, cost, retry); err != nil {
			release(costs[:i])
			return false, err
		}
	}
	for i := range len(costs) - 1 {
		if costs[i].Bucket.cuts() != cuts[i] {
			release(costs)
			return false, nil
		}
	}
	return true, nil
}

func validateCosts(costs []Cost) error {
	if len(costs) > maxCosts {
		return fmt.Errorf("adaptive: %d costs, want at most %d", len(costs), maxCosts)
	}
	for i, cost := range costs {
		if cost.Bucket == nil || !(cost.Tokens > 0 && cost.Tokens <= maxLimit) {
			return fmt.Errorf("adaptive: cost %d needs a Bucket and positive Tokens, has %v tokens", i, cost.Tokens)
		}
		for j := range i {
			if costs[j].Bucket == cost.Bucket {
				return fmt.Errorf("adaptive: costs %d and %d have the same Bucket", j, i)
			}
		}
	}
	return nil
}

func (c *Call) takeAtOnce(cost Cost) bool {
	b := cost.Bucket
	b.mu.Lock()
	b.refillLocked()
	b.staggerLocked()
	free := b.freeLocked(cost.Tokens)
	if free {
		c.keep(b, b.spendLocked(cost.Tokens))
	}
	b.mu.Unlock()
	return free
}

func (c *Call) keep(b *Bucket, r receipt) {
	c.buckets[c.paid], c.receipts[c.paid] = b, r
	c.paid++
}

// hold waits until the cost's tokens are set aside. They stay in the bucket,
// and so block its refill as they do on the server, until they are spent. It
// returns how often the bucket had been cut by then.
func (c *Call) hold(ctx context.Context, cost Cost, retry bool) (cuts uint64, err error) {
	b := cost.Bucket
	if err := ctx.Err(); err != nil {
		return 0, c.waitError(b, err, 0)
	}
	start := time.Now()
	w, err := c.join(ctx, start, cost, retry)
	if w == nil {
		return b.cuts(), err
	}

	cancelled := false
	select {
	case err = <-w.Value.came:
	case <-ctx.Done():
		cancelled = true
	}
	end := time.Now()
	c.waited += end.Sub(start)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()
	b.stats.Waited += end.Sub(start)
	switch {
	case !cancelled:
		return b.learner.cuts, err
	case w.Queued():
		b.leaveLocked(w)
		b.dispatchLocked()
	case <-w.Value.came == nil: // its turn came at the same moment
		b.releaseLocked(w.Value.tokens)
	}
	return 0, c.waitError(b, ctx.Err(), 0)
}

// join puts the call in the queue. It returns no waiter if the tokens were free, or
// if the deadline cannot be met.
func (c *Call) join(ctx context.Context, now time.Time, cost Cost, retry bool) (*waiter, error) {
	b := cost.Bucket
	deadline, hasDeadline := ctx.Deadline()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()
	b.staggerLocked()
	if b.freeLocked(cost.Tokens) {
		b.holdLocked(cost.Tokens)
		return nil, nil
	}

	if hasDeadline {
		// Only the quota counts: a learned rate may recover at any moment.
		ahead := b.held
		if !retry && c.waited == 0 { // an older call may go ahead of the whole queue
			ahead += b.wanted
		}
		if needed := b.quota.timeFor(b.quota.shortfall(cost.Tokens, ahead)); needed > deadline.Sub(now) {
			return nil, c.waitError(b, context.DeadlineExceeded, needed)
		}
	}
	w := &waiter{Place: c.place, Value: turn{cost.Tokens, make(chan error, 1)}}
	b.joinLocked(w)
	c.place = w.Place
	return w, nil
}

func (c *Call) waitError(b *Bucket, cause error, needed time.Duration) error {
	return &WaitError{Bucket: b.options.Name, Waited: c.waited, Needed: needed, Err: cause, Throttle: c.throttle}
}

func (b *Bucket) cuts() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.learner.cuts
}

func release(costs []Cost) {
	for _, cost := range costs {
		b := cost.Bucket
		b.mu.Lock()
		b.refillLocked()
		b.releaseLocked(cost.Tokens)
		b.mu.Unlock()
	}
}
