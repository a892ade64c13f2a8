package engine

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// steer marks an attempt's error with what the retryer should do next.
func (s *Step) steer(ctx context.Context, req *smithyhttp.Request, verdict *Verdict, err error) error {
	fate := verdict.fate(err)
	if s.Met(fate); fate == InDoubt && s.doubt == nil {
		s.doubt, s.doubtedAt = err, s.call.Tally.sent
	}
	var down *endpoint
	if !verdict.Local && !isMalformed(err) {
		down = s.meetsOutage(req, fate, err)
	}
	switch {
	case verdict.Final != nil:
		return Final(verdict.Final)
	case verdict.RetryAfter > s.client.Settings.Patience:
		return Final(err)
	case req.GetStream() != nil && !req.IsStreamSeekable():
		return Final(err) // a retry would fail to rewind the body, and hide what the server said
	case s.isResending() && !s.mayResend():
		return Final(err) // the SDK has no reason of its own to repeat a request of Evenkeel's
	case s.leftToSDK():
	case verdict.Busy:
		return throttleError{mark{err}, 0}
	case verdict.Throttle != nil:
		s.throttled = *verdict
		return throttleError{mark{err}, Pause(s.call.throttles, verdict.RetryAfter)}
	case verdict.Collision:
		return s.collision(err)
	case down != nil && s.limit == 0 && !s.client.retryer.vetoes(err):
		if ended := down.await(ctx); ended != nil {
			return Final(errors.Join(ended, err))
		}
		return throttleError{mark{err}, 0}
	}
	return s.failure(req, err)
}

// Met records the fate of one of the call's requests.
func (s *Step) Met(f Fate) { s.inDoubt = s.inDoubt || f == InDoubt }

// leftToSDK tells whether the call has only the SDK's attempts from now on. One more
// of Evenkeel's could succeed, and hide that an earlier request may yet take effect.
func (s *Step) leftToSDK() bool { return s.inDoubt && !s.Effect.MayRepeat(InDoubt) }

// judge reads an attempt's outcome, and passes what the server said to the buckets.
func (s *Step) judge(ctx context.Context, result any, err error) (verdict Verdict) {
	// This call's own OperationError is added above the stack, so one here is
	// from another service, such as the STS call that fetches credentials.
	if s.stage == fetchingKeys || has[*smithy.OperationError](err) {
		if has[*adaptive.StalledError](err) { // each retry would wait as long again
			verdict.Final = err
		}
		verdict.Fate = s.fateOnTheWire()
		return verdict
	}
	var stalled error
	if s.batch != nil && err == nil {
		s.countRefused(result)
	}
	if verdict = s.Policy.Judge(result, err); verdict.Throttle != nil {
		stalled = s.call.throttledInPart(ctx, verdict.Empty, cmp.Or(verdict.Share, 1), verdict.Throttle)
		s.gaveUp = stalled != nil
	} else if err == nil || StatusOf(err) != 0 {
		s.call.Admitted(ctx)
	}
	if err != nil && verdict.Fate == 0 && !reachedHTTPClient(err) {
		verdict.Fate = s.fateOnTheWire()
	}
	if s.Sender != nil {
		s.Sender.Judged(stalled)
	}
	verdict.Final = cmp.Or(stalled, verdict.Final)
	return verdict
}

// collision has the retryer treat the error as it does a throttle: a short
// backoff, at no cost to the retry quota.
func (s *Step) collision(err error) error {
	if s.collisions++; s.collisions == maxCollisions {
		return finalError{mark{&retry.MaxAttemptsError{Attempt: s.sent, Err: err}}}
	}
	return throttleError{mark{err}, Backoff(s.collisions)}
}

// failure leaves an error to the SDK's rules, and bounds the attempts that end so.
// A user's own limit does that in the retry loop, but a cut starts that loop anew.
func (s *Step) failure(req *smithyhttp.Request, err error) error {
	s.failures++
	lifted := s.liftedLimit()
	loopCounts := lifted == 0 && attemptHeader(req, "attempt=") == s.sent
	if loopCounts && sdkshim.HasStockRetryer(s.stack) { // which has replaced ours, and knows no mark
		return err
	}
	if limit := cmp.Or(s.limit, lifted); loopCounts || limit == 0 || s.failures < limit {
		return failureError{mark{err}, s.failures, nil}
	}
	spent := &retry.MaxAttemptsError{Attempt: s.sent, Err: err}
	if s.client.retryer.inner.IsErrorRetryable(err) {
		return Final(spent)
	}
	return failureError{mark{err}, s.failures, spent}
}

// liftedLimit returns the SDK's default limit if Evenkeel has lifted it, and zero if the attempts are the user's.
func (s *Step) liftedLimit() int {
	if s.limit > 0 || !s.client.retryer.lifted || sdkshim.HasStockRetryer(s.stack) {
		return 0
	}
	return s.client.retryer.inner.MaxAttempts()
}

// attemptHeader reads a number, or else zero, from the header that the retry loop sets:
// "attempt=1; max=3". No other place shows a per-call limit.
func attemptHeader(req *smithyhttp.Request, key string) int {
	_, rest, _ := strings.Cut(req.Header.Get("Amz-Sdk-Request"), key)
	number, _, _ := strings.Cut(rest, ";")
	n, _ := strconv.Atoi(number)
	return n
}
