package s3client

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// call is one S3 call. It is the engine.Policy of that call, and two more steps:
// one above the retry loop, and one directly above the wire.
type call struct {
	*Middleware
	step    engine.Step
	client  *engine.Client
	network *network

	name    string
	op      operation
	limits  *bucketLimits
	lane    *lane
	prefix  *engine.Bucket // that the running attempt paid, or nil
	hedging bool

	rewindable bool

	// What the previous attempt leaves to the next.
	freshNext      bool
	avoid          []netip.Addr
	answerLost     bool
	cuts           int
	cutForCrawling bool

	resumer resumer
}

func (*call) ID() string { return "evenkeel.S3" }

func (c *call) Begin(ctx context.Context, stack *middleware.Stack, input any) (bool, error) {
	var known bool
	if c.op, known = operationOf(input); !known {
		return false, nil
	}
	if err := c.twins.await(ctx, c.op.bucket, c.op.changes); err != nil {
		return false, err
	}
	c.calls.Add(1)
	c.name = awsmiddleware.GetOperationName(ctx)
	c.hedging = c.settings.Hedging != hedging.Off && !hedging.IsExempt(ctx)
	c.limits = c.limitsOf(awsmiddleware.GetRegion(ctx), c.op.bucket)
	if c.lane = c.limits.writes; c.op.kind.reads() {
		c.lane = c.limits.reads
	}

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

func (c *call) Costs(_ context.Context, costs []engine.Cost) []engine.Cost {
	if c.prefix = c.lane.limitOf(c.op.key); c.prefix != nil {
		costs = append(costs, engine.Cost{Bucket: c.prefix, Tokens: 1})
	}
	return append(costs, engine.Cost{Bucket: c.limits.whole, Tokens: 1})
}

func (c *call) Judge(result any, err error) engine.Verdict {
	if err == nil {
		return c.judgeBulkDelete(result)
	}
	var status int
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.Response.Response != nil {
		status = response.HTTPStatusCode()
	}
	var code, message string
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code, message = api.ErrorCode(), api.ErrorMessage()
	}

	if empty := c.bucketToSlow(status, code, message); empty != nil {
		c.freshNext = false // the connection is not at fault
		return engine.Verdict{Throttle: err, Empty: empty}
	}
	refused := status == http.StatusPreconditionFailed || status == http.StatusConflict || code == "InvalidWriteOffset"
	if refused && c.op.conditional && c.answerLost {
		return engine.Verdict{Final: &AmbiguousWriteError{Err: err}}
	}
	// A copy or a completion can fail after its 200, which the SDK may call a 500.
	c.answerLost = c.answerLost || status == http.StatusOK || status == http.StatusInternalServerError
	return engine.Verdict{}
}

// judgeBulkDelete finds SlowDown for single keys inside a 200.
func (c *call) judgeBulkDelete(result any) engine.Verdict {
	if output, ok := result.(*s3.DeleteObjectsOutput); ok {
		for _, failure := range output.Errors {
			code, message := aws.ToString(failure.Code), aws.ToString(failure.Message)
			if empty := c.bucketToSlow(http.StatusOK, code, message); empty != nil {
				return engine.Verdict{Throttle: &smithy.GenericAPIError{Code: code, Message: message}, Empty: empty}
			}
		}
	}
	return engine.Verdict{}
}

// bucketToSlow returns nil if the answer is not a throttle.
func (c *call) bucketToSlow(status int, code, message string) *engine.Bucket {
	// A 503 on HEAD has no body, and the SDK makes up its code. With a body, any
	// other code than SlowDown is a fault and gets only the SDK's bounded retries.
	slowDown := code == "SlowDown" || status == http.StatusServiceUnavailable && strings.HasPrefix(c.name, "Head")
	switch {
	case slowDown && strings.Contains(message, "KMS"), code == "KMS.ThrottlingException", code == "ThrottlingException":
		return c.limits.whole
	case slowDown:
		return c.lane.slowDown(c.op.key)
	}
	return nil
}

// throttling tells whether S3 is pushing back on this call's key.
func (c *call) throttling() bool {
	prefix := c.lane.limitOf(c.op.key)
	return prefix != nil && prefix.Stats().Throttling || c.limits.whole.Stats().Throttling
}

// mayHedge pays for an optional request, if the budget and the limits allow one.
func (c *call) mayHedge(budget *hedging.Budget) bool {
	if c.throttling() || !budget.Take() {
		return false
	}
	prefix := c.lane.limitOf(c.op.key)
	if prefix != nil && !prefix.TryTake() || !c.limits.whole.TryTake() {
		budget.Refund()
		return false
	}
	return true
}
