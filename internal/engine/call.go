package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/aws/smithy-go/tracing"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/learn"
	"github.com/evenkeel-go/evenkeel/internal/quota"
)

// Cost is what one attempt takes from one token bucket.
type Cost struct {
	Bucket *Bucket
	Tokens float64
}

// Call follows one request through its attempts, as an adaptive.Call does, and
// publishes its metrics, spans and counts.
type Call struct {
	// Metrics may be nil.
	Metrics *Metrics
	Tally   Tally

	// Operation is as in adaptive.Call.
	Operation string

	limited                 adaptive.Call
	paid                    [quota.MaxPerOperation]*Bucket
	throttles               int
	inRow                   int           // throttles with no answer between them
	passedOver              int           // of those, how many followed another call's success
	refusedSince, refusedAt time.Time     // the first of those, and the latest
	held                    time.Duration // at gates
	empty                   *Bucket       // that caused the latest throttle
}

// Waited returns the time spent waiting for tokens so far.
func (c *Call) Waited() time.Duration { return c.limited.Waited() + c.held }

// Wait takes the costs, which are listed narrowest bucket first.
func (c *Call) Wait(ctx context.Context, costs ...Cost) error { return c.wait(ctx, ctx, costs) }

// wait ends with until, which the user's tracer and meter never see.
func (c *Call) wait(ctx, until context.Context, costs []Cost) error {
	clear(c.paid[:])
	if len(costs) == 0 {
		return nil
	}
	limited := make([]adaptive.Cost, 0, quota.MaxPerOperation)
	for i, cost := range costs {
		limited, c.paid[i] = append(limited, adaptive.Cost{Bucket: cost.Bucket.Bucket, Tokens: cost.Tokens}), cost.Bucket
	}

	before := c.Waited()
	_, span := tracing.StartSpan(ctx, "evenkeel.Wait")
	defer span.End()
	c.limited.Operation = c.Operation
	err := c.limited.Wait(until, limited...)
	if c.Waited() > before {
		c.Tally.leaves()
		c.publishWaits(ctx, span, costs)
	}
	return err
}

// publishWaits charges each token bucket with its own part of a wait, as the report does.
func (c *Call) publishWaits(ctx context.Context, span tracing.Span, costs []Cost) {
	var longest time.Duration
	for _, cost := range costs {
		b := cost.Bucket
		waited := c.limited.WaitedFor(b.Bucket)
		if waited == 0 {
			continue
		}
		if waited > longest {
			longest = waited
			span.SetProperty("evenkeel.bucket", b.label())
		}
		c.Metrics.Waited(ctx, b.ID.Service, b.label(), waited)
		b.hintAtRaisedQuota()
	}
}

// End takes the error that the caller gets.
func (c *Call) End(err error) {
	c.Tally.end(err)
	ended := heldPastDeadline(err)
	if ended == nil {
		return
	}
	for _, b := range append(c.paid[:], c.empty) {
		if b != nil && b.Name() == ended.Bucket {
			b.missedDeadline()
			return
		}
	}
}

// Admitted reports an answer that was not a throttle.
func (c *Call) Admitted(ctx context.Context) {
	c.limited.Admitted()
	if b := c.widest(); b != nil {
		b.hopeless.served(c.passedOver)
	}
	c.inRow, c.passedOver = 0, 0
	c.publishRates(ctx)
}

// Throttled reports a throttle that the bucket empty caused. It returns an
// *adaptive.StalledError when the call should give up.
func (c *Call) Throttled(ctx context.Context, empty *Bucket, err error) error {
	return c.throttledInPart(ctx, empty, 1, err)
}

// widest returns nil unless the latest attempt has paid.
func (c *Call) widest() (widest *Bucket) {
	for _, b := range c.paid {
		widest = cmp.Or(b, widest)
	}
	return widest
}

func (c *Call) throttledInPart(ctx context.Context, empty *Bucket, share float64, err error) error {
	c.throttles, c.empty = c.throttles+1, empty
	if c.inRow++; c.inRow == 1 || share < 1 {
		c.inRow, c.passedOver, c.refusedSince = 1, 0, time.Now()
	}
	stalled := c.limited.ThrottledInPart(empty.Bucket, share, err)
	if b := c.widest(); b != nil {
		if c.throttles == 1 {
			b.noteRefusedSigner()
		}
		if c.inRow > 1 && b.hopeless.servedSince(c.refusedAt) {
			c.passedOver++
		}
		c.refusedAt = time.Now()
		if b.hopeless.isHopeless(c.inRow, c.refusedSince) && b.Settings.Patience == learn.DefaultPatience {
			stalled = &adaptive.StalledError{Bucket: empty.Name(), For: time.Since(c.refusedSince), Throttle: err}
		}
		if stalled != nil {
			b.hopeless.gaveUpAt.Store(time.Now().UnixNano())
		}
	}
	c.Metrics.Throttled(ctx, empty.ID.Service, empty.label())
	c.publishRates(ctx)
	return stalled
}

func (c *Call) publishRates(ctx context.Context) {
	if c.Metrics == nil {
		return
	}
	for _, b := range c.paid {
		if b != nil {
			c.Metrics.Rate(ctx, b)
		}
	}
}
