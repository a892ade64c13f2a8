package ecosystem

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/sync/errgroup"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func TestHedgesLeaveADeadPoolUnderOtelHTTP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pooled = 8
		store, start := sim.NewS3Store(), time.Now()
		store.Put("data", "k", []byte("value"))
		var log sim.S3Log
		server := sim.ServeInMemory(sim.NewS3Faults(store, log.Wrap(func(req sim.S3Request) sim.S3Fault {
			if time.Since(start) > time.Second && req.Conn.Request > 1 {
				return sim.S3Fault{Delay: sim.Forever}
			}
			return sim.S3Fault{Delay: 20 * time.Millisecond}
		})), sim.ServerOptions{Addresses: 4, FixedOrder: true})
		defer server.Close()

		spans := tracetest.NewSpanRecorder()
		cfg := server.Config()
		cfg.HTTPClient = &http.Client{Transport: otelhttp.NewTransport(s3client.NewTransport(server.HTTPClient().GetTransport()),
			otelhttp.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))),
			otelhttp.WithPropagators(propagation.TraceContext{}))}
		keel, err := evenkeel.Install(&cfg)
		require.NoError(t, err)
		client := s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = true })
		head := func() error {
			_, err := client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: aws.String("data"), Key: aws.String("k")})
			return err
		}
		var group errgroup.Group
		for range pooled {
			group.Go(head)
		}
		require.NoError(t, group.Wait())

		time.Sleep(2 * time.Second)
		require.NoError(t, head())
		synctest.Wait()
		require.Len(t, log.Requests(), pooled+2)
		original, hedge := log.Requests()[pooled], log.Requests()[pooled+1]
		assert.Equal(t, 1, hedge.Conn.Request, "a new connection")
		assert.NotEqual(t, original.Conn.Addr, hedge.Conn.Addr)
		assert.NotEmpty(t, hedge.Header.Get("Traceparent"))
		assert.Len(t, spans.Started(), pooled+2)
		assert.Empty(t, keel.Report().Notes)
	})
}
