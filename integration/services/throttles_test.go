package services

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
)

type refusedCall struct {
	newCall func(aws.Config) call
	refusal *refusal
}

func invoke(cfg aws.Config) call {
	return bind(lambda.NewFromConfig(cfg).Invoke, &lambda.InvokeInput{FunctionName: name})
}

func TestRatesAreOutlastedInEveryProtocol(t *testing.T) {
	const throttles = 8
	for label, tt := range map[string]refusedCall{
		"SSM":                    {getParameter, throttlingException},
		"Logs":                   {getLogEvents, throttlingException},
		"Logs, as a limit":       {getLogEvents, &refusal{code: "LimitExceededException", message: "Rate exceeded"}},
		"ECR, as its guide says": {putImage, &refusal{code: "ThrottleException"}},
		"ECR, a bare 429":        {putImage, &refusal{status: 429}},
		"Kinesis":                {listStreams, &refusal{code: "LimitExceededException", message: "Rate exceeded for account 1."}},
		"Kinesis, with a name":   {listStreams, &refusal{code: "LimitExceededException", message: "Rate exceeded for stream concurrent-orders"}},
		"Lambda":                 {listFunctions, &refusal{status: 429, code: "TooManyRequestsException", reason: "CallerRateLimitExceeded"}},
		"Lambda, with no reason": {listFunctions, &refusal{status: 429, code: "TooManyRequestsException"}},
		"Route 53":               {listHostedZones, throttling},
		"SNS":                    {listTopics, throttling},
		"SNS, SMS": {
			func(cfg aws.Config) call { return bind(sns.NewFromConfig(cfg).GetSMSAttributes, nil) },
			&refusal{status: 429, code: "Throttled"},
		},
		"STS": {func(cfg aws.Config) call { return bind(sts.NewFromConfig(cfg).GetCallerIdentity, nil) }, throttling},
	} {
		simulate(t, label, func(t *testing.T) {
			j := newJob(t, refuseFirst(throttles, tt.refusal))
			require.NoError(t, tt.newCall(j.cfg)(t.Context()))
			assert.EqualValues(t, throttles, j.keel.Report().Bottleneck.Throttles)
		})
	}
}

func TestOtherLimitsReachTheCallerAsTheSDKHasThem(t *testing.T) {
	for label, tt := range map[string]refusedCall{
		"a count in Logs":       {getLogEvents, &refusal{code: "LimitExceededException", message: "Resource limit exceeded."}},
		"a count in ECR":        {putImage, &refusal{code: "LimitExceededException", message: "Too many images"}},
		"a count in Kinesis":    {listStreams, &refusal{code: "LimitExceededException", message: "This request would exceed the shard limit"}},
		"a count, as a 429":     {listFunctions, &refusal{status: 429, code: "ServiceQuotaExceededException"}},
		"EC2 throttling Lambda": {listFunctions, &refusal{status: 502, code: "EC2ThrottledException"}},
		"an outage":             {getParameter, &refusal{status: 500, code: "InternalServerError"}},
		"a mistake":             {getParameter, &refusal{code: "ParameterNotFound"}},
	} {
		simulate(t, label, func(t *testing.T) {
			refuse := refuseFirst(100, tt.refusal)
			stock, j := stockJob(refuse), newJob(t, refuse)
			want := tt.newCall(stock.cfg)(t.Context())
			require.Error(t, want)
			assert.EqualError(t, tt.newCall(j.cfg)(t.Context()), want.Error())
			assert.Equal(t, stock.requests, j.requests)
			assert.Nil(t, j.keel.Report().Bottleneck)
		})
	}
}

func TestABusyResourceIsWaitedForAndSlowsNoBucket(t *testing.T) {
	for code, newCall := range map[string]func(aws.Config) call{
		"TooManyUpdates": func(cfg aws.Config) call {
			return bind(ssm.NewFromConfig(cfg).PutParameter, &ssm.PutParameterInput{Name: name, Value: name})
		},
		"PriorRequestNotComplete": listHostedZones,
		"KMSThrottling": func(cfg aws.Config) call {
			return bind(sns.NewFromConfig(cfg).Publish, &sns.PublishInput{Message: name})
		},
	} {
		simulate(t, code, func(t *testing.T) {
			j := newJob(t, refuseFirst(30, &refusal{code: code}))
			assert.NoError(t, newCall(j.cfg)(t.Context()))
			assert.Less(t, time.Since(j.start), time.Minute)
			assert.Nil(t, j.keel.Report().Bottleneck)
		})
	}
}

func TestALastingRefusalGetsOnlyTheSDKsAttempts(t *testing.T) {
	for _, r := range []*refusal{
		{400, "Throttling", "Daily message quota exceeded.", ""},
		{429, "ThrottlingException", "Too many tokens per day, please wait before trying again.", ""},
		{409, "ResourceConflictException", "The operation cannot be performed at this time. The function is currently in the following state: Failed", ""},
	} {
		simulate(t, r.code, func(t *testing.T) {
			stock, j := stockJob(refuseFirst(100, r)), newJob(t, refuseFirst(100, r))
			assert.Equal(t, codeOf(invoke(stock.cfg)(t.Context())), codeOf(invoke(j.cfg)(t.Context())))
			assert.Equal(t, stock.requests, j.requests)
		})
	}
}

func TestAUsersAttemptLimitWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, refuseFirst(100, throttlingException))
		j.cfg.RetryMaxAttempts = 3
		assert.Equal(t, "ThrottlingException", codeOf(getParameter(j.cfg)(t.Context())))
		assert.Equal(t, 3, j.requests)
	})
}

func TestCoreOnlyLeavesTheOtherServicesStock(t *testing.T) {
	check := func(t *testing.T, j *job) {
		assert.Equal(t, "ThrottlingException", codeOf(getParameter(j.cfg)(t.Context())))
		assert.Equal(t, 3, j.requests)
		assert.Empty(t, j.keel.Report().Buckets)
	}
	coreOnly, refuse := func(o *evenkeel.Options) { o.CoreOnly = true }, refuseFirst(100, throttlingException)
	simulate(t, "option", func(t *testing.T) {
		j := newJob(t, refuse, coreOnly)
		check(t, j)
		assert.Empty(t, kms.NewFromConfig(j.cfg).Options().APIOptions)
	})
	simulate(t, "variable", func(t *testing.T) {
		t.Setenv("EVENKEEL_CORE_ONLY", "on")
		t.Setenv("EVENKEEL_LIMITS", "ssm/PutParameter=1")
		j := newJob(t, refuse)
		check(t, j)
		assert.Contains(t, j.keel.Report().String(), `"SSM/PutParameter" does nothing`)
	})
	simulate(t, "a second Install", func(t *testing.T) {
		j := newJob(t, refuse)
		_, err := evenkeel.Install(&j.cfg, coreOnly)
		require.NoError(t, err)
		check(t, j)
	})
}

func TestABodyThatCannotBeRewoundEndsWithTheServersError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, refuseFirst(100, &refusal{status: 429, code: "TooManyRequestsException"}))
		client := lambda.NewFromConfig(j.cfg, lambda.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
		//nolint:staticcheck // no newer operation has a stream
		_, err := client.InvokeAsync(t.Context(), &lambda.InvokeAsyncInput{FunctionName: name, InvokeArgs: io.MultiReader(strings.NewReader("{}"))})
		assert.Equal(t, "TooManyRequestsException", codeOf(err))
		assert.Equal(t, 1, j.requests)
	})
}
