package s3client

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
	"github.com/evenkeel-go/evenkeel/s3client/internal/prefixes"
)

// call is one S3 call. It makes attempts, one for each turn of the SDK's retry
// loop, and an attempt sends requests: the original, its hedges and its repeats.
//
// It is the engine.Policy of that call, and two more steps: one above the retry
// loop, and one directly above the wire.
type call struct {
	shared *Middleware
	client *sdkClient
	step   engine.Step

	options    *s3.Options    // with the call's own option functions applied
	httpClient aws.HTTPClient // nil if it is unknown
	location   *string        // see sdkshim.UnwrapManager

	op          operation
	limits      prefixes.Target
	hedging     bool
	rewindable  bool
	keysAwaited bool

	history history
	resumer resumer
}

// history is what a call's attempts leave to the next.
type history struct {
	needsFresh   bool // the latest was slow or broke
	avoid        []netip.Addr
	fate         engine.Fate // of the latest, if its error does not show that
	mayBePending bool        // a part has failed, and S3 has not said that it is done with it
	barred       bool        // the latest was not sent, because its key is held
	bodyFailed   bool        // the latest could not read the caller's body
	unexplained  prefixes.Refusals

	cut                *cutError // if it ended the latest
	cuts               int       // in mid-body
	cutForCrawling     bool
	outlastedSignature bool
	unanswered         int           // repeats for want of an answer
	silence            time.Duration // before all cuts together
}

func (*call) ID() string { return engine.PolicyID }

// Begin implements engine.Policy.
func (c *call) Begin(ctx context.Context, stack *middleware.Stack, input any) (bool, error) {
	c.op = operationOf(middleware.GetOperationName(ctx), input)
	c.step.Effect = c.lateEffect()
	c.hedging = c.shared.settings.Hedging != hedging.Off && !hedging.IsExempt(ctx)
	if c.options = sdkshim.OptionsOf[s3.Options](stack); c.options != nil {
		c.httpClient, c.location = sdkshim.UnwrapManager(c.options.HTTPClient)
	} else {
		c.options = c.client.options
	}
	c.limits = c.shared.limits.Target(c.endpoint(), c.op.bucket, c.op.key, c.op.kind.reads())
	if c.op.name == "DeleteObjects" {
		c.limits.SetKeys(c.op.changes)
		isThrottle := func(code, message string) bool { return c.isThrottle(refusal{code: code, message: message}) }
		c.step.ResendRefused(input, isThrottle, func(rest any) { c.limits.SetKeys(operationOf(c.op.name, rest).changes) })
	}

	if c.client.Settings.Observe {
		return true, stack.Deserialize.Add((*observer)(c), middleware.Before)
	}

	c.shared.counts.calls.Add(1)
	if c.options.Retryer != nil && c.options.Retryer.MaxAttempts() > 0 && !c.shared.settings.DisableSlowDownPacing {
		c.client.noteOnce(&c.client.notedAttemptLimit, "An S3 client has its own retryer or limit on attempts, so a call "+
			"that meets SlowDown fails when those run out. Without one it waits for its turn.")
	}
	// Added this late, the wire step is below every middleware of the user's.
	return true, errors.Join(
		stack.Finalize.Insert(c, engine.RetryID, middleware.Before),
		stack.Deserialize.Add(c, middleware.After))
}

// ChargeTo implements engine.Policy. S3's limits belong to no account.
func (*call) ChargeTo(engine.Payer) {}

func (c *call) endpoint() prefixes.Endpoint {
	o := c.options
	e := prefixes.Endpoint{Base: aws.ToString(o.BaseEndpoint), Region: o.Region}
	//nolint:staticcheck // users may still set the older resolver
	if o.EndpointResolver != nil || !sdkshim.SameType(o.EndpointResolverV2, s3.NewDefaultEndpointResolverV2()) {
		e.Resolver = c.client.number
	}
	return e
}

// HandleFinalize sees the request before it is signed or wrapped for a checksum.
func (c *call) HandleFinalize(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
	middleware.FinalizeOutput, middleware.Metadata, error,
) {
	req, ok := in.Request.(*smithyhttp.Request)
	if !ok {
		return next.HandleFinalize(ctx, in)
	}
	c.LeaveStack()
	c.rewindable = req.GetStream() == nil || req.IsStreamSeekable()
	out, metadata, err := c.runRetryLoop(ctx, req, next)
	if isUnansweredSession(err) {
		err = sessionError{c.step.Explain(ctx, err)}
	}
	if output, isGet := out.Result.(*s3.GetObjectOutput); isGet && err == nil && c.resumer.body != nil {
		out.Result = c.resumer.arm(ctx, req, next, output)
	}
	return out, metadata, err
}

// runRetryLoop starts the SDK's loop anew after a cut of Evenkeel's own. So no
// retryer, the user's included, charges that to its attempts or its retry quota.
func (c *call) runRetryLoop(ctx context.Context, req *smithyhttp.Request, next middleware.FinalizeHandler) (
	middleware.FinalizeOutput, middleware.Metadata, error,
) {
	for {
		out, metadata, err := next.HandleFinalize(ctx, middleware.FinalizeInput{Request: req})
		cut := c.history.cut
		c.history.cut = nil
		if err == nil || cut == nil || !cut.repeat || req.RewindStream() != nil {
			return out, metadata, err
		}
	}
}

// HandleDeserialize sends an attempt. It comes last in Deserialize: higher up,
// a request and its hedge would write into one output struct.
func (c *call) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
	middleware.DeserializeOutput, middleware.Metadata, error,
) {
	req, ok := in.Request.(*smithyhttp.Request)
	if !ok {
		return next.HandleDeserialize(ctx, in)
	}
	c.history.cut, c.history.fate, c.history.bodyFailed = nil, 0, false
	if err := c.awaitHeldKeys(ctx, req.URL); err != nil {
		c.history.fate, c.history.barred = engine.NotSent, true
		return failure(err).out, middleware.Metadata{}, err
	}
	r := (&attempt{call: c, ctx: ctx, signed: req, next: next}).run()
	return r.out, r.metadata, r.err
}
