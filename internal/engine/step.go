package engine

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/report"
)

const (
	stepID = "evenkeel.Pace"

	// PolicyID names every step that a [Policy] or a [Sender] adds to the stack.
	PolicyID = "evenkeel.Policy"

	// RetryID is the SDK's retry loop, the only anchor that Evenkeel relies on.
	RetryID = "Retry"

	// maxCollisions ends a call after about a minute of backoff.
	maxCollisions = 25
)

// Policy is what a service knows about one call.
type Policy interface {
	// Begin sees the validated input, and may add steps to the stack. It returns
	// false for a call that Evenkeel should leave alone.
	Begin(ctx context.Context, stack *middleware.Stack, input any) (bool, error)

	// Costs appends what the next attempt pays, narrowest bucket first.
	Costs(ctx context.Context, costs []Cost) []Cost

	// Judge looks at the outcome of an attempt that was sent.
	Judge(result any, err error) Verdict
}

// unpaced pays and judges nothing. The step still counts the call's attempts,
// which the retryer cannot do.
type unpaced struct{ Policy }

func (unpaced) Costs(context.Context, []Cost) []Cost { return nil }
func (unpaced) Judge(any, error) Verdict             { return Verdict{} }

// Verdict is a service's reading of an attempt. The zero Verdict leaves it to the SDK.
type Verdict struct {
	// Throttle is the server's refusal, if it was about rate, and Empty the
	// bucket to slow down. An attempt that returned no error is not retried.
	Throttle error
	Empty    *Bucket

	// RetryAfter is the pause that the server asked for, with a Throttle.
	RetryAfter time.Duration

	// Collision marks an error that came from a clash with another call. It is
	// retried a bounded number of times, and slows no bucket.
	Collision bool

	// Repeat asks for another attempt that is charged to neither the user's
	// attempts nor the retry quota. The service must bound how often it asks.
	Repeat bool

	// Final, if set, ends the call with this error instead.
	Final error
}

// Sender takes the place of paying for an attempt and passing it on. It pays
// with [Step.Pay], whose error it returns as it is.
type Sender interface {
	Send(ctx context.Context, req *smithyhttp.Request, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error)

	// Judged follows each attempt that was sent, once the token buckets have
	// learned from it. stalled is set if that made the call give up.
	Judged(stalled error)
}

// CallInfoKey finds the report.CallInfo in a result's metadata.
type CallInfoKey struct{}

// Step paces one call. It sits last in Initialize, and from there puts itself
// directly under the retry loop, so that every attempt pays before it is signed.
type Step struct {
	Policy Policy
	Sender Sender // may be nil
	Info   report.CallInfo

	client *Client
	stack  *middleware.Stack
	signer *signer // nil unless the call's account is a remembered one

	operation *operation // outlives the attempts
	attempts
}

// attempts is the state of one pass through the retry loop.
type attempts struct {
	call       Call
	costs      [quota.MaxPerOperation]Cost
	failures   int // other than throttles and collisions
	collisions int

	// throttled is the latest attempt's verdict, if it was a throttle.
	throttled Verdict
}

// ID implements the middleware interfaces.
func (*Step) ID() string { return stepID }

// Restart prepares for another pass through the retry loop.
func (s *Step) Restart() {
	s.attempts = attempts{call: Call{Metrics: s.client.Metrics(), Operation: s.stack.ID(), Tally: s.call.Tally.restarted()}}
}

// LastChance tells whether the call ends if the running attempt fails.
func (s *Step) LastChance(req *smithyhttp.Request) bool {
	if attempt, limit, ok := userLimit(req); ok {
		return attempt == limit
	}
	limit := s.client.retryer.inner.MaxAttempts()
	return limit > 0 && s.failures+1 >= limit
}

// HandleInitialize implements [middleware.InitializeMiddleware].
func (s *Step) HandleInitialize(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
	out middleware.InitializeOutput, metadata middleware.Metadata, err error,
) {
	if _, sends := s.stack.Finalize.Get(RetryID); !sends { // presigning
		return next.HandleInitialize(ctx, in)
	}
	if s.operation != nil {
		return s.successor().HandleInitialize(ctx, in, next)
	}
	s.call.Tally = s.client.NewTally(s.stack.ID())
	s.operation = s.call.Tally.op
	paced, err := s.Policy.Begin(ctx, s.stack, in.Parameters)
	if err != nil {
		s.call.End(err)
		return out, metadata, err
	}
	if !paced {
		s.Policy = unpaced{s.Policy}
	}
	if err := s.stack.Finalize.Insert(s, RetryID, middleware.After); err != nil {
		return out, metadata, err
	}

	s.Restart()
	out, metadata, err = next.HandleInitialize(ctx, in)
	s.Info.Waited, s.Info.Throttles = s.call.Waited(), s.call.throttles
	metadata.Set(CallInfoKey{}, s.Info)
	err = s.Explain(ctx, err)
	s.call.End(err)
	return out, metadata, err
}

// successor is for middleware above that runs the stack again, perhaps with another
// input. That is a new call, and must not pass through the steps of the last.
func (s *Step) successor() *Step {
	_, _ = s.stack.Finalize.Remove(stepID) // these fail if there is no such step
	_, _ = s.stack.Finalize.Remove(PolicyID)
	_, _ = s.stack.Deserialize.Remove(PolicyID)
	return s.client.stepFor(s.stack)
}

// Explain turns the retry loop's error into the caller's.
func (s *Step) Explain(ctx context.Context, err error) error {
	if marked, ok := err.(interface{ unmark() error }); ok { // only the outermost is ours
		return marked.unmark()
	}
	if last := s.throttled; last.Throttle != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		// The context ended during the backoff, where the SDK drops the throttle.
		return &adaptive.WaitError{
			Bucket: last.Empty.Name(),
			Waited: s.call.Waited(), Err: ctx.Err(), Throttle: last.Throttle,
		}
	}
	return err
}

