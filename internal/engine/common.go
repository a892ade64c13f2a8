package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/aws/smithy-go/metrics"

	"github.com/evenkeel-go/evenkeel/internal/learn"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/internal/settings"
)

// Common holds the options that every entry point of Evenkeel takes. Fields
// start with the values of their environment variables, so code wins.
type Common struct {
	// AccountID names the account of credentials that do not tell theirs, such
	// as an EC2 instance role or plain static keys. If it is empty, each
	// such access key counts as an account.
	AccountID string

	// Patience is how long the server may throttle every attempt of a call, or
	// every request of a token bucket, before calls fail with an
	// adaptive.StalledError. Zero means 5 minutes. EVENKEEL_PATIENCE.
	Patience time.Duration

	// Workers is the number of processes that divide each known limit, rate and
	// burst alike. Zero means one. EVENKEEL_WORKERS.
	Workers int

	// Share is the fraction of each known limit that the whole job may use,
	// above 0 and up to 1. Zero means all of it. EVENKEEL_SHARE.
	Share float64

	// Probe lets a bucket with callers waiting climb past its known limit until
	// the server throttles, which finds a raised quota. EVENKEEL_PROBE.
	Probe bool

	// Fleet is a store from fleet.New, in which all processes share each bucket
	// that has a known limit. Share then scales the shared bucket, and Workers
	// counts only while the store is away. Nil means no store.
	Fleet *Store

	// Logger receives rate changes and fallbacks. Nil means no output.
	Logger *slog.Logger

	// MeterProvider receives Evenkeel's metrics. Nil means the provider of each
	// SDK client.
	MeterProvider metrics.MeterProvider

	// Disabled leaves clients exactly as the SDK makes them. EVENKEEL_DISABLED.
	Disabled bool

	// Observe only fills in the report: no call waits, or is hedged, merged or sent
	// again, and clients keep their own retryer and HTTP client. EVENKEEL_OBSERVE.
	Observe bool
	// Limits sets ceilings on the built-in token buckets. They win over EVENKEEL_LIMITS.
	Limits []settings.BucketLimit
	// Ceilings lists, by ServiceID, services whose documented quotas are never
	// exceeded. Workers, Share and Fleet divide only ceilings. EVENKEEL_CEILINGS.
	Ceilings []string

	engine *Engine // set in an engine's own settings, so that what is built from them shares it
}

// complete validates the options, and fills in their defaults.
func (c *Common) complete() (err error) {
	switch {
	case c.Patience < 0:
		return fmt.Errorf("option Patience is %v, want zero or more", c.Patience)
	case c.Workers < 0 || c.Workers > settings.MaxWorkers:
		return fmt.Errorf("option Workers is %d, want a whole number from 1 to %d", c.Workers, settings.MaxWorkers)
	case !(c.Share >= 0 && c.Share <= 1):
		return fmt.Errorf("option Share is %v, want a fraction above 0, up to 1", c.Share)
	case c.Fleet != nil && c.Fleet.open == nil:
		return errors.New("option Fleet is an empty store, want one from fleet.New")
	}
	if c.Observe = c.Observe && !c.Disabled; c.Observe {
		c.Disabled = true // all but the counting
	}
	c.Logger, c.Patience = cmp.Or(c.Logger, slog.New(slog.DiscardHandler)), cmp.Or(c.Patience, learn.DefaultPatience)
	if c.Limits, err = quota.CheckLimits("option Limits", c.Limits); err != nil {
		return err
	}
	c.Ceilings, err = quota.CheckIDs("option Ceilings", c.Ceilings)
	return err
}
