package apigwclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	smithytime "github.com/aws/smithy-go/time"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/report"
)

// Transport is an [http.RoundTripper] that keeps requests to one stage of an API
// within its limits.
//
// Every attempt waits for a token of its route and one of the account. A 429
// slows the route, and the request is sent again until its context ends or the
// route has admitted nothing for the Patience option's time. A write is sent
// again only if the 429 is API Gateway's own, or it has an Idempotency-Key header.
// No other answer or error is retried.
//
// A Transport is safe for concurrent use and needs no closing.
type Transport struct {
	middleware  *Middleware
	base        http.RoundTripper
	stage       *stage
	region      string
	credentials aws.CredentialsProvider
	signer      *v4.Signer
	metrics     *engine.Metrics
}

// NewTransport returns a transport with buckets of its own. A nil base means
// [http.DefaultTransport]. To share the account's bucket between transports, use
// [Middleware.NewTransport] or evenkeel.Install.
func NewTransport(base http.RoundTripper, limits Limits, optFns ...func(*Options)) (*Transport, error) {
	m, err := NewMiddleware(optFns...)
	if err != nil {
		return nil, err
	}
	return m.newTransport(base, limits, &m.settings.TransportOptions, m.settings.Region)
}

// NewTransport returns a transport that shares the middleware's buckets and its
// report. A nil base means [http.DefaultTransport]. Transports that call the same
// route share its bucket, which keeps the limit that it was first used with.
func (m *Middleware) NewTransport(base http.RoundTripper, limits Limits, optFns ...func(*TransportOptions)) (*Transport, error) {
	o := m.settings.TransportOptions
	o.Routes = slices.Clone(o.Routes)
	for _, fn := range optFns {
		fn(&o)
	}
	// An inherited region may be only the caller's, as it is with evenkeel.Install.
	if o.Region == m.settings.Region {
		return m.newTransport(base, limits, &o, "")
	}
	return m.newTransport(base, limits, &o, o.Region)
}

// newTransport checks the stage against the account's limit in apiRegion. If that
// is empty, it takes the usual limit, which is the highest.
func (m *Middleware) newTransport(base http.RoundTripper, limits Limits, o *TransportOptions, apiRegion string) (*Transport, error) {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &Transport{
		middleware: m, base: base, region: regionName(o.Region),
		credentials: o.Credentials, signer: v4.NewSigner(), metrics: m.service.NewMetrics(m.service.Settings.MeterProvider),
	}
	var err error
	if t.stage, err = newStage(limits, o, m.accountLimit(regionName(apiRegion))); err != nil {
		return nil, fmt.Errorf("apigwclient: %w", err)
	}
	return t, nil
}

func regionName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Report returns a snapshot of the buckets in use, those of the transports and
// clients that share its [Middleware] included.
func (t *Transport) Report() report.Report { return t.middleware.Report() }

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to the base transport.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// RoundTrip implements [http.RoundTripper]. Besides the base transport's errors
// and those of signing, it returns a [*BlockedError], a [*QuotaError], an
// [*adaptive.WaitError] or an [*adaptive.StalledError].
//
// It returns a 429 as it came if a backend may have acted on a write, if the
// request has a body and no GetBody, if its route's limit may be 0, or if
// Retry-After asks for more than the Patience option's time.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	x := &exchange{transport: t, req: req, body: req.Body, getBody: req.GetBody, length: req.ContentLength}
	defer x.closeBody()
	if req.URL == nil {
		return nil, errors.New("apigwclient: the request has no URL")
	}
	if redirectedAway(req) {
		return x.send()
	}

	host := hostOf(req)
	x.region = cmp.Or(host.region, t.region)
	disabled := t.middleware.service.Settings.Disabled
	account := t.middleware.accountLimit(x.region)
	route, block := t.stage.quota(host, req, account)
	if x.mayBeBlocked = block == maybeBlocked; block == blocked && !disabled {
		return nil, &BlockedError{Bucket: route.Name}
	}
	if t.credentials != nil {
		if err := x.prepareSigning(); err != nil {
			return nil, signingError(err)
		}
	}
	if t.middleware.service.Settings.Observe {
		return t.sendObserved(x, t.bucket(x.region, &route), t.bucket(x.region, &t.middleware.account))
	}
	if disabled {
		return x.send()
	}
	if t.stage.exceeds(account) {
		t.middleware.service.Note("A stage's default is above the account's limit in its API's region, so that limit applies. " +
			"If AWS raised it, set option AccountLimit.")
	}
	return t.sendPaced(x, t.bucket(x.region, &route), t.bucket(x.region, &t.middleware.account))
}

