package sdkshim_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// lastHandler returns what follows the last step of Deserialize in a real call.
func lastHandler(t *testing.T, cfg aws.Config, optFns ...func(*s3.Options)) (last middleware.DeserializeHandler) {
	errSeen := errors.New("seen")
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("last", func(
			_ context.Context, _ middleware.DeserializeInput, next middleware.DeserializeHandler,
		) (middleware.DeserializeOutput, middleware.Metadata, error) {
			last = next
			return middleware.DeserializeOutput{}, middleware.Metadata{}, errSeen
		}), middleware.After)
	})
	_, err := s3.NewFromConfig(cfg).ListBuckets(t.Context(), nil, optFns...)
	require.ErrorIs(t, err, errSeen)
	return last
}

func TestTheSDKsHandlerShowsItsHTTPClient(t *testing.T) {
	cfg := sim.HandlerConfig(nil)
	handler, usesClient := sdkshim.HandlerBehind(lastHandler(t, cfg), cfg.HTTPClient)
	assert.True(t, usesClient)
	assert.NotNil(t, handler.Meter)

	other := func(o *s3.Options) { o.HTTPClient = sim.HandlerConfig(nil).HTTPClient }
	_, usesClient = sdkshim.HandlerBehind(lastHandler(t, cfg, other), cfg.HTTPClient)
	assert.False(t, usesClient)

	_, usesClient = sdkshim.HandlerBehind(middleware.DeserializeHandlerFunc(nil), cfg.HTTPClient)
	assert.False(t, usesClient, "an unknown handler falls back to the plain SDK")
}

func TestTheSDKsDialersAreToldFromOthers(t *testing.T) {
	client, resolver := awshttp.NewBuildableClient(), new(net.Resolver)
	assert.Same(t, net.DefaultResolver, sdkshim.ResolverOf(client.GetTransport(), nil)())

	client = client.WithDialerOptions(func(d *net.Dialer) { d.Resolver = resolver })
	assert.Same(t, resolver, sdkshim.ResolverOf(client.GetTransport(), resolver)())

	custom := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }}
	assert.Nil(t, sdkshim.ResolverOf(custom, resolver))
}

func TestInputsNameTheirBucketAndKey(t *testing.T) {
	b, k := aws.String("b"), aws.String("k")
	for input, want := range map[any][2]string{
		&s3.GetObjectInput{Bucket: b, Key: k}:        {"b", "k"},
		&s3.ListObjectsV2Input{Bucket: b, Prefix: k}: {"b", "k"},
		&s3.ListObjectsV2Input{Bucket: b}:            {"b", ""},
		&s3.ListBucketsInput{}:                       {},
	} {
		bucket, key := sdkshim.BucketAndKey(input)
		assert.Equal(t, want, [2]string{bucket, key})
	}
}
