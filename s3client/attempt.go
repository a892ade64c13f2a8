package s3client

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	"github.com/aws/smithy-go/tracing"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/fresh"
)

const (
	// Legs share one signature, which S3 accepts for 15 minutes.
	latestHedge = 5 * time.Minute

	// longestQueue is how long a wait for a pooled connection is not slowness.
	longestQueue = 2 * time.Second

	// After a 503, a server is spared further hedges of that attempt for this long.
	afterRefusal = 10 * time.Second
)

// attempt is one signed request, and the hedging.Contest of its legs. It sits
// last in Deserialize: higher up, two legs would write into one output struct.
type attempt struct {
	*call
	ctx   context.Context
	req   *smithyhttp.Request
	next  middleware.DeserializeHandler
	class *class

	replayed []byte // the body of a hedged write
	original leg

	// Due writes these, and the race orders that before any read.
	legs   [hedging.MaxLegs]*leg
	count  int
	denied bool

	endLateness func() // nil unless the original has been reported late

	sparedUntil atomic.Int64 // the time since the original started
}

// HandleDeserialize sends the attempt.
func (c *call) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
	middleware.DeserializeOutput, middleware.Metadata, error,
) {
	req, ok := in.Request.(*smithyhttp.Request)
	if !ok {
		return next.HandleDeserialize(ctx, in)
	}
	a := &attempt{call: c, ctx: ctx, req: req, next: next, count: 1}
	a.original.fresh, a.original.avoid, a.legs[0] = c.freshNext, c.avoid, &a.original

	hedgedWrite := a.reserveReplay()
	hedged := c.hedging && c.op.kind.reads() || hedgedWrite
	size := c.op.size
	if c.op.kind == put || c.op.kind == upload {
		size = a.bodySize()
	}
	a.class = c.classes.get(classKey{req.URL.Host, c.name, sizeClassOf(size), c.op.fixedSize, hedged})
	if !c.resumer.armed {
		a.class.budget.Earn()
	}
	if hedgedWrite {
		defer c.replay.Add(-a.bodySize())
		if r := a.copyBody(); r.err != nil {
			return r.out, r.metadata, r.err
		}
	}

	var delay time.Duration
	if hedged {
		delay = a.lateAfter()
	}
	a.original.started = time.Now()
	r, winner, release := hedging.Race(ctx, delay, a)
	if a.endLateness != nil {
		a.endLateness()
	}
	if hedgedWrite {
		a.settleTwins(winner, r.good())
	}
	a.learn(&r, winner, hedged)
	a.handOver(&r, a.legs[winner], release)
	return r.out, r.metadata, r.err
}

// bodySize returns the request body's length on the wire, or -1 if it is unknown.
func (a *attempt) bodySize() int64 {
	if a.req.GetStream() == nil {
		return 0
	}
	return a.req.ContentLength
}

// Due implements hedging.Contest.
func (a *attempt) Due(n int) (start bool, askAgain time.Duration) {
	now, previous := time.Now(), a.legs[n-1]
	delay, _ := a.class.trigger.Delay(n)
	elapsed := now.Sub(a.original.started)
	if elapsed > latestHedge {
		return false, 0
	}
	if left := time.Duration(a.sparedUntil.Load()) - elapsed; left > 0 {
		return false, left
	}
	waited := now.Sub(previous.started)
	if stage, _ := previous.watch.Stage(); n == 1 && stage == fresh.Queued && waited < longestQueue {
		return false, min(delay, longestQueue-waited)
	}
	if n == 1 || delay < longestQueue { // beside a short delay, a hedge's handshake is not slowness either
		waited = now.Sub(previous.since())
	}
	if late := a.lateAfter(); n == 1 && (waited < late || a.addressIsSilent()) {
		delay = late
	}
	if waited < delay {
		return false, delay - waited
	}

	if !a.mayHedge(a.class.budget) {
		if !a.denied {
			a.denied = true
			a.countHedge(a.ctx, &a.hedgesDenied, "denied")
		}
		return false, min(elapsed/4, time.Second)
	}
	a.countHedge(a.ctx, &a.hedgesSent, "sent")
	a.legs[n] = &leg{fresh: true, avoid: a.addresses(), started: now, twin: a.newTwin()}
	a.count++
	askAgain, _ = a.class.trigger.Delay(n + 1)
	return true, askAgain
}

// lateAfter is when the original is slower than most. It is hedged then, ahead
// of the usual delay, if its whole address has fallen silent: all the requests
// to that address will need a new connection at once.
func (a *attempt) lateAfter() time.Duration {
	delay, _ := a.class.trigger.Delay(1)
	median := a.class.trigger.Median()
	if median == 0 || a.settings.Hedging != hedging.Learned {
		return delay
	}
	return min(max((median+delay)/2, median*3/2), delay)
}

