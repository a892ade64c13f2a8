package s3client

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/smithy-go/middleware"
	"github.com/aws/smithy-go/tracing"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/s3client/internal/download"
	"github.com/evenkeel-go/evenkeel/s3client/internal/fresh"
)

// attempt is one turn of the SDK's retry loop: a race between requests that share
// one signature. Only Due changes it during the race, which orders that before any read.
type attempt struct {
	call   *call
	ctx    context.Context
	signed *smithyhttp.Request
	next   middleware.DeserializeHandler
	class  *class

	original request
	requests [hedging.MaxLegs]*request // the original, then hedges and repeats
	count    int
	hedges   hedges

	bodyCopy []byte  // of a hedged write
	upload   *upload // nil unless the caller's body is being sent

	heardAfter    atomic.Int64  // from the original's start to the latest sign of life
	checkAt       time.Time     // when Due should next run
	silenceBefore time.Duration // at the latest check
	cut           *cutError     // once set, it enters the race and wins it
}

func (a *attempt) run() reply {
	c := a.call
	hedgedWrite := a.reserveBodyCopy()
	// HedgeWrites is the user's consent to more than the rule allows.
	a.hedges.wanted = hedgedWrite || c.hedging && c.op.kind.hedged() && c.step.Effect.MayRepeat(engine.InDoubt)
	a.class = c.shared.classes.get(a.classKey())
	if c.resumer.armed == nil {
		a.class.budget.Earn()
	}
	_, _, _ = a.signed.StreamLength() // this seeks a file back to its start, as the SDK does before it sends
	var err error
	if hedgedWrite {
		defer c.shared.copiedBytes.Add(-a.bodySize())
		err = a.copyBody()
	} else {
		err = a.watchUpload()
	}
	if err != nil {
		c.history.fate = engine.NotSent
		return failure(err)
	}

	if a.upload != nil {
		a.class.link.Count(1)
		defer a.class.link.Count(-1)
	}
	a.add(&a.original, c.history.needsFresh, c.history.avoid)
	c.limits.Traffic.Begin()
	a.class.pool.begin()
	check := a.firstCheck()
	a.checkAt = a.original.started.Add(check)
	r, winner, release := hedging.Race(a.ctx, check, a)
	status := r.status()
	c.limits.Traffic.End(isServed(status))

	if a.class.pool.end(&a.original.route) {
		c.noteRedialling(a.class.pool.busiest.Load())
	}

	if hedgedWrite {
		a.settleWrites(winner, r.good())
	}
	a.countHedges(winner)
	if r.good() {
		a.learn(winner)
	} else {
		a.prepareRetry(&r, winner)
	}
	a.handOver(&r, winner, release)
	return r
}

// add enters a request, and chooses its connection.
func (a *attempt) add(req *request, wantsFresh bool, avoid []netip.Addr) {
	connections, route := &a.call.shared.connections, &req.route
	req.started, req.write, route.ByName = time.Now(), a.newDetachedWrite(), a.call.shared.settings.DialByName
	if wantsFresh {
		route.Via, route.Health, route.Avoid = fresh.NewConnection, connections.healthOf(a.signed.URL), avoid
		if req.isHedge && a.class.trigger.Policy == hedging.Learned {
			route.MayReuse = a.hedges.sent == 0 // every open connection may be dead
			route.Linger = min(3*a.class.trigger.Median(), longestLinger)
		}
	} else if route.Health = connections.knownHealth(a.signed.URL); route.Health != nil {
		route.ChoosePool()
	}
	a.requests[a.count] = req
	a.count++
}

func (a *attempt) firstCheck() time.Duration {
	check := a.call.shared.settings.StallTimeout
	if a.hedges.wanted {
		check = min(check, a.lateAfter())
	} else if a.upload != nil {
		check = min(check, a.upload.checkAfter(0))
	}
	return check
}

// Due implements hedging.Contest.
func (a *attempt) Due(int) (start bool, askAgain time.Duration) {
	now := time.Now()
	defer func() { a.checkAt = now.Add(askAgain) }()
	if start, askAgain = a.stallDue(now); start || !a.hedges.wanted {
		return start, askAgain
	}
	start, nextHedge := a.hedgeDue(now)
	return start, min(askAgain, cmp.Or(nextHedge, askAgain))
}

// Run implements hedging.Contest.
func (a *attempt) Run(ctx context.Context, n int) (r reply, wins bool) {
	req := a.requests[n]
	if req == nil {
		return failure(&smithyhttp.RequestSendError{Err: a.cut}), true
	}
	if req.isHedge {
		a.call.client.Metrics().Hedged(ctx, "sent")
		var span tracing.Span
		ctx, span = tracing.StartSpan(ctx, "evenkeel.Hedge")
		span.SetProperty("evenkeel.leg", n)
		defer span.End()
	}
	switch {
	case req.write != nil:
		r = a.sendDetached(ctx, req)
	case a.upload != nil:
		r = a.send(ctx, req, a.upload.request)
	default:
		r = a.send(ctx, req, a.signed)
	}
	if status := r.status(); status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
		a.hedges.pausedUntil.Store(int64(time.Since(a.original.started) + pauseAfterRefusal))
	}
	// Any answer to a repeat is worth more than the original's long silence.
	return r, r.good() || n > 0 && !req.isHedge && r.err == nil
}

