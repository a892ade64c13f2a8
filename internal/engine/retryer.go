package engine

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"

	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// A Retryer is shared by all calls and is handed only the error, so the step
// marks each attempt's error with what the retryer must know.
type mark struct{ err error }

func (m mark) Error() string { return m.err.Error() }
func (m mark) Unwrap() error { return m.err }
func (m mark) unmark() error { return m.err }

type (
	finalError struct{ mark }

	// noTokenError carries the caller's error out of GetRetryToken.
	noTokenError struct{ mark }

	throttleError struct {
		mark
		pause time.Duration
	}

	failureError struct {
		mark
		count int
		spent error // ends the call, if no attempt is left
	}
)

// unmark takes the mark off what the retry loop returns. It leaves alone what middleware has wrapped since.
func unmark(err error) (wasMarked bool, unmarked error) {
	switch err := err.(type) { //nolint:errorlint // only the outermost is ours
	case interface{ unmark() error }:
		return true, err.unmark()
	case *retry.MaxAttemptsError:
		wasMarked, unmarked = unmark(err.Err)
		return wasMarked, &retry.MaxAttemptsError{Attempt: err.Attempt, Err: unmarked}
	case interface{ Unwrap() []error }: // the SDK joins a refused token to the attempt's error
		if errs := err.Unwrap(); len(errs) == 2 {
			if refused, ok := errs[1].(noTokenError); ok { //nolint:errorlint // as above
				return true, refused.err
			}
		}
	}
	return false, err
}

// These also steer a retryer that the user has put in place of ours.
func (finalError) RetryableError() bool    { return false }
func (throttleError) RetryableError() bool { return true }

// retryer lets throttled calls go on without an attempt limit or the retry
// quota, and leaves every other failure to the client's own retryer.
type retryer struct {
	inner  aws.Retryer
	lifted bool // the inner limit is the SDK's default, not the user's choice
}

func wrapRetryer(serviceID string, inner aws.Retryer) *retryer {
	if ours, ok := inner.(*retryer); ok {
		return ours
	}
	if inner == nil {
		inner = retry.NewStandard()
	}
	isDefault := inner.MaxAttempts() == retry.DefaultMaxAttempts
	switch inner.(type) {
	case *retry.Standard, *retry.AdaptiveMode: // DynamoDB's clients alone default to four attempts
		isDefault = isDefault || inner.MaxAttempts() == 4 && strings.HasPrefix(strings.ToLower(serviceID), "dynamodb")
	}
	return &retryer{inner: inner, lifted: isDefault && !sdkshim.HasChosenLimit(inner)}
}

func (r *retryer) MaxAttempts() int {
	if r.lifted {
		return 0
	}
	return r.inner.MaxAttempts()
}

func (r *retryer) IsErrorRetryable(err error) bool {
	if has[finalError](err) {
		return false
	}
	if throttle, ok := errors.AsType[throttleError](err); ok && r.vetoes(throttle.err) {
		return false
	}
	return r.inner.IsErrorRetryable(unmarkFailure(err))
}

// vetoes tells whether the user's rules forbid a retry that the SDK's allow.
func (r *retryer) vetoes(err error) bool {
	return !r.inner.IsErrorRetryable(err) && retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool()
}

// unmarkFailure gives the user's rules the SDK's own error, which they may compare or assert.
func unmarkFailure(err error) error {
	if failure, ok := err.(failureError); ok { //nolint:errorlint // only the outermost is ours
		return failure.err
	}
	return err
}

func (r *retryer) GetRetryToken(ctx context.Context, err error) (func(error) error, error) {
	if _, ok := errors.AsType[throttleError](err); ok {
		return func(error) error { return nil }, nil
	}
	// A wrapper such as retry.AddWithErrorCodes can overrule IsErrorRetryable.
	if final, ok := errors.AsType[finalError](err); ok {
		return nil, noTokenError(final)
	}
	if failure, _ := errors.AsType[failureError](err); failure.spent != nil {
		return nil, noTokenError{mark{failure.spent}}
	}
	return r.inner.GetRetryToken(ctx, unmarkFailure(err))
}

func (r *retryer) RetryDelay(attempt int, err error) (time.Duration, error) {
	if throttle, ok := errors.AsType[throttleError](err); ok {
		return throttle.pause, nil
	}
	if failure, ok := errors.AsType[failureError](err); ok {
		return r.inner.RetryDelay(failure.count, unmarkFailure(err))
	}
	if r.lifted && attempt >= r.inner.MaxAttempts() { // no step is counting for this call
		return 0, &retry.MaxAttemptsError{Attempt: attempt, Err: err}
	}
	return r.inner.RetryDelay(attempt, err)
}

func (r *retryer) GetInitialToken() func(error) error { return r.inner.GetInitialToken() }

// GetAttemptToken keeps the SDK's adaptive mode working, if the user has it on.
func (r *retryer) GetAttemptToken(ctx context.Context) (func(error) error, error) {
	if v2, ok := r.inner.(aws.RetryerV2); ok {
		return v2.GetAttemptToken(ctx)
	}
	return r.inner.GetInitialToken(), nil
}
