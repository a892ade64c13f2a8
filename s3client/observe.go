package s3client

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/s3client/internal/throughput"
)

// noticeableSilence is how long a Read of an observed download must wait to count as a stall.
const noticeableSilence = time.Second

// observer takes the place of a call's own steps while Evenkeel only watches.
type observer call

func (*observer) ID() string { return engine.PolicyID }

func (o *observer) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
	middleware.DeserializeOutput, middleware.Metadata, error,
) {
	o.limits.Traffic.Begin()
	out, metadata, err := next.HandleDeserialize(ctx, in)
	o.limits.Traffic.End(err == nil || isServed(engine.StatusOf(err)))
	if output, isGet := out.Result.(*s3.GetObjectOutput); isGet && err == nil && output.Body != nil {
		output.Body = &observedBody{ReadCloser: output.Body, ctx: ctx, step: &o.step}
	}
	return out, metadata, err
}

// observedBody reports a download that stalls or breaks, and does nothing about it.
type observedBody struct {
	io.ReadCloser
	ctx   context.Context
	step  *engine.Step
	ended atomic.Bool // Close may come during a Read
}

func (b *observedBody) Read(p []byte) (int, error) {
	start := time.Now()
	n, err := b.ReadCloser.Read(p)
	switch {
	case b.ended.Load():
	case err != nil && !errors.Is(b.ctx.Err(), context.Canceled) && !errors.Is(err, io.EOF):
		b.step.BodyStopped(start, string(throughput.Broke), true)
	case time.Since(start) >= noticeableSilence:
		b.step.BodyStopped(start, string(throughput.Stalled), false)
	}
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

func (b *observedBody) Close() error {
	b.ended.Store(true)
	return b.ReadCloser.Close()
}
