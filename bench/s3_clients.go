package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/cristalhq/hedgedhttp"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"

	"github.com/evenkeel-go/evenkeel"
)

const (
	// peerTries is the original and two hedges, as in AWS's guidance.
	peerTries = 3
	// zOfP99 is the standard normal's 99th percentile.
	zOfP99 = 2.326

	failsafeQuantile = 0.95
	// failsafe's quantile remembers this many calls, and is used after that many.
	failsafeMemory, failsafeThreshold = 1000, 20
)

var hedgingContestants = []contestant{plainSDK, hedgedHTTP, failsafeGo, keel}

// s3Client is a contestant's way to move numbered objects.
type s3Client struct {
	sdk     *s3.Client
	objects objects
	// hedger, if set, wraps whole operations, the reading of a body included.
	hedger failsafe.Executor[struct{}]
}

// clientSettings are what a scenario tells the contestants.
type clientSettings struct {
	hedgeWrites bool
	// healthyP99 is hedgedhttp's delay. Zero means that of the usual server.
	healthyP99 time.Duration
}

func newS3Client(c contestant, cfg aws.Config, o objects, s clientSettings) (client *s3Client, err error) {
	client = &s3Client{objects: o}
	switch c {
	case adaptiveMode:
		cfg.Retryer = patientAdaptiveRetryer
	case hedgedHTTP:
		if cfg.HTTPClient == nil {
			cfg.HTTPClient = awshttp.NewBuildableClient()
		}
		cfg.HTTPClient, err = hedgedhttp.New(hedgedhttp.Config{
			Transport: roundTripFunc(cfg.HTTPClient.Do), Upto: peerTries, Delay: cmp.Or(s.healthyP99, healthyLatency(zOfP99)),
		})
	case failsafeGo:
		client.hedger = failsafe.With(
			hedgepolicy.NewBuilderWithDelayQuantile[struct{}](failsafeQuantile, failsafeMemory, failsafeThreshold).
				WithMaxHedges(peerTries - 1).
				// A leg that fails leaves the race to the others. Wrong bytes must not be hidden so.
				CancelIf(func(_ struct{}, err error) bool { return err == nil || errors.Is(err, errWrongBytes) }).
				Build())
	case keel:
		_, err = evenkeel.Install(&cfg, func(o *evenkeel.Options) { o.S3.HedgeWrites = s.hedgeWrites })
	case quickKeel:
		_, err = evenkeel.Install(&cfg, func(o *evenkeel.Options) { o.S3.MinHedgeDelay = time.Millisecond })
	}
	if err != nil {
		return nil, err
	}
	client.sdk = s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = true })
	return client, nil
}

func (c *s3Client) get(ctx context.Context, n int) error { return c.do(ctx, n, c.getOnce) }
func (c *s3Client) put(ctx context.Context, n int) error { return c.do(ctx, n, c.putOnce) }

func (c *s3Client) do(ctx context.Context, n int, operation callFunc) error {
	if c.hedger == nil {
		return operation(ctx, n)
	}
	return c.hedger.WithContext(ctx).RunWithExecution(func(leg failsafe.Execution[struct{}]) error {
		return operation(leg.Context(), n)
	})
}

func (c *s3Client) open(ctx context.Context, key string) (io.ReadCloser, error) {
	out, err := c.sdk.GetObject(ctx, &s3.GetObjectInput{Bucket: new(bucketName), Key: &key})
	if err != nil {
		return nil, err
	}
	return out.Body, nil
}

func (c *s3Client) getOnce(ctx context.Context, n int) error {
	return c.read(ctx, objectKey(n), c.objects.content(n))
}

func (c *s3Client) read(ctx context.Context, key string, want []byte) error {
	body, err := c.open(ctx, key)
	if err != nil {
		return err
	}
	defer body.Close()
	return checkBody(body, want)
}

func (c *s3Client) putOnce(ctx context.Context, n int) error {
	_, err := c.sdk.PutObject(ctx, &s3.PutObjectInput{
		Bucket: new(bucketName), Key: new(objectKey(n)), Body: bytes.NewReader(c.objects.content(n)),
	})
	return err
}
