package s3client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/throughput"
)

// A smaller body goes into the socket's buffer at once, and cannot be seen to stall.
const smallestWatchedUpload = 32 << 10

// uploadCutError ends an attempt so that the SDK rewinds the body and sends it again.
type uploadCutError struct{ cause throughput.Cause }

func (e *uploadCutError) Error() string {
	return "evenkeel: the upload " + string(e.cause) + " before its last byte"
}
func (*uploadCutError) Unwrap() error { return ErrStalled }

// uploadWatch cuts one attempt's upload if it stalls or crawls.
type uploadWatch struct {
	call       *call
	class      *class
	gate       gate
	cancel     context.CancelFunc
	lastChance bool

	mu       sync.Mutex
	timer    *time.Timer
	transfer *throughput.Transfer
	moved    int64
	blocked  time.Duration
	ended    bool
	why      throughput.Cause
}

// sendUpload sends a PutObject or UploadPart that is not hedged.
func (a *attempt) sendUpload(ctx context.Context, req *request) reply {
	size := a.bodySize()
	if !a.call.rewindable || size < smallestWatchedUpload {
		return a.send(ctx, req, a.signed)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // send reads an upload's reply whole
	w := &uploadWatch{call: a.call, class: a.class, cancel: cancel, lastChance: a.call.step.LastChance(a.signed)}
	w.gate.reader, w.gate.left = a.signed.GetStream(), size
	signed, err := a.signed.SetStream(&w.gate)
	if err != nil {
		return failure(err)
	}

	w.mu.Lock()
	documented := a.call.shared.settings.Hedging == hedging.Documented
	w.transfer = a.class.peers.Start(time.Now(), size, throughput.Kind{Upload: true, Documented: documented})
	if a.call.history.cutForCrawling {
		w.transfer.Retried()
	}
	w.timer = time.AfterFunc(w.transfer.Window()/2, w.check)
	w.mu.Unlock()

	r := a.send(ctx, req, signed)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	w.timer.Stop()
	switch {
	case w.why != "" && r.err != nil && a.ctx.Err() == nil:
		a.call.shared.counts.uploadsCut.Add(1)
		a.call.client.Metrics().Resumed(ctx, string(w.why))
		a.call.history.cuts, a.call.history.cutForCrawling = a.call.history.cuts+1, w.why == throughput.Crawled
		r = failure(&smithyhttp.RequestSendError{Err: &uploadCutError{w.why}})
	case r.good():
		w.transfer.Advance(time.Now(), size-w.moved, 0)
		w.transfer.Finish(time.Now())
	}
	return r
}

func (w *uploadWatch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	moved, blocked, quiet, sent := w.gate.progress()
	if w.ended || sent {
		return
	}
	crawling := w.transfer.Advance(time.Now(), moved-w.moved, blocked-w.blocked)
	w.moved, w.blocked = moved, blocked

	why := throughput.Stalled
	if quiet < w.quietLimit() {
		why = throughput.Crawled
		if !crawling || !w.call.hedging || w.lastChance || w.call.Throttling() || !w.class.budget.Take() {
			w.timer.Reset(min(w.transfer.Window()/2, time.Second))
			return
		}
	}
	if w.gate.tryCut() {
		w.why = why
		w.cancel()
	}
}

// quietLimit grows with each cut, since a cut loses what has been sent, and the
// last attempt gets all the time there is.
func (w *uploadWatch) quietLimit() time.Duration {
	if w.lastChance {
		return w.call.shared.settings.StallTimeout
	}
	return min(max(throughput.SurelyStalled<<(2*min(w.call.history.cuts, 4)), 2*w.transfer.Window()), w.call.shared.settings.StallTimeout)
}

// trailerBytes covers the framing after the payload of an aws-chunked body.
const trailerBytes = 256

// gate hands a body to the transport, and can stop it for as long as that is
// sure to keep the server from committing it.
type gate struct {
	mu     sync.Mutex
	reader io.Reader
	left   int64
	cut    bool

	// For a watched upload.
	started, inCaller bool
	returned          time.Time // from the latest read
	moved             int64
	blocked           time.Duration
}

var errCut = errors.New("evenkeel: the upload was cut")

func (g *gate) Read(p []byte) (int, error) {
	g.mu.Lock()
	reader := g.reader
	if g.cut {
		g.mu.Unlock()
		return 0, errCut
	}
	if g.started {
		g.blocked += time.Since(g.returned)
	}
	g.started, g.inCaller = true, true
	g.mu.Unlock()

	n, err := reader.Read(p)

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cut {
		return 0, errCut
	}
	g.left -= int64(n)
	g.moved += int64(n)
	g.inCaller, g.returned = false, time.Now()
	if err == io.EOF {
		g.reader = http.NoBody // a losing hedged write does not keep its copy of the body
	}
	return n, err
}

// tryCut returns false if the whole payload may have been sent.
func (g *gate) tryCut() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cut = g.cut || !g.sentLocked()
	return g.cut
}

func (g *gate) sentLocked() bool { return g.left == 0 || g.moved > 0 && g.left <= trailerBytes }

// progress returns the bytes handed over, the time spent waiting for the network
// in all, and how long the present wait has lasted.
func (g *gate) progress() (moved int64, blocked, quiet time.Duration, sent bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.started && !g.inCaller {
		quiet = time.Since(g.returned)
	}
	return g.moved, g.blocked + quiet, quiet, g.sentLocked()
}
