package engine

import (
	"context"
	"crypto/tls"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	// longestOutage belongs to the outage, not to each call.
	longestOutage = time.Minute
	// One call tries again at a time, after a pause that grows with the outage, within these bounds.
	shortestProbePause, longestProbePause = 100 * time.Millisecond, time.Second
	// Server errors may be about what was asked, so it takes those of several calls.
	callsToShowOutage = 3
	maxEndpoints      = 2000
)

type endpointID struct{ service, host string }

// endpoint notices when a host that was serving calls fails them all. Those that may be
// sent again then wait it out together, behind a trickle of probes.
type endpoint struct {
	served  atomic.Int64 // when the latest request that it served was sent, in nanoseconds since 1970
	failing atomic.Bool

	mu        sync.Mutex
	since     time.Time // when the first of the failed requests was sent
	calls     int       // that have failed since
	over      chan struct{}
	nextProbe time.Time
}

// serve follows any answer that is no server error. Requests that left before the
// failures began prove nothing, since errors come back sooner than answers.
func (e *endpoint) serve(sent time.Time) {
	if at := sent.UnixNano(); at > e.served.Load() {
		e.served.Store(at)
	}
	if !e.failing.Load() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failing.Load() && !sent.Before(e.since) {
		e.failing.Store(false)
		close(e.over)
	}
}

// fail tells whether the endpoint is down. evidence is how many calls the failure counts for.
func (e *endpoint) fail(sent time.Time, evidence int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if served := e.served.Load(); served == 0 || served > sent.UnixNano() {
		return false
	}
	if !e.failing.Swap(true) {
		e.since, e.calls, e.over = sent, 0, make(chan struct{})
	}
	e.calls += evidence
	return e.calls >= callsToShowOutage && time.Since(e.since) < longestOutage
}

// await returns when the outage is over or given up, or it is the call's turn to probe.
func (e *endpoint) await(ctx context.Context) error {
	for {
		e.mu.Lock()
		now, over := time.Now(), e.over
		pause := min(e.nextProbe.Sub(now), longestOutage-now.Sub(e.since))
		if pause <= 0 {
			e.nextProbe = now.Add(min(max(now.Sub(e.since)/4, shortestProbePause), longestProbePause))
		}
		e.mu.Unlock()
		if pause <= 0 {
			return nil
		}
		select {
		case <-over:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// meetsOutage records an attempt's outcome, and returns the endpoint if the call should wait for it.
func (s *Step) meetsOutage(req *smithyhttp.Request, fate Fate, err error) *endpoint {
	if _, failsFast := s.Policy.(unpaced); failsFast || s.stage != paid {
		return nil
	}
	e := s.client.endpoints.Get(endpointID{s.client.ID, req.URL.Host}, func() *endpoint { return new(endpoint) })
	sent := s.call.Tally.sent
	if err == nil || !mayBeOutage(err) {
		if err == nil || StatusOf(err) != 0 && fate == Refused {
			e.serve(sent)
		}
		return nil
	}
	evidence := 0
	if fate == NotSent {
		evidence = callsToShowOutage
	} else if !s.hasFailed { // a call that fails again may be at fault itself
		evidence = 1
	}
	if s.hasFailed = true; !e.fail(sent, evidence) {
		return nil
	}
	return e
}

// mayBeOutage leaves out answers that name a cause of their own, such as a broken object.
func mayBeOutage(err error) bool {
	switch StatusOf(err) {
	case 0:
		return has[*smithyhttp.RequestSendError](err) && !has[*tls.CertificateVerificationError](err)
	case http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout:
		return true
	case http.StatusServiceUnavailable:
		code := CodeOf(err)
		return code == "" || strings.HasPrefix(code, "ServiceUnavailable")
	}
	return false
}