// addressIsSilent also reports the original as late.
func (a *attempt) addressIsSilent() bool {
	host, addr := a.network.known(a.req.URL), a.original.watch.Addr()
	if host == nil || !addr.IsValid() {
		return false
	}
	if a.endLateness == nil {
		a.endLateness = host.Late(addr)
	}
	return host.Silent(addr, a.original.since())
}

func (c *call) countHedge(ctx context.Context, counter *atomic.Int64, outcome string) {
	counter.Add(1)
	c.client.Metrics().Hedged(ctx, outcome)
}

// addresses returns where this attempt's legs, and the one before it, have gone.
func (a *attempt) addresses() []netip.Addr {
	addrs := slices.Clone(a.original.avoid)
	for _, l := range a.legs[:a.count] {
		if addr := l.watch.Addr(); addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	return addrs[max(len(addrs)-hedging.MaxLegs, 0):]
}

// Run implements hedging.Contest.
func (a *attempt) Run(ctx context.Context, n int) (r reply, good bool) {
	l := a.legs[n]
	if n > 0 {
		var span tracing.Span
		ctx, span = tracing.StartSpan(ctx, "evenkeel.Hedge")
		span.SetProperty("evenkeel.leg", n)
		defer span.End()
	}
	switch {
	case l.twin != nil:
		r = a.sendTwin(ctx, l)
	case a.op.kind == put || a.op.kind == upload:
		r = a.sendUpload(ctx, l)
	default:
		r = a.send(ctx, l, a.req)
	}
	if r.err == nil && r.response.StatusCode == http.StatusServiceUnavailable {
		a.sparedUntil.Store(int64(time.Since(a.original.started) + afterRefusal))
	}
	return r, r.good()
}

// Discard implements hedging.Contest. A loser's SlowDown counts too.
func (a *attempt) Discard(r reply) {
	r.close()
	if r.err != nil || r.good() {
		return
	}
	var body struct{ Code, Message string }
	_ = xml.Unmarshal(r.small, &body) // a HEAD has none, and is judged by its status
	if empty := a.bucketToSlow(r.response.StatusCode, body.Code, body.Message); empty != nil {
		unpaid := engine.Call{Metrics: a.client.Metrics()}
		_ = unpaid.Throttled(a.ctx, empty, &smithy.GenericAPIError{Code: body.Code, Message: body.Message})
	}
}

// learn takes what the race shows about latencies and addresses, and decides how
// a retry would go out.
func (a *attempt) learn(r *reply, winner int, hedged bool) {
	now, won := time.Now(), a.legs[winner]
	latency := now.Sub(a.original.since())
	delay, _ := a.class.trigger.Delay(1)
	a.step.Info.Hedges += a.count - 1
	a.step.Info.WinningLeg = winner
	if !r.good() {
		a.prepareRetry(r, a.count > 1 || latency > cmp.Or(delay, longestQueue))
		return
	}
	a.freshNext, a.avoid = false, nil

	host, slowAddress := a.network.known(a.req.URL), false
	if winner > 0 {
		a.countHedge(a.ctx, &a.hedgesWon, "won")
	}
	prompt := now.Sub(won.since()) < delay
	if winner > 0 && prompt {
		a.class.budget.PaidOff()
		for _, beaten := range a.legs[:winner] {
			if addr := beaten.watch.Addr(); host != nil && addr != won.watch.Addr() {
				slowAddress = host.Failed(addr, beaten.since()) || slowAddress
			}
		}
	}
	if host != nil && prompt {
		host.Answered(won.watch.Addr(), won.since())
	}
	// A slow address is avoided from now on, so it says nothing about the others,
	// and leaving it cannot add load for long.
	if slowAddress {
		a.class.budget.Refund()
	} else if hedged {
		a.class.trigger.Observe(latency, winner > 0)
	}
}

func (a *attempt) prepareRetry(r *reply, slow bool) {
	if a.ctx.Err() != nil {
		return
	}
	a.freshNext, a.avoid = r.err != nil || slow, a.addresses()
	if r.err == nil {
		status := r.response.StatusCode
		a.answerLost = a.answerLost || status >= http.StatusInternalServerError && status != http.StatusServiceUnavailable
		return
	}
	if host := a.network.host(a.req.URL); host != nil {
		host.Failed(a.original.watch.Addr(), a.original.since())
	}
	stage, _ := a.original.watch.Stage()
	_, cut := errors.AsType[*uploadCutError](r.err)
	a.answerLost = a.answerLost || !cut && (stage == fresh.Connected || stage == fresh.Unseen)
}

// handOver ties the winning leg's context to the life of its body.
func (a *attempt) handOver(r *reply, won *leg, release context.CancelFunc) {
	a.resumer.body = nil
	switch {
	case r.err != nil || r.small != nil || r.response.Body == http.NoBody && !a.resumer.armed:
		release()
	case a.op.kind == download && a.resumer.adopt(a, r.response, won.watch.Addr(), release):
	default:
		r.response.Body = &releasingBody{r.response.Body, release}
	}
}