// HandleFinalize implements [middleware.FinalizeMiddleware].
func (s *Step) HandleFinalize(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
	out middleware.FinalizeOutput, metadata middleware.Metadata, err error,
) {
	req, ok := in.Request.(*smithyhttp.Request)
	if !ok {
		return next.HandleFinalize(ctx, in)
	}
	s.throttled = Verdict{}
	s.call.Tally.Begin(s.call.Waited())
	if s.Sender != nil {
		out, metadata, err = s.Sender.Send(ctx, req, next)
	} else if err = s.Pay(ctx, ctx); err == nil {
		out, metadata, err = next.HandleFinalize(ctx, in)
	}
	if _, unpaid := err.(finalError); unpaid { //nolint:errorlint // only the outermost is ours
		return out, metadata, err
	}
	if s.signer != nil {
		s.signer.check(req)
	}
	verdict, stalled := s.learn(ctx, out.Result, err)
	if s.Sender != nil {
		s.Sender.Judged(stalled)
	}
	s.call.Tally.Answered(s.call.Waited(), req.ContentLength, verdict.fault(err))

	switch {
	case err == nil:
		return out, metadata, nil
	case stalled != nil:
		return out, metadata, finalError{mark{stalled}}
	case verdict.Final != nil:
		return out, metadata, finalError{mark{verdict.Final}}
	case verdict.RetryAfter > s.client.Settings.Patience:
		return out, metadata, finalError{mark{err}}
	case req.GetStream() != nil && !req.IsStreamSeekable():
		// A retry would fail to rewind the body, and hide what the server said.
		return out, metadata, finalError{mark{err}}
	case verdict.Throttle != nil:
		s.throttled = verdict
		return out, metadata, throttleError{mark{err}, Pause(s.call.throttles, verdict.RetryAfter)}
	case verdict.Repeat:
		return out, metadata, throttleError{mark{err}, Backoff(1)}
	case verdict.Collision:
		return out, metadata, s.collision(err)
	}
	return out, metadata, s.failure(req, err)
}

// Pay waits for an attempt's tokens for as long as until, which is ctx or derives from it.
func (s *Step) Pay(ctx, until context.Context) error {
	if err := s.call.wait(ctx, until, s.Policy.Costs(ctx, s.costs[:0])); err != nil {
		return Final(err)
	}
	return nil
}

// Final is for a Sender that ends the call without sending it.
func Final(err error) error { return finalError{mark{err}} }

// Admitted is for a Sender that pays again after an answer that was not a throttle.
func (s *Step) Admitted(ctx context.Context) { s.call.Admitted(ctx) }

// Waited returns the time spent in Pay so far.
func (s *Step) Waited() time.Duration { return s.call.Waited() }

// Throttles counts the attempts that were throttled so far.
func (s *Step) Throttles() int { return s.call.throttles }

// learn passes what the server said to the buckets.
func (s *Step) learn(ctx context.Context, result any, err error) (verdict Verdict, stalled error) {
	// This call's own OperationError is added above the stack, so this one is
	// from another service, such as the STS call that fetches credentials.
	if _, nested := errors.AsType[*smithy.OperationError](err); nested {
		if _, gaveUp := errors.AsType[*adaptive.StalledError](err); gaveUp { // each retry would wait as long again
			return Verdict{Final: err}, nil
		}
		return Verdict{}, nil
	}
	if verdict = s.Policy.Judge(result, err); verdict.Throttle != nil {
		return verdict, s.call.Throttled(ctx, verdict.Empty, verdict.Throttle)
	}
	if err == nil || ResponseOf(err) != nil { //nolint:bodyclose // the SDK has closed it
		s.call.Admitted(ctx)
	}
	return verdict, nil
}

// collision has the retryer treat the error as it does a throttle: a short
// backoff, at no cost to the retry quota.
func (s *Step) collision(err error) error {
	if s.collisions++; s.collisions == maxCollisions {
		return finalError{mark{&retry.MaxAttemptsError{Attempt: s.collisions + s.failures + s.call.throttles, Err: err}}}
	}
	return throttleError{mark{err}, Backoff(s.collisions)}
}

// failure bounds the attempts that failed for other reasons than a throttle,
// unless the user's own limit does so in the retry loop.
func (s *Step) failure(req *smithyhttp.Request, err error) error {
	_, _, limited := userLimit(req)
	spent := !limited && s.LastChance(req) && s.client.retryer.lifted
	s.failures++
	if spent && s.client.retryer.inner.IsErrorRetryable(err) {
		return finalError{mark{&retry.MaxAttemptsError{Attempt: s.failures + s.call.throttles, Err: err}}}
	}
	return failureError{mark{err}, s.failures, spent}
}

// userLimit reads the retry loop's own count and bound from the header that it
// sets: "attempt=1; max=3". No other place shows a per-call limit.
func userLimit(req *smithyhttp.Request) (attempt, limit string, ok bool) {
	for part := range strings.SplitSeq(req.Header.Get("Amz-Sdk-Request"), "; ") {
		switch name, value, _ := strings.Cut(part, "="); name {
		case "attempt":
			attempt = value
		case "max":
			limit = value
		}
	}
	return attempt, limit, limit != ""
}

// ResponseOf returns the server's response behind an error, or nil if none came.
func ResponseOf(err error) *http.Response {
	if r, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && r.Response != nil && r.Response.Response != nil && r.HTTPStatusCode() != 0 {
		return r.Response.Response
	}
	return nil
}
