package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

const (
	paymentID = "evenkeel.Pay"
	// identityID is the SDK's step that asks the credential provider.
	identityID = "GetIdentity"
	// maxKeys bounds the access keys whose expiry is remembered.
	maxKeys = 1000
	// Keys that would expire within this time of a wait's end are fetched again.
	expiryMargin = time.Minute
	// After less than this, the provider would only give the same answer.
	noticeableWait = time.Second
)

// payment is the part of a [Step] that waits for tokens. It sits between the SDK's
// fetching of credentials and its signing, so it learns the account from the keys
// that will sign, and Evenkeel has no question of its own for the provider.
type payment Step

func (*payment) ID() string { return paymentID }

func (p *payment) HandleFinalize(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
	out middleware.FinalizeOutput, metadata middleware.Metadata, err error,
) {
	s := (*Step)(p)
	req, ok := in.Request.(*smithyhttp.Request)
	if !ok {
		return next.HandleFinalize(ctx, in)
	}
	keys := sdkshim.KeysOf(ctx)
	s.Policy.ChargeTo(s.client.payerOf(keys))
	if s.client.Settings.Observe {
		ObserveAttempt(s.Policy.Costs(ctx, s.costs[:0])...)
		s.stage = paid
		return next.HandleFinalize(ctx, in)
	}
	if keys.CanExpire {
		s.client.noteExpiry(keys)
		next = s.renewing(keys.Expires, next)
	}
	if s.Sender != nil {
		out, metadata, err = s.Sender.Send(ctx, req, next)
	} else if err = s.Pay(ctx, ctx); err == nil {
		out, metadata, err = next.HandleFinalize(ctx, in)
	}
	if unpaid, ok := err.(finalError); ok { //nolint:errorlint // only the outermost is ours
		s.stage = endedInQueue
		return out, metadata, unpaid.err
	}
	s.stage = paid
	return out, metadata, err
}

// renewing has the SDK fetch credentials again if the wait has outlasted them.
func (s *Step) renewing(expires time.Time, next middleware.FinalizeHandler) middleware.FinalizeHandler {
	fetched := time.Now()
	return middleware.FinalizeHandlerFunc(func(ctx context.Context, in middleware.FinalizeInput) (
		middleware.FinalizeOutput, middleware.Metadata, error,
	) {
		fetch, ok := s.stack.Finalize.Get(identityID)
		if waited := time.Since(fetched); !ok || waited < noticeableWait || time.Until(expires) >= min(waited, expiryMargin) {
			return next.HandleFinalize(ctx, in)
		}
		renewed := ctx
		_, _, err := fetch.HandleFinalize(ctx, in, middleware.FinalizeHandlerFunc(
			func(ctx context.Context, _ middleware.FinalizeInput) (out middleware.FinalizeOutput, _ middleware.Metadata, _ error) {
				renewed = ctx
				return out, middleware.Metadata{}, nil
			}))
		if err != nil && time.Now().After(expires) {
			return middleware.FinalizeOutput{}, middleware.Metadata{}, err
		}
		return next.HandleFinalize(renewed, in)
	})
}

// noteExpiry remembers when keys expire, for the call that will refresh them.
func (c *Client) noteExpiry(keys *aws.Credentials) {
	if latest := c.latestKey.Load(); latest == nil || *latest != keys.AccessKeyID {
		c.latestKey.Store(new(keys.AccessKeyID))
		c.expiries.Get(keys.AccessKeyID, func() time.Time { return keys.Expires })
	}
}

// refreshesValidKeys tells whether a call, such as AssumeRole, had better fail than wait:
// a credential cache holds its callers meanwhile, and gives them the old keys after a failure.
func (e *Engine) refreshesValidKeys(ctx context.Context, operation string) bool {
	if !strings.HasPrefix(operation, "AssumeRole") && !strings.Contains(operation, "Credentials") {
		return false
	}
	stale := sdkshim.KeyBeingRefreshed(ctx)
	expires, known := e.expiries.Find(stale)
	return stale != "" && (!known || time.Now().Before(expires))
}

// paymentAnchor returns the step that payment follows. Older modules fetch credentials
// once, above the retry loop.
func (c *Client) paymentAnchor(stack *middleware.Stack) string {
	c.findOrder.Do(func() {
		steps := stack.Finalize.List()
		c.fetchesForEachAttempt = slices.Index(steps, identityID) > slices.Index(steps, RetryID)
	})
	if _, ok := stack.Finalize.Get(identityID); ok && c.fetchesForEachAttempt {
		return identityID
	}
	return stepID
}