// redirectedAway tells whether http.Client is following a redirect to another
// host, or out of TLS. That is not the API, and must not see a signature.
func redirectedAway(req *http.Request) bool {
	first := req
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	return first != req && (hostOf(first) != hostOf(req) || first.URL.Scheme == "https" && req.URL.Scheme != "https")
}

func (t *Transport) bucket(region string, q *quota.Quota) *engine.Bucket {
	service := t.middleware.service
	bucket := service.Bucket(service.Settings.AccountID, region, q)
	if bucket.Quota.Limit != q.Limit {
		service.Note("Two transports give one route different limits. Its bucket keeps the first.")
	}
	return bucket
}

// sendObserved sends the request once, and counts the answer without reading its body.
func (t *Transport) sendObserved(x *exchange, route, account *engine.Bucket) (*http.Response, error) {
	call := engine.Call{Tally: t.middleware.service.NewTally(route.Quota.Name)}
	call.Tally.Begin(0)
	engine.ObserveAttempt(engine.Cost{Bucket: route, Tokens: 1}, engine.Cost{Bucket: account, Tokens: 1})
	resp, err := x.send()
	call.Tally.Answered(0, x.length, engine.FaultOfResponse(resp, err))
	call.End(err)
	if err == nil && resp.StatusCode == http.StatusTooManyRequests {
		route.ObserveThrottle()
	}
	return resp, err
}

func (t *Transport) sendPaced(x *exchange, route, account *engine.Bucket) (_ *http.Response, err error) {
	ctx, call := x.req.Context(), engine.Call{Metrics: t.metrics, Tally: t.middleware.service.NewTally(route.Quota.Name)}
	defer func() {
		call.End(err)
		// net/http tells why a context ended, so a wait does too.
		if _, waited := errors.AsType[*adaptive.WaitError](err); waited && ctx.Err() != nil && !errors.Is(err, context.Cause(ctx)) {
			err = fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}()
	patience := t.middleware.service.Settings.Patience
	for throttles := 1; ; throttles++ {
		call.Tally.Begin(call.Waited())
		if err := call.Wait(ctx, engine.Cost{Bucket: route, Tokens: 1}, engine.Cost{Bucket: account, Tokens: 1}); err != nil {
			return nil, err
		}
		resp, err := x.send()
		call.Tally.Answered(call.Waited(), x.length, engine.FaultOfResponse(resp, err))
		if err != nil {
			return nil, err
		}
		if resp.StatusCode != http.StatusTooManyRequests {
			call.Admitted(ctx)
			return resp, nil
		}

		refusal, byGateway := readRefusal(resp)
		if refusal.Code == limitExceededCode {
			_ = resp.Body.Close()
			return nil, &QuotaError{Bucket: route.Quota.Name, Err: refusal}
		}
		if x.mayBeBlocked && byGateway {
			return resp, nil
		}
		// A 429 does not say which bucket was empty. If it was the account's,
		// every busy route slows down.
		stalled := call.Throttled(ctx, route, refusal)
		asked := engine.RetryAfter(resp)
		if asked > patience || !byGateway && !isRepeatable(x.req) || !x.rewind() {
			return resp, nil
		}
		_ = resp.Body.Close()
		if stalled != nil {
			return nil, stalled
		}
		if needed, err := pause(ctx, asked, throttles); err != nil {
			return nil, &adaptive.WaitError{
				Bucket: route.Name(), Waited: call.Waited(), Needed: needed, Err: err, Throttle: refusal,
			}
		}
	}
}

// pause backs off after a request's nth throttle. If the server asked for longer
// than the deadline allows, it fails at once and returns that time.
func pause(ctx context.Context, asked time.Duration, n int) (needed time.Duration, err error) {
	if deadline, ok := ctx.Deadline(); ok && asked > time.Until(deadline) {
		return asked, context.DeadlineExceeded
	}
	return 0, smithytime.SleepWithContext(ctx, engine.Pause(n, asked))
}
