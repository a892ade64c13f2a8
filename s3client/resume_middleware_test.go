package s3client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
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
		synctest.Wait()
		assert.Zero(t, open.Load())
	})
}

// placeHolder gives its place back when it is closed, and closes one body at a time.
type placeHolder struct {
	io.ReadCloser
	places, closing chan struct{}
}

func (b placeHolder) Close() error {
	b.closing <- struct{}{}
	defer func() { <-b.places; <-b.closing }()
	return b.ReadCloser.Close()
}

func TestALimiterWithOneSparePlaceLetsEveryBreakResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := r.seed("k", 64*kib)
		r.script(breakAt(kib), breakAt(kib), breakAt(kib))
		places, closing := make(chan struct{}, 2), make(chan struct{}, 1)
		limiter := middleware.FinalizeMiddlewareFunc("limit", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
			middleware.FinalizeOutput, middleware.Metadata, error,
		) {
			places <- struct{}{}
			out, metadata, err := next.HandleFinalize(ctx, in)
			output := out.Result.(*s3.GetObjectOutput)
			output.Body = placeHolder{output.Body, places, closing}
			return out, metadata, err
		})
		out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new(bucket), Key: new("k")},
			s3.WithAPIOptions(func(s *middleware.Stack) error { return s.Finalize.Add(limiter, middleware.After) }))
		require.NoError(t, err)
		got := make([]byte, 32*kib)
		_, err = io.ReadFull(out.Body, got)
		require.NoError(t, errors.Join(err, out.Body.Close()))
		requireBytes(t, want[:len(got)], got)
		synctest.Wait()
		assert.Empty(t, places)
	})
}

type afterExecution func(*smithyhttp.InterceptorContext)

func (f afterExecution) AfterExecution(_ context.Context, in *smithyhttp.InterceptorContext) error {
	f(in)
	return nil
}

func TestAnInterceptorEditsTheOutputThatTheCallerGets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := append(r.seed("k", 64*kib), "more"...)
		r.script(breakAt(kib))
		out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new(bucket), Key: new("k")}, func(o *s3.Options) {
			o.Interceptors.AddAfterExecution(afterExecution(func(in *smithyhttp.InterceptorContext) {
				whole, err := io.ReadAll(in.Output.(*s3.GetObjectOutput).Body)
				assert.NoError(t, err)
				in.Output.(*s3.GetObjectOutput).Body = io.NopCloser(bytes.NewReader(append(whole, "more"...)))
			}))
		})
		require.NoError(t, err)
		got, err := io.ReadAll(out.Body)
		require.NoError(t, err)
		requireBytes(t, want, got)
	})
}

type cancelingBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancelingBody) Close() error {
	b.cancel()
	return b.ReadCloser.Close()
}

func TestAResumeOutlastsAContextThatItsBodyReleases(t *testing.T) {
	timeout := middleware.FinalizeMiddlewareFunc("timeout", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
		middleware.FinalizeOutput, middleware.Metadata, error,
	) {
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		out, metadata, err := next.HandleFinalize(ctx, in)
		output := out.Result.(*s3.GetObjectOutput)
		output.Body = cancelingBody{output.Body, cancel}
		return out, metadata, err
	})
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := r.seed("k", 4*mib)
		requests := r.script(stallAt(kib))
		out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new(bucket), Key: new("k")},
			s3.WithAPIOptions(func(s *middleware.Stack) error { return s.Finalize.Add(timeout, middleware.After) }))
		require.NoError(t, err)
		got, err := io.ReadAll(out.Body)
		require.NoError(t, errors.Join(err, out.Body.Close()))
		requireBytes(t, want, got)
		assert.Len(t, requests(), 2)
	})
}

func TestMiddlewareThatRunsTheStackAgainGetsBothBodies(t *testing.T) {
	for name, position := range map[string]middleware.RelativePosition{"above": middleware.Before, "below": middleware.After} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				first, second := r.seed("first", 64*kib), r.seed("second", 64*kib)
				requests := r.script(sim.S3Fault{Reply: sim.BodyFault{At: kib, Stall: time.Minute}}, breakAt(kib))
				var earlier io.ReadCloser
				again := middleware.InitializeMiddlewareFunc("again", func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
					middleware.InitializeOutput, middleware.Metadata, error,
				) {
					out, _, err := next.HandleInitialize(ctx, in)
					require.NoError(t, err)
					earlier = out.Result.(*s3.GetObjectOutput).Body
					return next.HandleInitialize(ctx, middleware.InitializeInput{Parameters: &s3.GetObjectInput{Bucket: new(bucket), Key: new("second")}})
				})
				out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new(bucket), Key: new("first")},
					s3.WithAPIOptions(func(s *middleware.Stack) error { return s.Initialize.Add(again, position) }))
				require.NoError(t, err)
				got, err := io.ReadAll(io.MultiReader(earlier, out.Body))
				require.NoError(t, errors.Join(err, earlier.Close(), out.Body.Close()))
				requireBytes(t, append(first, second...), got)
				assert.Len(t, requests(), 3, "only the latest body resumes")
			})
		})
	}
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
