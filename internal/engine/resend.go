package engine

import (
	"context"
	"errors"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/batch"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

const (
	batchID          = "evenkeel.Batch"
	noteBatchChanged = "Middleware changes the input of a batch, so its refused entries are left to the caller."
)

// errResendChanged stops a resend before it leaves. No caller sees it.
var errResendChanged = errors.New("evenkeel: middleware changed the entries that were to be sent again")

// ResendRefused has the step send again the entries of a batch that are refused inside
// a successful answer. It does nothing for any other call. changed, which may be nil,
// is told of each further input.
func (s *Step) ResendRefused(input any, isThrottle func(code, message string) bool, changed func(input any)) {
	if op := batch.Of(s.client.ID, s.stack.ID()); op != nil {
		s.batch = &resender{Call: op.Begin(input, isThrottle), op: op, changed: changed, entries: op.Size(input)}
		// Without these steps nothing is sent again, since no input is seen to go as it was given.
		if s.stack.Deserialize.Insert(s.batch, "OperationDeserializer", middleware.Before) == nil {
			_ = s.stack.Serialize.Insert(s.batch, "OperationSerializer", middleware.Before)
		}
	}
}

// resender is the state of one batch call.
type resender struct {
	*batch.Call
	op      *batch.Operation
	changed func(input any)

	serialized, deserialized any // the SDK's own input and output, below all other middleware

	entries, refused int                    // of the latest request
	refusal          smithy.GenericAPIError // of one of its entries
	resending        bool                   // an answer is in hand, so the call can no longer fail
	answered         bool                   // the latest request succeeded, whatever middleware above made of that
	progressAt       time.Time
	fruitless        int // answers in a row that refused every entry
}

func (*resender) ID() string { return batchID }

func (r *resender) HandleSerialize(ctx context.Context, in middleware.SerializeInput, next middleware.SerializeHandler) (
	middleware.SerializeOutput, middleware.Metadata, error,
) {
	if r.resending && !r.IsRest(in.Parameters) {
		return middleware.SerializeOutput{}, middleware.Metadata{}, errResendChanged
	}
	r.serialized = in.Parameters
	return next.HandleSerialize(ctx, in)
}

func (r *resender) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
	middleware.DeserializeOutput, middleware.Metadata, error,
) {
	out, metadata, err := next.HandleDeserialize(ctx, in)
	if r.answered = err == nil; r.answered {
		r.deserialized = out.Result
	}
	return out, metadata, err
}

// countRefused reads a successful answer.
func (s *Step) countRefused(result any) {
	r := s.batch
	r.refused, r.refusal.Code, r.refusal.Message = r.Refused(result)
	s.operation.refusedEntries.Add(int64(r.refused))
}

// resend follows the first answer, and returns one for the whole batch. Whatever then
// goes wrong only leaves entries undone: an error would hide those that succeeded.
func (s *Step) resend(
	ctx context.Context, result any, metadata middleware.Metadata, next middleware.InitializeHandler,
) (any, middleware.Metadata) {
	r := s.batch
	if !r.WentAsGiven(r.serialized) {
		s.client.Note(noteBatchChanged)
		return result, metadata
	}
	r.resending, r.progressAt = true, time.Now()
	r.Add(result)
	// Interceptors see each request's own input and output, and at the end the whole call's.
	whole, own, ctx := sdkshim.ForkInterceptors(ctx)
	for s.mayResend() {
		input := r.Rest()
		if r.fruitless++; r.refused < r.entries {
			r.fruitless = 0
		}
		if input == nil || smithytime.SleepWithContext(ctx, Backoff(r.fruitless+1)) != nil {
			break
		}
		if r.entries = r.op.Size(input); r.changed != nil {
			r.changed(input)
		}
		sdkshim.ForgetChecksum(s.stack)
		sdkshim.ForgetOutput(r.deserialized)
		r.answered = false
		if own != nil {
			own.Input = input
		}
		out, later, err := next.HandleInitialize(ctx, middleware.InitializeInput{Parameters: input})
		if errors.Is(err, errResendChanged) {
			s.client.Note(noteBatchChanged)
		}
		if err != nil || !r.answered { // an answer that middleware made up says nothing of the entries
			if r.answered || s.leftToSDK() {
				r.Lost()
			}
			break
		}
		r.Add(out.Result)
		if r.refused < r.entries {
			r.progressAt = time.Now()
		}
		metadata = later
	}
	answer := r.Answer()
	if whole != nil {
		whole.Output = answer
	}
	return answer, metadata
}

func (s *Step) isResending() bool { return s.batch != nil && s.batch.resending }

// mayResend is false after a request in doubt: it may have applied what a later one was refused.
func (s *Step) mayResend() bool {
	withinLimit := s.limit == 0 || s.sent < s.limit
	return withinLimit && !s.leftToSDK() && !s.gaveUp && time.Since(s.batch.progressAt) < s.client.Settings.Patience
}
