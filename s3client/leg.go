package s3client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/internal/fresh"
)

// leg is one HTTP request of an attempt: the original, or a hedge.
type leg struct {
	fresh   bool
	avoid   []netip.Addr
	started time.Time
	watch   fresh.Watch
	twin    *twin // of a hedged write
}

// since returns when the leg's own latency began, which leaves out the wait for a connection.
func (l *leg) since() time.Time {
	if stage, at := l.watch.Stage(); stage == fresh.Connected {
		return at
	}
	return l.started
}

// reply is what a leg came back with.
type reply struct {
	out      middleware.DeserializeOutput
	metadata middleware.Metadata
	err      error
	response *http.Response // nil if err is set
	small    []byte         // the body, if it has been read whole
}

// good tells whether the reply settles the attempt. Of the refusals, only those
// that speak of the object do; the rest may be one server's fault.
func (r *reply) good() bool {
	if r.err != nil {
		return false
	}
	switch status := r.response.StatusCode; status {
	case http.StatusNotFound, http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable:
		return true
	default:
		const rootWithin = 256 // bytes; S3 can send an error inside a 200
		return status < http.StatusBadRequest && !bytes.Contains(r.small[:min(len(r.small), rootWithin)], []byte("<Error>"))
	}
}

func (r *reply) close() {
	if r.response != nil {
		_ = r.response.Body.Close()
	}
}

// send sends a leg, and reads its reply unless that is an object's bytes.
func (a *attempt) send(ctx context.Context, l *leg, req *smithyhttp.Request) (r reply) {
	if a.op.kind.reads() {
		r = a.exchangeInTime(ctx, l, req)
	} else {
		r = a.exchange(ctx, l, req)
	}
	if r.err != nil {
		return r
	}
	// The reply of a copy or a completion trickles in for as long as the work lasts.
	streams := a.op.kind == write || a.op.kind == download && r.response.StatusCode < http.StatusMultipleChoices
	if !streams && r.response.Body != http.NoBody {
		r.readWhole(ctx, a.settings.StallTimeout)
	}
	return r
}

// exchange sends a leg, and waits for its headers.
func (a *attempt) exchange(ctx context.Context, l *leg, req *smithyhttp.Request) (r reply) {
	if !l.fresh {
		ctx = l.watch.Trace(ctx)
	}
	if handler, ok := a.handlerFor(l); ok {
		r.out.RawResponse, r.metadata, r.err = handler.Handle(ctx, req)
	} else {
		r.out, r.metadata, r.err = a.next.HandleDeserialize(ctx, middleware.DeserializeInput{Request: req})
	}
	if r.err != nil {
		return r
	}
	response, ok := r.out.RawResponse.(*smithyhttp.Response)
	if !ok || response.Response == nil {
		r.err = fmt.Errorf("evenkeel: unknown response type %T", r.out.RawResponse)
		return r
	}
	if response.Body == nil {
		response.Body = http.NoBody
	}
	r.response = response.Response
	return r
}

// handlerFor returns false if the leg goes through the user's own client.
func (a *attempt) handlerFor(l *leg) (smithyhttp.ClientHandler, bool) {
	var client smithyhttp.ClientDo
	if !l.fresh {
		host := a.network.known(a.req.URL)
		if host == nil {
			return smithyhttp.ClientHandler{}, false
		}
		detour := host.Detour()
		if detour == nil {
			return smithyhttp.ClientHandler{}, false
		}
		client = detour
	} else if a.settings.FreshHTTPClient != nil {
		client = a.settings.FreshHTTPClient
	} else if host := a.network.host(a.req.URL); host != nil {
		client = host.Client(&l.watch, l.avoid)
	}

	sdk, ours := a.network.sdkHandler(a.next)
	if client == nil || !ours {
		a.service.Note(notFreshNote)
		return sdk, false
	}
	return smithyhttp.NewClientHandlerWithOptions(client, func(h *smithyhttp.ClientHandler) { h.Meter = sdk.Meter }), true
}

// readWhole reads a reply that the SDK would read whole anyway, so that one
// that stalls can lose the race, and one that breaks is retried.
func (r *reply) readWhole(ctx context.Context, timeout time.Duration) {
	body := r.response.Body
	var stalled atomic.Bool
	timer := time.AfterFunc(timeout, func() {
		stalled.Store(true)
		_ = body.Close()
	})
	data, err := io.ReadAll(&watchedReader{body, timer, timeout})
	timer.Stop()
	_ = body.Close()
	r.response.Body, r.small = io.NopCloser(bytes.NewReader(data)), data

	switch {
	case err == nil:
		return
	case ctx.Err() != nil:
		r.fail(&smithy.CanceledError{Err: ctx.Err()})
	case stalled.Load():
		r.fail(&smithyhttp.RequestSendError{Err: ErrStalled})
	default:
		r.fail(&smithyhttp.RequestSendError{Err: err})
	}
}

// watchedReader puts its timer off whenever bytes arrive.
type watchedReader struct {
	io.Reader
	timer   *time.Timer
	timeout time.Duration
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if n > 0 {
		w.timer.Reset(w.timeout)
	}
	return n, err
}

// fail makes the reply look as the SDK's does when no response came.
func (r *reply) fail(err error) {
	r.out.RawResponse = &smithyhttp.Response{Response: &http.Response{Header: http.Header{}, Body: http.NoBody}}
	r.err, r.response, r.small = err, nil, nil
}

// releasingBody keeps a winner's context alive until its body has been used.
type releasingBody struct {
	io.ReadCloser
	release context.CancelFunc
}

func (b *releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.release()
	}
	return n, err
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
