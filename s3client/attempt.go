package s3client

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/fresh"
)

// attempt is one turn of the SDK's retry loop. Its requests share one signature.
type attempt struct {
	call   *call
	ctx    context.Context
	signed *smithyhttp.Request
	next   middleware.DeserializeHandler
	class  *class

	bodyCopy []byte // of a hedged write
	original request
	hedges   hedges
}

func (a *attempt) run() reply {
	c := a.call
	a.original.fresh, a.original.avoid = c.history.needsFresh, c.history.avoid

	hedgedWrite := a.reserveBodyCopy()
	hedged := c.hedging && c.op.kind.reads() || hedgedWrite
	size := c.op.size
	if c.op.kind.uploads() {
		size = a.bodySize()
	}
	a.class = c.shared.classes.get(classKey{a.signed.URL.Host, c.name, sizeClassOf(size), c.op.fixedSize, hedged})
	if !c.resumer.armed {
		a.class.budget.Earn()
	}
	if hedgedWrite {
		defer c.shared.copiedBytes.Add(-a.bodySize())
		if err := a.copyBody(); err != nil {
			return failure(err)
		}
	}

	var delay time.Duration
	if hedged {
		delay = a.lateAfter()
	}
	a.original.started = time.Now()
	r, winner, release := hedging.Race(a.ctx, delay, a)
	if hedgedWrite {
		a.settleWrites(winner, r.good())
	}
	a.learn(&r, winner, hedged)
	a.handOver(&r, a.request(winner), release)
	return r
}

// request returns the original, which is number 0, or a hedge.
func (a *attempt) request(n int) *request {
	if n == 0 {
		return &a.original
	}
	return a.hedges.sent[n-1]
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
	addrs := slices.Clone(a.original.avoid)
	for n := range a.hedges.count + 1 {
		if addr := a.request(n).watch.Addr(); addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	return addrs[max(len(addrs)-hedging.MaxLegs, 0):]
}

// learn takes what the race shows about latencies and addresses, and decides how
// a retry would go out.
func (a *attempt) learn(r *reply, winner int, hedged bool) {
	if a.hedges.endLateness != nil {
		a.hedges.endLateness()
	}
	c, now, won := a.call, time.Now(), a.request(winner)
	latency := now.Sub(a.original.since())
	delay, _ := a.class.trigger.Delay(1)
	c.step.Info.Hedges += a.hedges.count
	c.step.Info.WinningLeg = winner
	if !r.good() {
		a.prepareRetry(r, a.hedges.count > 0 || latency > cmp.Or(delay, longestQueue))
		return
	}
	c.history.needsFresh, c.history.avoid = false, nil

	host, slowAddress := c.connections.known(a.signed.URL), false
	if winner > 0 {
		c.countHedge(a.ctx, &c.shared.counts.hedgesWon, "won")
	}
	prompt := now.Sub(won.since()) < delay
	if winner > 0 && prompt {
		a.class.budget.PaidOff()
		for n := range winner {
			if beaten := a.request(n); host != nil && beaten.watch.Addr() != won.watch.Addr() {
				slowAddress = host.Failed(beaten.watch.Addr(), beaten.since()) || slowAddress
			}
		}
	}
	if host != nil && prompt {
		host.Answered(won.watch.Addr(), won.since())
	}
	// A slow address is avoided from now on. So its latency says nothing of the
	// requests to come, and the hedges that leave it will soon stop.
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
	h := &a.call.history
	h.needsFresh, h.avoid = r.err != nil || slow, a.addresses()
	if r.err == nil {
		status := r.response.StatusCode
		h.answerLost = h.answerLost || status >= http.StatusInternalServerError && status != http.StatusServiceUnavailable
		return
	}
	if host := a.call.connections.host(a.signed.URL); host != nil {
		host.Failed(a.original.watch.Addr(), a.original.since())
	}
	stage, _ := a.original.watch.Stage()
	_, cut := errors.AsType[*uploadCutError](r.err)
	h.answerLost = h.answerLost || !cut && (stage == fresh.Connected || stage == fresh.Unseen)
}

// handOver ties the winner's context to the life of its body.
func (a *attempt) handOver(r *reply, won *request, release context.CancelFunc) {
	resumer := &a.call.resumer
	resumer.body = nil
	switch {
	case r.err != nil || r.whole != nil || r.response.Body == http.NoBody && !resumer.armed:
		release()
	case a.call.op.kind == getObject && resumer.adopt(a, r.response, won.watch.Addr(), release):
	default:
		r.response.Body = &releasingBody{r.response.Body, release}
	}
}
