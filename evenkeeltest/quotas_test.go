package evenkeeltest_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/apigateway"
	gatewaytypes "github.com/aws/aws-sdk-go-v2/service/apigateway/types"
	"github.com/aws/aws-sdk-go-v2/service/apigatewayv2"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// agreeable answers every request with an empty success.
var agreeable = smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(""))}, nil
})

func errOf[T any](_ T, err error) error { return err }

// untilThrottled counts the calls that succeed in a row. Inside a bubble they take no time.
func untilThrottled(t *testing.T, call func() error) (admitted int) {
	t.Helper()
	for ; admitted < 10_000; admitted++ {
		if err := call(); err != nil {
			require.True(t, retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool(), "%v", err)
			break
		}
	}
	return admitted
}

func TestECSCategoriesForEachAccountAndRegion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := wrap(t, nil, options{})
		client := ecs.NewFromConfig(cfg)
		listTasks := func(optFns ...func(*ecs.Options)) int {
			return untilThrottled(t, func() error { return errOf(client.ListTasks(t.Context(), nil, optFns...)) })
		}
		assert.Equal(t, 100, listTasks())
		assert.Equal(t, "ThrottlingException", codeOf(t, errOf(client.ListAttributes(t.Context(), &ecs.ListAttributesInput{TargetType: "x"}))))
		assert.Equal(t, 50, untilThrottled(t, func() error { return errOf(client.ListClusters(t.Context(), nil)) }))
		assert.Equal(t, 100, listTasks(func(o *ecs.Options) { o.Region = "eu-west-1" }))
		assert.Equal(t, 100, listTasks(func(o *ecs.Options) { o.Credentials = credentials.NewStaticCredentialsProvider("other", "secret", "") }))
		time.Sleep(time.Second)
		assert.Equal(t, 20, listTasks())
	})
}

func TestOthersTakeTheirShareOfBurstAndRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := wrap(t, nil, options{UsedByOthers: 0.75})
		call := func() error { return errOf(ecs.NewFromConfig(cfg).ListTasks(t.Context(), nil)) }
		assert.Equal(t, 25, untilThrottled(t, call))
		time.Sleep(time.Second)
		assert.Equal(t, 5, untilThrottled(t, call))
	})
}

func TestFargateCountsCallsAndLaunches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := wrap(t, nil, options{})
		client := ecs.NewFromConfig(cfg)
		run := func(in ecs.RunTaskInput) int {
			in.TaskDefinition = new("job")
			return untilThrottled(t, func() error { return errOf(client.RunTask(t.Context(), new(in))) })
		}
		spot := []types.CapacityProviderStrategyItem{{CapacityProvider: new("FARGATE_SPOT")}}
		assert.Equal(t, 10, run(ecs.RunTaskInput{LaunchType: types.LaunchTypeFargate, Count: aws.Int32(10)}), "100 launches")
		assert.Equal(t, 10, run(ecs.RunTaskInput{CapacityProviderStrategy: spot}), "the rest of 20 calls")
		assert.Equal(t, 80, run(ecs.RunTaskInput{LaunchType: types.LaunchTypeEc2}), "the rest of ECS's 100; refusals were free")
	})
}

func TestS3LimitsEachPrefixsReadsAndWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := wrap(t, agreeable, options{UsedByOthers: 0.99})
		read := func(key string, pathStyle bool) int {
			client := s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = pathStyle })
			return untilThrottled(t, func() error { return errOf(get(t.Context(), client, key)) })
		}
		assert.Equal(t, 55, read("a/1", false))
		assert.Equal(t, 0, read("a/2", true))
		assert.Equal(t, 55, read("b/1", true))
		assert.Equal(t, 35, untilThrottled(t, func() error { return put(t, cfg, "a/1", nil) }))
	})
}

func TestAPIGatewaysTwoClientsShareTheManagementQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := wrap(t, agreeable, options{})
		v1, v2 := apigateway.NewFromConfig(cfg), apigatewayv2.NewFromConfig(cfg)
		create := func(endpoint ...gatewaytypes.EndpointType) int {
			in := &apigateway.CreateRestApiInput{Name: new("api"), EndpointConfiguration: &gatewaytypes.EndpointConfiguration{Types: endpoint}}
			return untilThrottled(t, func() error { return errOf(v1.CreateRestApi(t.Context(), in)) })
		}
		assert.Equal(t, []int{1, 1}, []int{create(), create(gatewaytypes.EndpointTypeRegional)})
		assert.Equal(t, 38, untilThrottled(t, func() error { return errOf(v2.GetApis(t.Context(), nil)) }))
		time.Sleep(3 * time.Second)
		assert.Equal(t, []int{0, 1}, []int{create(), create(gatewaytypes.EndpointTypeRegional)})
	})
}

func TestEachServiceRefusesInItsOwnShape(t *testing.T) {
	_, cfg := wrap(t, nil, options{Throttles: 1})
	ctx := t.Context()
	for _, c := range []struct {
		err    error
		status int
		code   string
	}{
		{errOf(ecs.NewFromConfig(cfg).ListTasks(ctx, nil)), 400, "ThrottlingException"},
		{errOf(kms.NewFromConfig(cfg).ListKeys(ctx, nil)), 400, "ThrottlingException"},
		{errOf(sts.NewFromConfig(cfg).GetCallerIdentity(ctx, nil)), 400, "Throttling"},
		{errOf(apigateway.NewFromConfig(cfg).GetRestApis(ctx, nil)), 429, "TooManyRequestsException"},
		{put(t, cfg, "key", content), 503, "SlowDown"},
		{errOf(s3.NewFromConfig(cfg).HeadBucket(ctx, &s3.HeadBucketInput{Bucket: new("data")})), 503, "ServiceUnavailable"},
	} {
		var response *smithyhttp.ResponseError
		require.ErrorAs(t, c.err, &response)
		assert.Equal(t, c.status, response.HTTPStatusCode(), c.err)
		assert.Equal(t, c.code, codeOf(t, c.err))
	}
}
