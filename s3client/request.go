package s3client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"testing/iotest"
	"time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/s3client/internal/fresh"
)

// request is one HTTP request of an attempt.
type request struct {
	route   fresh.Route
	started time.Time
	isHedge bool
	write   *detachedWrite // of a hedged write
}

// since returns when the request's own latency began, which leaves out the wait for a connection.
func (req *request) since() time.Time {
	if stage, at := req.route.Stage(); stage == fresh.Connected {
		return at
	}
	return req.started
}

// send sends a request. Unless the reply streams, it reads that whole, as the SDK
// would anyway: then one that stalls can lose the race, and a read that breaks is retried.
func (a *attempt) send(ctx context.Context, req *request, signed *smithyhttp.Request) reply {
	r := a.exchange(req.route.Attach(ctx), req, signed)
	if r.err != nil || r.response.Body == http.NoBody || a.call.op.kind.streams(r.response.StatusCode) {
		return r
	}
	body := r.response.Body
	stop := context.AfterFunc(ctx, func() { _ = body.Close() }) // a body may ignore its context
	whole, err := io.ReadAll(heardReader{body, &a.heardAfter, a.original.started})
	if stop() {
		_ = body.Close()
	}
	var replay io.Reader = bytes.NewReader(whole)
	switch {
	case err != nil && ctx.Err() != nil:
		return failure(&smithy.CanceledError{Err: ctx.Err()})
	case err != nil && (a.call.op.kind.reads() || req.write != nil):
		return failure(&smithyhttp.RequestSendError{Err: err})
	case err != nil: // whether a write is sent again is for the SDK to say
		replay, r.broken = io.MultiReader(replay, iotest.ErrReader(err)), true
	}
	r.response.Body, r.whole = io.NopCloser(replay), whole
	return r
}

// exchange sends a request, and waits for its headers.
func (a *attempt) exchange(ctx context.Context, req *request, signed *smithyhttp.Request) (r reply) {
	if client := a.call.httpClientFor(req); client != nil {
		r.out.RawResponse, r.metadata, r.err = smithyhttp.NewClientHandlerWithOptions(client, func(h *smithyhttp.ClientHandler) {
			if provider := a.call.options.MeterProvider; provider != nil {
				h.Meter = provider.Meter("github.com/aws/aws-sdk-go-v2/service/s3")
			}
		}).Handle(ctx, signed)
	} else {
		r.out, r.metadata, r.err = a.next.HandleDeserialize(ctx, middleware.DeserializeInput{Request: signed})
		if stage, _ := req.route.Stage(); ctx.Err() == nil || stage != fresh.Unseen {
			a.call.checkFreshness(req)
		}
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

// reply is what a request came back with.
type reply struct {
	out      middleware.DeserializeOutput
	metadata middleware.Metadata
	err      error
	response *http.Response // nil if err is set
	whole    []byte         // the body, if it has been read whole
	broken   bool           // or as far as it came
}

// good tells whether the reply settles the attempt. Of the refusals, only those
// that speak of the object do; the rest may be one server's fault.
func (r *reply) good() bool {
	switch status := r.status(); status {
	case 0:
		return false
	case http.StatusNotFound, http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable:
		return true
	default:
		const rootWithin = 256 // bytes; S3 can send an error inside a 200
		return status < http.StatusBadRequest && !r.broken && !bytes.Contains(r.whole[:min(len(r.whole), rootWithin)], []byte("<Error>"))
	}
}

// status returns zero if no response came.
func (r *reply) status() int {
	if r.err != nil {
		return 0
	}
	return r.response.StatusCode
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