// Discard implements hedging.Contest.
func (a *attempt) Discard(r reply) {
	r.close()
	if r.err == nil && !r.good() {
		a.call.judgeLoser(a.ctx, &r)
	}
}

// bodySize returns the request body's length on the wire, or -1 if it is unknown.
func (a *attempt) bodySize() int64 {
	if a.signed.GetStream() == nil {
		return 0
	}
	return a.signed.ContentLength
}

// addresses returns where this attempt's requests, and the one before it, have gone.
func (a *attempt) addresses() []netip.Addr {
	const mostAvoided = 5
	addrs := slices.Clone(a.original.route.Avoid)
	for _, req := range a.requests[:a.count] {
		if addr := req.route.Addr(); addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	return addrs[max(len(addrs)-mostAvoided, 0):]
}

// learn takes what a race with a good reply shows about latencies and addresses.
func (a *attempt) learn(winner int) {
	c, now, won := a.call, time.Now(), a.requests[winner]
	c.history.needsFresh, c.history.avoid = false, nil
	if a.upload != nil {
		a.upload.finish(now)
	}

	delay, _ := a.class.delay(1)
	health, slowAddress := cmp.Or(won.route.Health, a.requests[a.count-1].route.Health), false
	prompt := now.Sub(won.since()) < delay
	if winner > 0 && prompt {
		a.class.budget.PaidOff()
		for _, beaten := range a.requests[:winner] {
			if addr := beaten.route.Addr(); addr != won.route.Addr() {
				slowAddress = health.Failed(addr, beaten.since()) || slowAddress
			}
		}
	}
	if health != nil && prompt {
		health.Answered(won.route.Addr(), won.since())
	}
	// A slow address is avoided from now on. So its latency says nothing of the
	// requests to come, and the hedges that leave it will soon stop.
	latency := now.Sub(a.original.since())
	if slowAddress || winner > 0 && !won.isHedge {
		a.abandonSharedConnection()
	}
	if slowAddress {
		a.class.budget.Refund()
	} else if a.hedges.wanted {
		a.class.trigger.Observe(latency, winner > 0)
	}
	if a.hedges.sent > 0 {
		a.class.sawRace(winner > 0)
	}
	if c.op.lists && winner == 0 && a.hedges.sent > 0 && now.Sub(a.requests[1].since()) >= delay {
		a.class.sawLongListing(now, latency)
	}
}

// prepareRetry decides how the next attempt would go out.
func (a *attempt) prepareRetry(r *reply, winner int) {
	if r.err != nil && a.neverLeft() {
		a.call.history.fate = engine.NotSent
	}
	a.call.history.bodyFailed = r.err != nil && a.upload != nil && a.upload.gate.progress(time.Now()).failed
	if a.ctx.Err() != nil {
		return
	}
	c, h := a.call, &a.call.history
	delay, _ := a.class.delay(1)
	slow := a.count > 1 || time.Since(a.original.since()) > cmp.Or(delay, longestQueue)
	h.needsFresh, h.avoid = r.err != nil || slow, a.addresses()

	if r.status() > 0 {
		if c.suspectsOverload(r.refusal()) {
			c.limits.Traffic.AwaitOthers(a.ctx)
		}
		return
	}
	c.shared.connections.healthOf(a.signed.URL).Failed(a.original.route.Addr(), a.original.since())
	if winner == a.count {
		h.cut = a.cut
		a.countCut()
		a.abandonSharedConnection()
	}
}

// neverLeft tells whether the attempt's only request surely did not reach the server
// whole. It makes sure of that by stopping the body.
func (a *attempt) neverLeft() bool {
	if w := a.original.write; w != nil {
		return a.count == 1 && w.gate.tryCut()
	}
	stage, _ := a.original.route.Stage()
	if stage == fresh.Unseen { // such a client may act on a request without reading its body
		return a.cut != nil && a.cut.beforeLastByte
	}
	unconnected := stage == fresh.Queued || stage == fresh.Dialling
	return unconnected && a.count == 1 || a.upload != nil && a.upload.gate.tryCut()
}

// abandonSharedConnection follows the original's silence. Giving a request up closes an
// HTTP/1.1 connection, but an HTTP/2 one would go on taking requests.
func (a *attempt) abandonSharedConnection() {
	route := &a.original.route
	if route.Via != fresh.NewConnection && route.Multiplexed(transportOf(a.call.httpClient)) {
		a.call.shared.connections.healthOf(a.signed.URL).LeavePool(route)
	}
}

// handOver ties the winner's context to the life of its body.
func (a *attempt) handOver(r *reply, winner int, release context.CancelFunc) {
	c := a.call
	if c.location != nil && r.err == nil && r.response.Request != nil {
		location := *r.response.Request.URL
		location.RawQuery = ""
		*c.location = location.String()
	}
	c.resumer.body = nil
	switch {
	case r.err != nil || r.whole != nil || r.response.Body == http.NoBody && c.resumer.armed == nil:
		release()
	case c.op.kind == getObject && c.resumer.adopt(a, r.response, a.requests[winner], release):
	default:
		patience := writePatience
		if c.op.kind.reads() {
			patience = readPatience
		}
		r.response.Body = download.Guard(c, r.response.Body, c.shared.settings.stalls(patience), release)
	}
}
