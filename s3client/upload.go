package s3client

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/s3client/internal/throughput"
)

const (
	// A cut loses what has been sent. Waiting this many times as long first keeps
	// a needless one from adding more than a fifth to the upload's time.
	silencePerProgress = 4

	// trailerBytes covers the framing after the payload of an aws-chunked body.
	trailerBytes = 256
)

// upload follows the caller's body through one attempt.
type upload struct {
	request  *smithyhttp.Request // reads through the gate
	gate     gate
	transfer *throughput.Transfer
	link     *throughput.Link
	measured progress // as far as the transfer has been told
}

func (a *attempt) watchUpload() (err error) {
	c, stream, size := a.call, a.signed.GetStream(), a.bodySize()
	_, isPipe := stream.(*io.PipeReader)
	if size == 0 && !isPipe || !c.op.kind.uploads() && c.rewindable {
		return nil
	}
	if isPipe { // the SDK sends a pipe in chunks, whatever its length
		size = -1
	}
	u := &upload{link: &a.class.link, gate: gate{reader: stream, left: size}}
	if u.request, err = u.gate.requestLike(a.signed, isPipe); err != nil {
		return err
	}
	kind := throughput.Kind{Link: u.link, Documented: c.shared.settings.Hedging == hedging.Documented}
	u.transfer = a.class.peers.Start(time.Now(), max(size, 0), kind)
	if c.history.cutForCrawling {
		u.transfer.Retried()
	}
	a.upload = u
	return nil
}

func (u *upload) checkAfter(silence time.Duration) time.Duration {
	return min(max(u.transfer.Window()/2, silence/16), time.Second)
}

func (u *upload) measure(now time.Time) (p progress, crawling bool) {
	p = u.gate.progress(now)
	if p.longest > u.measured.longest {
		u.link.Outlasted(now, p.longest)
	}
	if !p.sent {
		crawling = u.transfer.Advance(now, p.moved-u.measured.moved, p.blocked-u.measured.blocked)
		u.measured = p
	}
	u.measured.longest = p.longest
	return p, crawling
}

func (u *upload) finish(now time.Time) {
	p := u.gate.progress(now)
	u.transfer.Advance(now, p.moved-u.measured.moved, 0)
	u.transfer.Finish(now)
	u.link.Outlasted(now, max(p.longest, p.quiet))
}

// cutUpload returns nil unless an upload that has not sent its last byte had better start again.
func (a *attempt) cutUpload(now time.Time, silence time.Duration, p progress, crawling bool) *cutError {
	c, h, u := a.call, &a.call.history, a.upload
	limit := c.shared.settings.StallTimeout
	if p.started { // otherwise it is still connecting
		limit = min(limit, max(throughput.SurelyStalled<<(2*h.cuts), 2*u.transfer.Window(), silencePerProgress*(p.blocked-p.quiet)))
	}
	cause := throughput.Stalled
	switch {
	case u.link.ShouldCut(now, throughput.Silence{For: silence, Limit: limit, SharedLimit: c.shared.settings.stalls(2), Size: a.bodySize()}):
	case crawling && c.hedging && !c.Throttling() && a.class.budget.Take():
		cause = throughput.Crawled
	default:
		return nil
	}
	if !u.gate.tryCut() {
		return nil
	}
	h.cuts, h.cutForCrawling = h.cuts+1, cause == throughput.Crawled
	return &cutError{cause: cause, beforeLastByte: true, repeat: true}
}

// gate hands a body to the transport, and can stop it for as long as that is
// sure to keep the server from committing it.
type gate struct {
	mu       sync.Mutex
	reader   io.Reader
	left     int64
	cut      bool
	inCaller bool
	returned time.Time // from the latest read
	past     progress
}

// progress is how far a body has come. Its times are waits for the network, not for the caller.
type progress struct {
	started, sent bool
	failed        bool // the body gave an error, or ended short
	moved         int64
	blocked       time.Duration // in all
	quiet         time.Duration // the present wait
	longest       time.Duration // of the waits that have ended
}

var errCut = errors.New("evenkeel: the upload was cut")

// requestLike returns a copy of signed that reads through the gate.
func (g *gate) requestLike(signed *smithyhttp.Request, isPipe bool) (*smithyhttp.Request, error) {
	req, err := signed.SetStream(g)
	if err != nil {
		return nil, err
	}
	if req.ContentLength = g.left; !isPipe {
		return req, nil
	}
	// The SDK waits for a running read of any stream but a pipe, whose writer may be idle
	// for good. It leaves a Body alone, which net/http sends in chunks.
	req.Body, req.ContentLength = io.NopCloser(g), 0
	return req.SetStream(nil)
}

func (g *gate) Read(p []byte) (int, error) {
	g.mu.Lock()
	reader := g.reader
	if g.cut {
		g.mu.Unlock()
		return 0, errCut
	}
	if g.past.started {
		wait := time.Since(g.returned)
		g.past.blocked, g.past.longest = g.past.blocked+wait, max(g.past.longest, wait)
	}
	g.past.started, g.inCaller = true, true
	g.mu.Unlock()

	n, err := reader.Read(p)

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cut {
		return 0, errCut
	}
	g.left -= int64(n)
	g.past.moved += int64(n)
	g.inCaller, g.returned = false, time.Now()
	if err != nil && (err != io.EOF || g.left > 0) {
		g.past.failed = true
	}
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

func (g *gate) sentLocked() bool { return g.left == 0 || g.past.moved > 0 && g.left <= trailerBytes }

func (g *gate) progress(now time.Time) progress {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.past
	if p.started && !g.inCaller {
		p.quiet = max(now.Sub(g.returned), 0)
	}
	p.blocked, p.sent = p.blocked+p.quiet, g.sentLocked()
	return p
}
