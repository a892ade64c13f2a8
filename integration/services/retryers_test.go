package services

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
	evenkeelmiddleware "github.com/evenkeel-go/evenkeel/middleware"
)

var serverError = &refusal{status: 500, code: "InternalServerError"}

// vetoingRetryer asserts an error's type, as rules may that were written for the stock SDK.
func vetoingRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			if _, answered := err.(*awshttp.ResponseError); answered { //nolint:errorlint // that is the test
				return aws.FalseTernary
			}
			return aws.UnknownTernary
		})}, o.Retryables...)
	})
}

func unlimitedRetryer() aws.Retryer {
	return retry.AddWithMaxAttempts(retry.NewStandard(func(o *retry.StandardOptions) { o.RateLimiter = ratelimit.None }), 0)
}

func TestAUsersRetryRulesEndACallAsWithTheStockSDK(t *testing.T) {
	twice := middleware.InitializeMiddlewareFunc("twice", func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
		middleware.InitializeOutput, middleware.Metadata, error,
	) {
		_, _, _ = next.HandleInitialize(ctx, in)
		return next.HandleInitialize(ctx, in)
	})
	wrap := middleware.FinalizeMiddlewareFunc("wrap", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
		middleware.FinalizeOutput, middleware.Metadata, error,
	) {
		out, metadata, err := next.HandleFinalize(ctx, in)
		return out, metadata, errors.Join(assert.AnError, err)
	})
	for label, tt := range map[string]struct {
		refusal *refusal
		retryer func() aws.Retryer
		option  func(*ssm.Options)
	}{
		"a veto in the config":    {serverError, vetoingRetryer, func(*ssm.Options) {}},
		"a veto of throttles":     {throttlingException, vetoingRetryer, func(*ssm.Options) {}},
		"a veto in the call":      {serverError, nil, func(o *ssm.Options) { o.Retryer = vetoingRetryer() }},
		"no retries in the call":  {serverError, nil, func(o *ssm.Options) { o.Retryer = aws.NopRetryer{} }},
		"a further code":          {&refusal{code: "Odd"}, nil, func(o *ssm.Options) { o.Retryer = retry.AddWithErrorCodes(o.Retryer, "Odd") }},
		"more attempts":           {serverError, nil, func(o *ssm.Options) { o.RetryMaxAttempts = 5 }},
		"no limit in the call":    {serverError, nil, func(o *ssm.Options) { o.Retryer = unlimitedRetryer() }},
		"an error that they wrap": {serverError, nil, ssm.WithAPIOptions(func(s *middleware.Stack) error { return s.Finalize.Add(wrap, middleware.Before) })},
		"a second pass of theirs": {serverError, nil, ssm.WithAPIOptions(func(s *middleware.Stack) error { return s.Initialize.Add(twice, middleware.After) })},
	} {
		simulate(t, label, func(t *testing.T) {
			var endings [2]string
			for i := range endings {
				j := stockJob(refuseFirst(100, tt.refusal))
				if j.cfg.Retryer = tt.retryer; i == 1 {
					_, err := evenkeel.Install(&j.cfg)
					require.NoError(t, err)
				}
				_, err := ssm.NewFromConfig(j.cfg).GetParameter(t.Context(), &ssm.GetParameterInput{Name: name}, tt.option)
				if endings[i] = fmt.Sprint(j.requests, err); errors.As(err, new(*retry.MaxAttemptsError)) {
					spent, _ := errors.AsType[*retry.MaxAttemptsError](err)
					endings[i] += fmt.Sprintf(" after %T", spent.Err)
				}
			}
			assert.Equal(t, endings[0], endings[1])
		})
	}
}

func TestAWriteWhoseAnswerMiddlewareDropsMayStand(t *testing.T) {
	simulate(t, "PutImage", func(t *testing.T) {
		j := newJob(t, admitAll)
		perAttempt(&j.cfg, func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
			_, _, _ = next.HandleFinalize(ctx, in)
			return middleware.FinalizeOutput{}, middleware.Metadata{}, assert.AnError
		})
		err := putImage(j.cfg)(t.Context())
		assert.ErrorIs(t, err, assert.AnError)
		assert.ErrorAs(t, err, new(*evenkeelmiddleware.AmbiguousWriteError))
	})
}

func TestAWriteInDoubtIsNotRepeatedOnceItsTokenMayHaveExpired(t *testing.T) {
	for label, tt := range map[string]struct {
		firstTakes, refusedFor time.Duration
		refusal                *refusal
		retryer                func() aws.Retryer
		succeeds               bool
	}{
		"a short throttle":         {0, 3 * time.Minute, throttlingException, nil, true},
		"a long throttle":          {0, 270 * time.Second, throttlingException, nil, false},
		"a slow failure before it": {3 * time.Minute, 6 * time.Minute, throttlingException, nil, false},
		"the SDK's own attempt":    {6 * time.Minute, 0, nil, nil, true},
		"the user's own attempts":  {0, 6 * time.Minute, serverError, unlimitedRetryer, true},
	} {
		simulate(t, label, func(t *testing.T) {
			j := newJob(t, func(r request) *refusal {
				if r.nth == 1 {
					return serverError
				} else if r.elapsed < tt.refusedFor {
					return tt.refusal
				}
				return nil
			})
			server := j.cfg.HTTPClient
			j.cfg.Retryer, j.cfg.HTTPClient = tt.retryer, smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
				if j.requests == 0 {
					defer time.Sleep(tt.firstTakes)
				}
				return server.Do(r)
			})
			_, err := dynamodb.NewFromConfig(j.cfg).TransactWriteItems(t.Context(),
				&dynamodb.TransactWriteItemsInput{TransactItems: []types.TransactWriteItem{{}}})
			if tt.succeeds {
				assert.NoError(t, err)
				return
			}
			assert.ErrorAs(t, err, new(*evenkeelmiddleware.AmbiguousWriteError))
			assert.Equal(t, serverError.code, codeOf(err))
		})
	}
}
