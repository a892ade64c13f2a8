package s3client_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// stalledGet reads an object whose first body stalls for an hour, through middleware that wraps each body.
func stalledGet(t *testing.T, wrap func(io.ReadCloser) (io.ReadCloser, error)) (want, got []byte) {
	r := newRig(t)
	want = r.seed("k", 64*kib)
	requests := r.script(sim.S3Fault{Reply: sim.BodyFault{At: kib, Stall: time.Hour}})
	wrapper := middleware.DeserializeMiddlewareFunc("wrap", func(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
		middleware.DeserializeOutput, middleware.Metadata, error,
	) {
		out, metadata, err := next.HandleDeserialize(ctx, in)
		if output, ok := out.Result.(*s3.GetObjectOutput); ok && err == nil {
			output.Body, err = wrap(output.Body)
		}
		return out, metadata, err
	})
	out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new(bucket), Key: new("k")},
		s3.WithAPIOptions(func(s *middleware.Stack) error { return s.Deserialize.Add(wrapper, middleware.Before) }))
	require.NoError(t, err)
	got, err = io.ReadAll(out.Body)
	require.NoError(t, err)
	require.NoError(t, out.Body.Close())
	assert.Len(t, requests(), 2)
	return want, got
}

type countedBody struct {
	io.ReadCloser
	open *atomic.Int64
}

func (b countedBody) Close() error {
	b.open.Add(-1)
	return b.ReadCloser.Close()
}

func TestResumeClosesWhatMiddlewareWrapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int64
		want, got := stalledGet(t, func(body io.ReadCloser) (io.ReadCloser, error) {
			open.Add(1)
			return countedBody{body, &open}, nil
		})
		requireBytes(t, want, got)
		assert.Zero(t, open.Load())
	})
}

// gzip.NewReader reads a header in this way.
func TestResumePassesMiddlewareThatReadsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const header = 10
		want, got := stalledGet(t, func(body io.ReadCloser) (io.ReadCloser, error) {
			_, err := io.ReadFull(body, make([]byte, header))
			return body, err
		})
		requireBytes(t, want[header:], got)
	})
}
