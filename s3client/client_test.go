package s3client_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func TestNewReturnsAStockClientWithAReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newQuickRig(t, func(req sim.S3Request) (fault sim.S3Fault) {
			if req.Seq == 1 {
				return hang
			}
			return fault
		})
		cfg := sim.HandlerConfig(r.faults)
		client, err := s3client.New(cfg)
		require.NoError(t, err)
		_, err = client.HeadBucket(t.Context(), &s3.HeadBucketInput{Bucket: aws.String(bucket)})
		require.NoError(t, err)
		assert.EqualValues(t, 1, s3client.Report(client).S3.HedgesWon)
		assert.Nil(t, s3client.Report(s3.NewFromConfig(cfg)).S3)
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, edit := range map[string]func(*s3client.Options){
		"Hedging":        func(o *s3client.Options) { o.Hedging = 9 },
		"TwinWatch":      func(o *s3client.Options) { o.TwinWatch = -1 },
		"MaxReplayBytes": func(o *s3client.Options) { o.MaxReplayBytes = -1 },
		`KMSRates["a"]`:  func(o *s3client.Options) { o.KMSRates["a"] = math.NaN() },
		`KMSGroups["a"]`: func(o *s3client.Options) { o.KMSGroups["a"], o.KMSRates["a"] = "all", 5 },
		`KMSRates["b"]`:  func(o *s3client.Options) { o.KMSRates["b"] = 0 },
	} {
		_, err := s3client.New(aws.Config{}, edit)
		assert.ErrorContains(t, err, want)
	}
}

func TestLoggingResponseBodiesStillWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := r.seed("k", 100*kib)
		cfg := r.server.Config()
		cfg.ClientLogMode = aws.LogRequestWithBody | aws.LogResponseWithBody
		r.connect(t, cfg)
		r.script(hang)
		got, err := r.get(t.Context(), "k")
		require.NoError(t, err)
		requireBytes(t, want, got)
	})
}

// endless answers every request with an object of zeros, and allocates nothing for them.
func endless(size int64) aws.Config {
	cfg := sim.HandlerConfig(nil)
	cfg.HTTPClient = smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
		header := http.Header{"Etag": {`"v"`}}
		return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: size, Body: io.NopCloser(io.LimitReader(zeros{}, size))}, nil
	})
	return cfg
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func BenchmarkHealthyRead(b *testing.B) {
	client, err := s3client.New(endless(math.MaxInt64 / 2))
	require.NoError(b, err)
	out, err := client.GetObject(b.Context(), &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String("k")})
	require.NoError(b, err)
	buffer := make([]byte, 32*kib)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := out.Body.Read(buffer); err != nil {
			b.Fatal(err)
		}
	}
	require.NoError(b, out.Body.Close())
}

func BenchmarkHealthyGet(b *testing.B) {
	paced, err := s3client.New(endless(kib))
	require.NoError(b, err)
	for name, client := range map[string]*s3.Client{"sdk": s3.NewFromConfig(endless(kib)), "evenkeel": paced} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				out, err := client.GetObject(context.Background(), &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String("k")})
				require.NoError(b, err)
				_, err = io.Copy(io.Discard, out.Body)
				require.NoError(b, err)
				_ = out.Body.Close()
			}
		})
	}
}

func ExampleNew() {
	// In a real job, cfg comes from config.LoadDefaultConfig.
	cfg := endless(5)

	client, err := s3client.New(cfg)
	if err != nil {
		panic(err)
	}
	out, err := client.GetObject(context.Background(), &s3.GetObjectInput{Bucket: aws.String("data"), Key: aws.String("report.csv")})
	if err != nil {
		panic(err)
	}
	defer func() { _ = out.Body.Close() }()

	var object bytes.Buffer
	n, err := object.ReadFrom(out.Body) // continues by itself if the body stalls or breaks
	fmt.Println(n, err, s3client.Report(client).S3.Calls)
	// Output: 5 <nil> 1
}

func TestRareOperationsKeepTheUsersAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.setPlan(always(sim.S3Fault{Error: sim.InternalError}))
		for limit, attempts := range map[int]int{0: 3, 6: 6} {
			before := r.faults.Requests()
			_, err := r.GetBucketPolicy(t.Context(), &s3.GetBucketPolicyInput{Bucket: aws.String(bucket)},
				func(o *s3.Options) { o.RetryMaxAttempts = limit })
			assertCode(t, err, "InternalError")
			assert.Equal(t, attempts, r.faults.Requests()-before)
		}
	})
}
