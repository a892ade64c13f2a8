package engine

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/quota"
)

// BucketID names a bucket for a whole fleet. The buckets of one call differ only in Name.
// Owner, if set, is the signer or the resource that has a bucket of its own.
type BucketID struct{ Service, Account, Region, Name, Owner string }

// Bucket is the token bucket of one quota, account and region.
type Bucket struct {
	*adaptive.Bucket
	Service
	ID    BucketID
	Quota quota.Quota
	// Limit is the ceiling before Share and Workers. With none, Expected is the published limit, if any.
	Limit, Expected adaptive.Limit

	MergedCalls, MergedRequests atomic.Int64 // see report.Bucket

	observedThrottles atomic.Int64 // see Common.Observe

	atDefault       bool // its ceiling is AWS's default, which the account may be above
	checked         bool // its ceiling is only a claim; see adaptive.Options.Check
	owners          owners
	signers         signers
	gates           gates
	hopeless        hopeless
	hinted          atomic.Bool
	missedDeadlines atomic.Int64
	missLoggedAt    atomic.Pointer[time.Time]

	lastRefusal atomic.Pointer[refusal] // only of a quota that every operation pays
}

func (b *Bucket) label() string { return cmp.Or(b.Quota.Label, b.Quota.Name) }

// Bucket returns the token bucket that all callers share for the quota's name.
func (s Service) Bucket(account, region string, q *quota.Quota) *Bucket {
	id := BucketID{Service: s.ID, Account: account, Region: region, Name: q.Name}
	return s.buckets.Get(id, func() *Bucket { return s.NewBucket(account, region, q) })
}

// scopedBucket returns the token bucket of one resource. Its name is the user's
// text, so metrics and logs show the quota's name instead.
func (s Service) scopedBucket(account, region string, q *quota.Quota, resource string) *Bucket {
	name := q.Name + " " + resource[:min(len(resource), maxScopeBytes)]
	return s.scoped.Get(BucketID{Service: s.ID, Account: account, Region: region, Name: name}, func() *Bucket {
		own := *q
		own.Name, own.Label = name, q.Name
		return s.NewBucket(account, region, &own)
	})
}

func (e *Engine) snapshot() map[BucketID]*Bucket {
	all := e.buckets.Snapshot()
	maps.Copy(all, e.scoped.Snapshot())
	return all
}

// NewBucket returns a token bucket that the caller keeps and reports itself.
func (s Service) NewBucket(account, region string, q *quota.Quota) *Bucket {
	ceiling, expected := s.limitsOf(q, account, region)
	_, documented := q.In(region)
	b := &Bucket{
		Service: s, ID: BucketID{s.ID, account, region, q.Name, ""}, Quota: *q, Limit: ceiling, Expected: expected,
		atDefault: q.Published && ceiling.Rate > 0 && ceiling.Rate == documented,
	}
	b.checked = b.atDefault && s.checks(b)
	return b.start(nil)
}

// narrowed returns the bucket that one owner has for b's quota. A signer's has the same
// limit. A resource's has none, since its calls pay b as well.
func (b *Bucket) narrowed(owner string, isSigner bool) *Bucket {
	id, kept := b.ID, b.scoped
	if id.Owner = strings.TrimPrefix(id.Owner+": ", ": ") + shorten(owner, maxScopeBytes); isSigner {
		kept = b.buckets
	}
	return kept.Get(id, func() *Bucket {
		own := &Bucket{Service: b.Service, ID: id, Quota: b.Quota, Expected: b.Expected}
		if isSigner {
			own.Limit, own.atDefault, own.checked, own.signers.all = b.Limit, b.atDefault, b.checked, b
		}
		if isSigner || b.Expected.Rate == 0 { // with nothing to expect, b's rate would be too high a guess
			return own.start(nil)
		}
		return own.start(b.Bucket)
	})
}

func (b *Bucket) start(within *adaptive.Bucket) *Bucket {
	s, ceiling, expected := b.Service, b.Limit, b.Expected
	if s.Settings.Observe { // the bucket only counts
		ceiling, b.checked = adaptive.Limit{}, false
	}
	var err error
	b.Bucket, err = adaptive.NewBucket(ceiling, func(o *adaptive.Options) {
		o.Name, o.Probe, o.Patience, o.Expected = b.Name(), s.Settings.Probe, s.Settings.Patience, expected.Rate
		o.Check, o.Within = b.checked, within
		o.Share = cmp.Or(s.Settings.Share, 1) / float64(max(s.Settings.Workers, 1))
		o.OnRateChange = func(rate float64) { b.Log(slog.LevelInfo, "rate changed", slog.Float64("rate", rate)) }
		if store := s.Settings.Fleet; store != nil && ceiling.Rate > 0 {
			o.Source = func(q *adaptive.Queue) adaptive.Source { return store.open(b, q) }
		}
	})
	if err != nil {
		panic("evenkeel: a limit was used without being validated: " + err.Error())
	}
	return b
}

// Name names the bucket in errors.
func (b *Bucket) Name() string { return b.ID.Service + " " + b.ID.Name }

// InUse keeps a bucket in a bounded.Map while calls wait for it or the server throttles it.
func (b *Bucket) InUse() bool {
	stats := b.Stats()
	return stats.Waiting > 0 || stats.Throttling
}

// Log writes a line about the bucket. No lock may be held.
func (b *Bucket) Log(level slog.Level, message string, attrs ...slog.Attr) {
	b.Settings.Logger.LogAttrs(context.Background(), level, "evenkeel: "+message, append(b.logAttrs(), attrs...)...)
}

// logAttrs names the token bucket as the report does, but for a single resource.
func (b *Bucket) logAttrs() []slog.Attr {
	attrs := []slog.Attr{slog.String("service", b.ID.Service)}
	if b.ID.Account != "" {
		attrs = append(attrs, slog.String("account", b.ID.Account))
	}
	attrs = append(attrs, slog.String("region", b.ID.Region), slog.String("bucket", b.label()))
	if b.Quota.Label != "" && b.Quota.Scope == nil {
		attrs = append(attrs, slog.String("name", b.Quota.Name))
	}
	return attrs
}
