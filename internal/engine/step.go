package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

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

	// ChargeTo comes before each attempt, once it is known who signs it.
	ChargeTo(Payer)
	// Costs appends what the next attempt pays, narrowest bucket first.
	Costs(ctx context.Context, costs []Cost) []Cost

	// Judge looks at the outcome of an attempt that was sent.
	Judge(result any, err error) Verdict
}

// unpaced pays and judges nothing. The step still counts the call's attempts,
// which the retryer cannot do.
type unpaced struct{ Policy }

func (unpaced) ChargeTo(Payer)                       {}
func (unpaced) Costs(context.Context, []Cost) []Cost { return nil }
func (unpaced) Judge(any, error) Verdict             { return Verdict{} }

// Verdict is a service's reading of an attempt. The zero Verdict leaves it to the SDK.
type Verdict struct {
	// Throttle is the server's refusal, if it was about rate, and Empty the
	// bucket to slow down. An attempt that returned no error is not retried.
	Throttle error
	Empty    *Bucket

	// Share is the part of the request that was refused. Zero means all of it.
	Share float64
	// RetryAfter is the pause that the server asked for, with a Throttle.
	RetryAfter time.Duration

	// Collision marks an error that came from a clash with another call. It is
	// retried a bounded number of times, and slows no bucket.
	Collision bool

	// Busy marks a refusal after which the call waits its turn at a gate.
	Busy bool
	// Fate is set where the service knows more of the request than its error shows.
	Fate Fate

	// Local marks a failure of the caller's own, such as a body that cannot be read. It shows no outage.
	Local bool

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
// directly under the retry loop, to judge each attempt, and its [payment] below that.
type Step struct {
	Policy Policy
	Sender Sender // may be nil
	Info   report.CallInfo
	// Effect is a guess from the operation's name, which the Policy may correct.
	Effect Effect

	client *Client
	stack  *middleware.Stack

	batch     *resender  // nil unless the call is one
	operation *operation // outlives the attempts
	hasToken  bool       // of idempotency
	attempts
}

// attempts is the state of one pass through the retry loop.
type attempts struct {
	call       Call
	costs      [quota.MaxPerOperation]Cost
	failures   int // other than throttles and collisions
	collisions int
	sent       int // attempts of any kind

	// throttled is the latest attempt's verdict, if it was a throttle.
	throttled Verdict
	stage     stage                // of the latest attempt
	response  *smithyhttp.Response // to that, if it is a write's and went to the HTTP client
	// inDoubt is set for good once any request's fate has been [InDoubt].
	inDoubt   bool
	doubt     error     // of the first attempt in doubt
	doubtedAt time.Time // when that was sent
	wasFinal  bool      // the latest verdict, after which only a Policy starts the retry loop anew
	hasFailed bool      // as an endpoint that is down would fail it
	gaveUp    bool      // on throttles
	limit     int       // the user's, on attempts; zero if there is none
}

// stage is how far an attempt came.
type stage int

const (
	fetchingKeys stage = iota
	endedInQueue
	paid
)

// ID implements the middleware interfaces.
func (*Step) ID() string { return stepID }

// Restart prepares for another pass through the retry loop.
func (s *Step) Restart() {
	s.attempts = attempts{call: Call{Metrics: s.client.Metrics(), Operation: s.stack.ID(), Tally: s.call.Tally.restarted()}}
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
	s.Effect = EffectOf(s.stack.ID(), in.Parameters)
	s.hasToken = s.Effect == WritesOnce
	if s.Effect != Reads && !s.client.Settings.Observe {
		if err := s.stack.Deserialize.Add((*witness)(s), middleware.After); err != nil {
			return out, metadata, err
		}
	}
	paced, err := s.Policy.Begin(ctx, s.stack, in.Parameters)
	if err != nil {
		s.call.End(err)
		return out, metadata, err
	}
	if !paced {
		s.Policy = unpaced{s.Policy}
	}
	if err := s.enterStack(); err != nil {
		return out, metadata, err
	}

	s.Restart()
	out, metadata, err = next.HandleInitialize(ctx, in)
	if err == nil && s.batch != nil && s.batch.refused > 0 && !s.client.Settings.Observe {
		out.Result, metadata = s.resend(ctx, out.Result, metadata, next)
	}
	s.Info.Waited, s.Info.Throttles = s.call.Waited(), s.call.throttles
	metadata.Set(CallInfoKey{}, s.Info)
	err = s.Explain(ctx, err)
	s.call.End(err)
	if err != nil && s.inDoubt && s.Effect != Reads {
		err = &AmbiguousWriteError{Err: err}
	}
	return out, metadata, err
}

func (s *Step) enterStack() error {
	return errors.Join(
		s.stack.Finalize.Insert(s, RetryID, middleware.After),
		s.stack.Finalize.Insert((*payment)(s), s.client.paymentAnchor(s.stack), middleware.After))
}

// successor is for middleware above that runs the stack again, perhaps with another
// input. That is a new call, and must not pass through the steps of the last.
func (s *Step) successor() *Step {
	policy, _ := s.stack.Finalize.Get(PolicyID)
	if running, ok := policy.(interface{ LeaveStack() }); ok { // such as a download that may resume
		running.LeaveStack()
	}
	_, _ = s.stack.Finalize.Remove(stepID) // these fail if there is no such step
	_, _ = s.stack.Finalize.Remove(paymentID)
	_, _ = s.stack.Finalize.Remove(PolicyID)
	_, _ = s.stack.Deserialize.Remove(PolicyID)
	_, _ = s.stack.Serialize.Remove(batchID)
	_, _ = s.stack.Deserialize.Remove(batchID)
	_, _ = s.stack.Deserialize.Remove(witnessID)
	return s.client.stepFor(s.stack)
}

// Explain turns the retry loop's error into the caller's.
func (s *Step) Explain(ctx context.Context, err error) error {
	if wasMarked, unmarked := unmark(err); wasMarked {
		return unmarked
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
	s.throttled, s.stage, s.response, s.sent = Verdict{}, fetchingKeys, nil, s.sent+1
	if s.sent > 1 && !s.wasFinal && !s.isResending() && attemptHeader(req, "attempt=") == 1 {
		s.sent, s.failures = 1, 0 // the user's middleware has run the retry loop again
	}
	s.limit = attemptHeader(req, "max=")
	s.call.limited.Once = s.limit > 0 && s.sent >= s.limit
	s.call.Tally.Begin(s.call.Waited())
	out, metadata, err = next.HandleFinalize(ctx, in)
	if s.stage == endedInQueue {
		return out, metadata, Final(err)
	}
	if s.client.Settings.Observe {
		s.observe(req, out.Result, err)
		return out, metadata, err
	}
	verdict := s.judge(ctx, out.Result, err)
	s.wasFinal = verdict.Final != nil
	s.call.Tally.Answered(s.call.Waited(), req.ContentLength, verdict.fault(err))
	if err == nil {
		s.meetsOutage(req, 0, nil)
		return out, metadata, nil
	}
	return out, metadata, s.steer(ctx, req, &verdict, err)
}

// Pay waits for an attempt's tokens for as long as until, which is ctx or derives from it.
func (s *Step) Pay(ctx, until context.Context) error {
	if err := s.call.wait(ctx, until, s.Policy.Costs(ctx, s.costs[:0])); err != nil {
		return Final(err)
	}
	if s.outlivesToken() {
		return Final(fmt.Errorf("evenkeel: not sent again, since its idempotency token may have expired: %w", s.doubt))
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
