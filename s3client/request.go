package s3client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/internal/fresh"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// request is one HTTP request of an attempt: the original, or a hedge.
type request struct {
	fresh   bool
	avoid   []netip.Addr
	started time.Time
	watch   fresh.Watch
	write   *detachedWrite // of a hedged write
}

// since returns when the request's own latency began, which leaves out the wait for a connection.
func (req *request) since() time.Time {
	if stage, at := req.watch.Stage(); stage == fresh.Connected {
		return at
	}
	return req.started
}

// exchange sends a request, and waits for its headers.
func (a *attempt) exchange(ctx context.Context, req *request, signed *smithyhttp.Request) (r reply) {
	if !req.fresh {
		ctx = req.watch.Trace(ctx)
	}
	if handler, ok := a.handlerFor(req); ok {
		r.out.RawResponse, r.metadata, r.err = handler.Handle(ctx, signed)
	} else {
		r.out, r.metadata, r.err = a.next.HandleDeserialize(ctx, middleware.DeserializeInput{Request: signed})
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

// handlerFor returns false if the request goes through the user's own client.
func (a *attempt) handlerFor(req *request) (smithyhttp.ClientHandler, bool) {
	var client smithyhttp.ClientDo
	switch c := a.call; {
	case !req.fresh:
		detour := c.connections.known(a.signed.URL).Detour()
		if client = detour; detour == nil {
			return smithyhttp.ClientHandler{}, false
		}
	case c.shared.settings.FreshHTTPClient != nil:
		client = c.shared.settings.FreshHTTPClient
	case c.connections.template() != nil:
		client = c.connections.host(a.signed.URL).Client(&req.watch, req.avoid)
	}
	sdk, ours := sdkshim.HandlerBehind(a.next, *a.call.connections.httpClient)
	if client == nil || !ours {
		a.call.client.Note(notFreshNote)
		return sdk, false
	}
	return smithyhttp.NewClientHandlerWithOptions(client, func(h *smithyhttp.ClientHandler) { h.Meter = sdk.Meter }), true
}

// reply is what a request came back with.
type reply struct {
	out      middleware.DeserializeOutput
	metadata middleware.Metadata
	err      error
	response *http.Response // nil if err is set
	whole    []byte         // the body, if it has been read whole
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
		return status < http.StatusBadRequest && !bytes.Contains(r.whole[:min(len(r.whole), rootWithin)], []byte("<Error>"))
	}
}

func (r *reply) close() {
	if r.response != nil {
		_ = r.response.Body.Close()
	}
}

// failure returns a reply that looks as the SDK's does when no response came.
func failure(err error) (r reply) {
	r.out.RawResponse = &smithyhttp.Response{Response: &http.Response{Header: http.Header{}, Body: http.NoBody}}
	r.err = err
	return r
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

// answerWatch cancels a request whose answer does not come, so that it is
// retried even when no hedge may be sent, as under SlowDown.
type answerWatch struct {
	watch   *fresh.Watch
	timeout time.Duration
	cancel  context.CancelCauseFunc

	mu      sync.Mutex
	timer   *time.Timer
	waiting bool
	body    io.ReadCloser // of a reply that is being read whole
}

// send sends a request. Unless the reply streams, it reads that whole, as the SDK
// would anyway: then one that stalls can lose the race, and one that breaks is retried.
func (a *attempt) send(parent context.Context, req *request, signed *smithyhttp.Request) reply {
	kind := a.call.op.kind
	ctx, cancel := context.WithCancelCause(parent) // the race ends the parent
	w := &answerWatch{watch: &req.watch, timeout: a.call.shared.settings.StallTimeout, cancel: cancel}
	if kind.reads() {
		w.start(nil)
	}
	r := a.exchange(ctx, req, signed)

	// The reply of a copy or a completion trickles in for as long as the work lasts.
	if r.err == nil && r.response.Body != http.NoBody && kind != write && (kind != getObject || r.response.StatusCode >= http.StatusMultipleChoices) {
		w.start(r.response.Body)
		whole, err := io.ReadAll(w)
		r.close()
		r.response.Body, r.whole = io.NopCloser(bytes.NewReader(whole)), whole
		if err != nil && parent.Err() != nil {
			r = failure(&smithy.CanceledError{Err: parent.Err()})
		} else if err != nil {
			r = failure(&smithyhttp.RequestSendError{Err: err})
		}
	}
	if w.stop(); errors.Is(context.Cause(ctx), ErrStalled) {
		r.close()
		return failure(&smithyhttp.RequestSendError{Err: ErrStalled})
	}
	return r
}

func (w *answerWatch) start(body io.ReadCloser) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting, w.body = true, body; w.timer == nil {
		w.timer = time.AfterFunc(w.timeout, w.check)
	}
	w.timer.Reset(w.timeout)
}

func (w *answerWatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting = false; w.timer != nil {
		w.timer.Stop()
	}
}

func (w *answerWatch) Read(p []byte) (int, error) {
	w.timer.Reset(w.timeout)
	return w.body.Read(p)
}

// check leaves out the wait for a pooled connection.
func (w *answerWatch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	stage, reached := w.watch.Stage()
	switch left := w.timeout - time.Since(reached); {
	case !w.waiting:
	case w.body != nil:
		w.cancel(ErrStalled)
		_ = w.body.Close() // a body may ignore its context
	case stage == fresh.Queued:
		w.timer.Reset(w.timeout)
	case stage != fresh.Unseen && left > 0:
		w.timer.Reset(left)
	default:
		w.cancel(ErrStalled)
	}
}
