package s3client

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/smithy-go/tracing"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/fresh"
)

const (
	// A hedge reuses the original's signature, which S3 accepts for 15 minutes.
	latestHedge = 5 * time.Minute

	// longestQueue is how long a wait for a pooled connection is not slowness.
	longestQueue = 2 * time.Second

	// After a 503, an attempt sends no further hedge for this long.
	pauseAfter503 = 10 * time.Second
)

// hedges is an attempt's state as a hedging.Contest. Due writes it, and the race
// orders that before any read.
type hedges struct {
	sent        [hedging.MaxLegs - 1]*request
	count       int
	denied      bool
	endLateness func()       // nil unless the original has been reported late
	pausedUntil atomic.Int64 // as a time since the original started
}

// Due implements hedging.Contest.
func (a *attempt) Due(n int) (start bool, askAgain time.Duration) {
	c, now, previous := a.call, time.Now(), a.request(n-1)
	delay, _ := a.class.trigger.Delay(n)
	elapsed := now.Sub(a.original.started)
	if elapsed > latestHedge {
		return false, 0
	}
	if left := time.Duration(a.hedges.pausedUntil.Load()) - elapsed; left > 0 {
		return false, left
	}
	waited := now.Sub(previous.started)
	if stage, _ := previous.watch.Stage(); n == 1 && stage == fresh.Queued && waited < longestQueue {
		return false, min(delay, longestQueue-waited)
	}
	if n == 1 || delay < longestQueue { // a short delay must not be used up by a hedge's handshake
		waited = now.Sub(previous.since())
	}
	if late := a.lateAfter(); n == 1 && (waited < late || a.addressIsSilent()) {
		delay = late
	}
	if waited < delay {
		return false, delay - waited
	}

	if !a.payForHedge() {
		if !a.hedges.denied {
			a.hedges.denied = true
			c.HedgeDenied(a.ctx)
		}
		return false, min(elapsed/4, time.Second)
	}
	c.countHedge(a.ctx, &c.shared.counts.hedgesSent, "sent")
	a.hedges.sent[n-1] = &request{fresh: true, avoid: a.addresses(), started: now, write: a.newDetachedWrite()}
	a.hedges.count++
	askAgain, _ = a.class.trigger.Delay(n + 1)
	return true, askAgain
}

// payForHedge returns false unless both the budget and the limits allow one.
func (a *attempt) payForHedge() bool {
	if a.call.Throttling() || !a.class.budget.Take() {
		return false
	}
	if !a.call.limits.TryTake() {
		a.class.budget.Refund()
		return false
	}
	return true
}

// lateAfter is when the original is slower than most. It is hedged then, ahead
// of the usual delay, if its whole address has fallen silent: all the requests
// to that address will need a new connection at once.
func (a *attempt) lateAfter() time.Duration {
	delay, _ := a.class.trigger.Delay(1)
	median := a.class.trigger.Median()
	if median == 0 || a.class.trigger.Policy != hedging.Learned {
		return delay
	}
	return min(max((median+delay)/2, median*3/2), delay)
}

// addressIsSilent also reports the original as late.
func (a *attempt) addressIsSilent() bool {
	host, addr := a.call.connections.known(a.signed.URL), a.original.watch.Addr()
	if host == nil || !addr.IsValid() {
		return false
	}
	if a.hedges.endLateness == nil {
		host.CountLate(addr, 1)
		a.hedges.endLateness = func() { host.CountLate(addr, -1) }
	}
	return host.Silent(addr, a.original.since())
}

func (c *call) countHedge(ctx context.Context, counter *atomic.Int64, outcome string) {
	counter.Add(1)
	c.client.Metrics().Hedged(ctx, outcome)
}

// Run implements hedging.Contest.
func (a *attempt) Run(ctx context.Context, n int) (r reply, good bool) {
	req := a.request(n)
	if n > 0 {
		var span tracing.Span
		ctx, span = tracing.StartSpan(ctx, "evenkeel.Hedge")
		span.SetProperty("evenkeel.leg", n)
		defer span.End()
	}
	switch {
	case req.write != nil:
		r = a.sendDetached(ctx, req)
	case a.call.op.kind.uploads():
		r = a.sendUpload(ctx, req)
	default:
		r = a.send(ctx, req, a.signed)
	}
	if r.err == nil && r.response.StatusCode == http.StatusServiceUnavailable {
		a.hedges.pausedUntil.Store(int64(time.Since(a.original.started) + pauseAfter503))
	}
	return r, r.good()
}

// Discard implements hedging.Contest.
func (a *attempt) Discard(r reply) {
	r.close()
	if r.err == nil && !r.good() {
		a.call.judgeLoser(a.ctx, &r)
	}
}
