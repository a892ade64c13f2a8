package engine

import (
	"cmp"
	"context"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/batch"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// TableService is a service that needs no code of its own beyond these fields.
type TableService struct {
	Service
	Table *quota.Table

	// IsThrottle tells whether an error means that calls come too fast. Nil leaves that to the table.
	IsThrottle func(error) bool

	// IsCollision, if set, finds clashes with other calls that pass by themselves.
	IsCollision func(error) bool

	// Variant, if set, returns the name under which the table lists a call.
	Variant func(operation string, input any) string

	findsOwners bool // the quotas may belong to resources
}

// Apply installs the service in a client's *Options.
func (t *TableService) Apply(options any) {
	hooks, ok := sdkshim.HooksOf(options)
	if !ok {
		t.Note("A client's options have an unknown shape, so its calls are not paced.")
		return
	}
	t.Install(hooks, t.newStep).table = t.Table
}

func (t *TableService) newStep(*Client) *Step {
	c := &tableCall{service: t}
	c.step.Policy = c
	return &c.step
}

// tableCall is the Policy of one call to a TableService.
type tableCall struct {
	step    Step
	service *TableService
	quotas  []*quota.Quota
	costs   []Cost // of the quotas
	storage [quota.MaxPerOperation]Cost
	turn    *turnTaker // nil until the call meets a gate

	operation, region string
	input             any
}

func (c *tableCall) Begin(ctx context.Context, _ *middleware.Stack, input any) (bool, error) {
	c.operation, c.input = awsmiddleware.GetOperationName(ctx), input
	if c.service.Variant != nil {
		c.operation = c.service.Variant(c.operation, input)
	}
	if !c.service.Table.Global {
		c.region = awsmiddleware.GetRegion(ctx)
	}
	c.quotas = c.service.Table.Of(c.operation)
	if batch.Of(c.service.ID, c.operation) != nil {
		c.step.ResendRefused(input, c.isRefusedEntry, func(rest any) { c.input = rest })
	}
	return !c.service.refreshesValidKeys(ctx, c.operation), nil
}

func (c *tableCall) isRefusedEntry(code, message string) bool {
	r := quota.Refusal{Operation: c.operation, Code: code, Message: message}
	return c.service.Table.IsRate(r) || c.service.Table.IsBusy(r)
}

func (c *tableCall) ChargeTo(p Payer) {
	c.costs = c.storage[:0]
	for _, q := range c.quotas {
		b, n := c.bucket(p.Account, c.region, q, c.input).PaidBy(p), tokens(q.Costs[c.operation], c.input)
		if c.step.batch != nil && b.Limit.Rate+b.Expected.Rate == 0 { // a known figure has its own unit
			n = float64(max(c.step.batch.entries, 1))
		}
		c.costs = append(c.costs, Cost{b, n})
	}
	if c.costs[0].Bucket.gates.count.Load() > 0 {
		c.takeTurns()
	}
}

// path returns the resource that the call is for, and the part of it.
func (c *tableCall) path() (path [2]string) {
	if c.service.findsOwners && c.quotas[0].Scope == nil && len(c.quotas) < quota.MaxPerOperation {
		path[0], path[1] = sdkshim.ResourceOf(c.input)
	}
	return path
}

// gateName keeps apart calls that one limit need not hold alike: a busy resource can still
// be read, a function at its limit still accepts events, and one version of it may be pending alone.
func (c *tableCall) gateName() string {
	return c.operation + "/" + sdkshim.Text(c.input, "InvocationType") + "/" + sdkshim.Text(c.input, "Qualifier") + "/" + c.path()[0]
}

func (c *tableCall) takeTurns() {
	if c.turn == nil {
		c.turn = &turnTaker{step: &c.step, ticket: ticket{resource: c.gateName(), since: c.step.call.Tally.began}}
		c.step.Sender = c.turn
	}
	c.turn.bucket = c.costs[0].Bucket
}

func (c *tableCall) bucket(account, region string, q *quota.Quota, input any) *Bucket {
	for _, field := range q.Scope {
		if resource := sdkshim.Text(input, field); resource != "" {
			return c.service.scopedBucket(account, region, q, resource)
		}
	}
	return c.service.Bucket(account, region, q)
}

func tokens(cost quota.Cost, input any) float64 {
	if cost.List != "" {
		cost.Tokens = float64(sdkshim.Length(input, cost.List))
	}
	return cmp.Or(cost.Tokens, 1)
}

func (c *tableCall) Costs(_ context.Context, costs []Cost) []Cost {
	if narrowest := c.costs[0]; narrowest.Bucket.owners.anyRefused() {
		if own := narrowest.Bucket.owners.find(c.path()); own != nil {
			costs = append(costs, Cost{own, narrowest.Tokens})
		}
	}
	return append(costs, c.costs...)
}

func (c *tableCall) Judge(_ any, err error) (v Verdict) {
	var r quota.Refusal
	if err != nil {
		r = refusalOf(c.service.Table, c.operation, err)
	}
	narrowest := c.costs[0].Bucket
	if err != nil && c.service.findsOwners && c.service.Table.IsBusy(r) {
		if !c.service.Settings.Observe {
			c.takeTurns()
			narrowest.gates.close(&c.turn.ticket, err, c.service.Settings.Patience)
		}
		return Verdict{Busy: true}
	}
	if c.turn != nil || narrowest.gates.count.Load() > 0 {
		c.takeTurns()
		narrowest.gates.ended(&c.turn.ticket)
	}
	switch {
	case err == nil:
		return c.judgeEntries()
	case c.service.IsThrottle == nil && c.service.Table.IsRate(r), c.service.IsThrottle != nil && c.service.IsThrottle(err):
		return Verdict{Throttle: err, Empty: c.blamed(), RetryAfter: RetryAfter(ResponseOf(err))} //nolint:bodyclose // the SDK has closed it
	}
	return Verdict{Collision: c.service.IsCollision != nil && c.service.IsCollision(err)}
}

func (c *tableCall) judgeEntries() Verdict {
	b := c.step.batch
	if b == nil || b.refused == 0 || b.op.MayBeSize && !c.costs[0].Bucket.owners.anyRefused() {
		return Verdict{}
	}
	return Verdict{Throttle: new(b.refusal), Empty: c.blamed(), Share: min(float64(b.refused)/float64(b.entries), 1)}
}

func (c *tableCall) blamed() *Bucket {
	b := c.emptiest()
	if b == c.costs[0].Bucket && !c.service.Settings.Observe { // owners are found by slowing them
		return b.blame(c.path())
	}
	return b
}

// emptiest guesses the token bucket that was empty, which a throttle does not
// say. It is the narrowest, unless a wider one that has no ceiling to protect it
// is further over its published rate.
func (c *tableCall) emptiest() *Bucket {
	narrowest := c.costs[0].Bucket
	blamed := narrowest
	for _, cost := range c.costs[1:] {
		b := cost.Bucket
		if b.Expected.Rate > 0 && (!b.Quota.Everything || b.refusesOthers(narrowest)) && b.load() > blamed.load() {
			blamed = b
		}
	}
	return blamed
}

// load compares the rate of sending with the published one, if there is one.
func (b *Bucket) load() float64 {
	if published := cmp.Or(b.Limit.Rate, b.Expected.Rate); published > 0 {
		return b.Stats().SendRate / published
	}
	return 1
}

// refusal is a throttle of a call whose narrowest token bucket was this one.
type refusal struct {
	narrowest *Bucket
	at        time.Time
}

// refusesOthers records a throttle in a token bucket that every operation pays,
// and tells whether other operations are throttled too. If they are not, the
// account may have a raised quota, and they must not be slowed.
func (b *Bucket) refusesOthers(narrowest *Bucket) bool {
	const lately = 2 * time.Second
	last := b.lastRefusal.Swap(&refusal{narrowest, time.Now()})
	wasBlamed := b.Stats().Rate > 0 || b.observedThrottles.Load() > 0
	return wasBlamed || last != nil && last.narrowest != narrowest && time.Since(last.at) < lately
}
