package services

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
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

func TestAUsersRetryRulesEndACallAsWithTheStockSDK(t *testing.T) {
	twice := middleware.InitializeMiddlewareFunc("twice", func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
		middleware.InitializeOutput, middleware.Metadata, error,
	) {
		_, _, _ = next.HandleInitialize(ctx, in)
		return next.HandleInitialize(ctx, in)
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
				endings[i] = fmt.Sprint(j.requests, errors.As(err, new(*retry.MaxAttemptsError)), err)
			}
			assert.Equal(t, endings[0], endings[1])
		})
	}
}

func TestAWriteWhoseAnswerAnInterceptorRejectsMayStand(t *testing.T) {
	simulate(t, "PutImage", func(t *testing.T) {
		j := newJob(t, admitAll)
		j.cfg.Interceptors.AddAfterAttempt(interceptor(func(*smithyhttp.InterceptorContext) error { return assert.AnError }))
		err := putImage(j.cfg)(t.Context())
		assert.ErrorIs(t, err, assert.AnError)
		assert.ErrorAs(t, err, new(*evenkeelmiddleware.AmbiguousWriteError))
	})
}

func TestAWriteInDoubtIsNotRepeatedOnceItsTokenMayHaveExpired(t *testing.T) {
	for throttledFor, succeeds := range map[time.Duration]bool{3 * time.Minute: true, time.Hour: false} {
		simulate(t, throttledFor.String(), func(t *testing.T) {
			var latest time.Duration
			j := newJob(t, func(r request) *refusal {
				if latest = r.elapsed; r.nth == 1 {
					return serverError
				} else if r.elapsed < throttledFor {
					return throttlingException
				}
				return nil
			}, func(o *evenkeel.Options) { o.Patience = 2 * time.Hour })
			_, err := dynamodb.NewFromConfig(j.cfg).TransactWriteItems(t.Context(),
				&dynamodb.TransactWriteItemsInput{TransactItems: []types.TransactWriteItem{{}}})
			assert.Less(t, latest, 5*time.Minute)
			if succeeds {
				assert.NoError(t, err)
				return
			}
			assert.ErrorAs(t, err, new(*evenkeelmiddleware.AmbiguousWriteError))
			assert.Equal(t, serverError.code, codeOf(err))
		})
	}
}
