package s3client

import (
	"context"
	"errors"
	"net/netip"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/prefixes"
)

// call is one S3 call. It makes attempts, one for each turn of the SDK's retry
// loop, and an attempt sends requests: the original and its hedges.
//
// It is the engine.Policy of that call, and two more steps: one above the retry
// loop, and one directly above the wire.
type call struct {
	shared      *Middleware
	client      *engine.Client
	connections *connections
	step        engine.Step

	name       string
	op         operation
	limits     prefixes.Key
	hedging    bool
	rewindable bool

	history history
	resumer resumer
}

// history is what a call's attempts leave to the next.
type history struct {
	needsFresh     bool // the latest was slow or broke
	avoid          []netip.Addr
	answerLost     bool // one of them may have taken effect
	cuts           int
	cutForCrawling bool
}

func (*call) ID() string { return "evenkeel.S3" }

// Begin implements engine.Policy.
func (c *call) Begin(ctx context.Context, stack *middleware.Stack, input any) (bool, error) {
	var known bool
	c.name = middleware.GetOperationName(ctx)
	if c.op, known = operationOf(c.name, input); !known {
		return false, nil
	}
	if err := c.shared.heldKeys.await(ctx, c.op.bucket, c.op.changes); err != nil {
		return false, err
	}
	c.shared.counts.calls.Add(1)
	c.hedging = c.shared.settings.Hedging != hedging.Off && !hedging.IsExempt(ctx)
	c.limits = c.shared.limits.Key(awsmiddleware.GetRegion(ctx), c.op.bucket, c.op.key, c.op.kind.reads())

	// Added this late, the wire step is below every middleware of the user's.
	return true, errors.Join(
		stack.Finalize.Insert(c, engine.RetryID, middleware.Before),
		stack.Deserialize.Add(c, middleware.After))
}

// HandleFinalize sees the request before it is signed or wrapped for a checksum.
func (c *call) HandleFinalize(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
	middleware.FinalizeOutput, middleware.Metadata, error,
) {
	req, ok := in.Request.(*smithyhttp.Request)
	c.rewindable = ok && req.IsStreamSeekable()
	out, metadata, err := next.HandleFinalize(ctx, in)
	if output, isGet := out.Result.(*s3.GetObjectOutput); isGet && err == nil && c.resumer.body != nil {
		out.Result = c.resumer.arm(ctx, req, next, output)
	}
	return out, metadata, err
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
	r := (&attempt{call: c, ctx: ctx, signed: req, next: next}).run()
	return r.out, r.metadata, r.err
}
