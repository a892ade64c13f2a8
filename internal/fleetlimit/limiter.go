// Package fleetlimit alone knows that a token bucket can live in this process or
// in a fleet's store. For the second kind it is the process's side: who waits,
// when to ask the store, and what to do while that is away.
package fleetlimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive"
)

// maxCosts is how many buckets one attempt may pay.
const maxCosts = 4

// Limiter makes the token buckets of one installation. middleware.Common
// documents the fields.
type Limiter struct {
	Store    *Store
	Share    float64
	Workers  int
	Probe    bool
	Patience time.Duration
}

// ID names a bucket for the whole fleet. The buckets of one call differ only in Name.
type ID struct{ Service, Account, Region, Name string }

// Options describes a [Bucket]. The callbacks run outside all locks.
type Options struct {
	ID ID

	// Limit must be valid, or zero for none.
	Limit adaptive.Limit

	// Expected is the published limit of a bucket that has no ceiling. Learning starts from it.
	Expected adaptive.Limit

	Note func(text string)
	Log  func(level slog.Level, message string, attrs ...slog.Attr)
}

// Bucket is a token bucket, wherever it lives. It is safe for concurrent use.
type Bucket struct {
	Options
	local  *adaptive.Bucket // of a shared bucket, it serves only while the store is away
	shared *sharedBucket    // nil unless the bucket is in the store
}

// NewBucket shares the bucket if there is a store and its limit is known.
func (l *Limiter) NewBucket(o Options) *Bucket {
	b, share := &Bucket{Options: o}, cmp.Or(l.Share, 1)
	var err error
	b.local, err = adaptive.NewBucket(o.Limit, func(a *adaptive.Options) {
		a.Name, a.Share, a.OnRateChange = b.Name(), share/float64(max(l.Workers, 1)), b.logRate
		a.Probe, a.Patience, a.Expected = l.Probe, l.Patience, o.Expected.Rate
	})
	if err != nil {
		panic("evenkeel: a limit was used without being validated: " + err.Error())
	}
	if l.Store != nil && o.Limit.Rate > 0 {
		b.shared = newSharedBucket(l, b, adaptive.Limit{Burst: o.Limit.Burst * share, Rate: o.Limit.Rate * share})
	}
	return b
}

// Name names the bucket in errors.
func (b *Bucket) Name() string { return b.ID.Service + " " + b.ID.Name }

func (b *Bucket) logRate(rate float64) {
	b.Log(slog.LevelInfo, "rate changed", slog.Float64("rate", rate))
}

// Stats returns the bucket's counters and its present state.
func (b *Bucket) Stats() adaptive.Stats {
	if b.shared != nil {
		return b.shared.addStats(b.local.Stats())
	}
	return b.local.Stats()
}

// InUse keeps a bucket in a bounded.Map while calls wait for it or the server throttles it.
func (b *Bucket) InUse() bool {
	stats := b.Stats()
	return stats.Waiting > 0 || stats.Throttling
}

// TryTake takes one token for an optional request. It never waits.
func (b *Bucket) TryTake() bool {
	if b.shared != nil {
		return b.shared.tryTake()
	}
	return b.local.TryTake()
}

// Cost is what one attempt takes from one bucket.
type Cost struct {
	Bucket *Bucket
	Tokens float64
}

// Call is an [adaptive.Call] for buckets of both kinds. The zero Call is ready.
type Call struct {
	Operation string

	local  adaptive.Call
	shared *sharedCall // nil until the call meets a shared bucket
}

// Waited returns the time spent waiting for tokens so far.
func (c *Call) Waited() time.Duration {
	if c.shared != nil {
		return c.local.Waited() + c.shared.waited + c.shared.local.Waited()
	}
	return c.local.Waited()
}

// WaitedFor returns the time that the latest Wait spent on one of its buckets.
func (c *Call) WaitedFor(b *Bucket) time.Duration {
	if b.shared != nil && c.shared != nil {
		return c.shared.waitedFor[b]
	}
	return c.local.WaitedFor(b.local)
}

// Wait pays the local buckets, and then the shared ones. Beside shared buckets
// the local ones have no known limit, so a wait that fails halfway wastes no quota.
func (c *Call) Wait(ctx context.Context, costs ...Cost) error {
	local, shared := make([]adaptive.Cost, 0, maxCosts), make([]Cost, 0, maxCosts)
	for _, cost := range costs {
		if cost.Bucket.shared == nil {
			local = append(local, adaptive.Cost{Bucket: cost.Bucket.local, Tokens: cost.Tokens})
		} else {
			shared = append(shared, cost)
		}
	}
	c.local.Operation = c.Operation
	err := c.local.Wait(ctx, local...)
	if c.shared == nil && len(shared) == 0 {
		return err
	}
	c.shared = cmp.Or(c.shared, new(sharedCall))
	if clear(c.shared.waitedFor); err == nil {
		c.shared.place.Operation, c.shared.local.Operation = c.Operation, c.Operation
		err = c.shared.wait(ctx, shared)
	}
	if ended, ok := errors.AsType[*adaptive.WaitError](err); ok {
		ended.Waited, ended.Throttle = c.Waited(), c.shared.throttle
	}
	return err
}

// Admitted reports that the server did not throttle the attempt.
func (c *Call) Admitted() {
	c.local.Admitted()
	if c.shared != nil {
		c.shared.admitted()
	}
}

// Throttled tells both parts of the call. Only the one that owns empty learns.
func (c *Call) Throttled(empty *Bucket, err error) (stalled error) {
	if empty.shared != nil {
		c.shared = cmp.Or(c.shared, new(sharedCall))
		return cmp.Or(c.shared.throttled(empty.shared, err, c.Waited()), c.local.Throttled(nil, err))
	}
	if c.shared != nil {
		_ = c.shared.throttled(nil, err, c.Waited()) // only a bucket that learns finds a stall
	}
	return c.local.Throttled(empty.local, err)
}
