// Package download makes a response body outlive its connection. When the body
// stalls, breaks or crawls, the rest is fetched from the offset reached.
package download

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/s3client/internal/throughput"
)

// Origin is the call that a [Body] belongs to.
type Origin interface {
	// Fetch returns the span's bytes from offset on, if it can from an address
	// outside avoid. Calls do not overlap.
	Fetch(ctx context.Context, span Span, offset int64, avoid []netip.Addr) (*Source, error)

	// Passing tells whether time may cure an error of Fetch, as with a network that is away.
	Passing(err error) bool

	// Throttling tells whether the server is pushing back.
	Throttling() bool

	// Failure returns the reader's error for a download that cannot go on.
	Failure(delivered int64, err error) error

	// The rest are for the counters. Stopped tells how long a read has waited for
	// a resume, or in vain. It runs under the body's lock.
	Stopped(since time.Time, cause throughput.Cause, failed bool)
	Resumed(ctx context.Context, cause throughput.Cause)
	HedgeDenied(ctx context.Context)
}

// Options says how a [Body] is judged.
type Options struct {
	// Policy and Budget decide whether a body that is only slow is resumed.
	Policy hedging.Policy
	Budget *hedging.Budget

	// Silences learns the longest silence, and Peers the speed, of bodies of this size.
	Silences *hedging.Trigger
	Peers    *throughput.Peers

	// RoundTrip is the usual wait for headers. No shorter silence is worth a resume.
	RoundTrip time.Duration

	StallTimeout time.Duration

	// HasLength tells that the first response stated its length. net/http then reports a
	// body that is cut short, so a plain EOF is that of a transport which changes the bytes.
	HasLength bool
}

// Body reads straight from its source into the caller's buffer, while a timer
// watches for a read that blocks.
type Body struct {
	origin  Origin
	span    Span
	options Options

	mu     sync.Mutex
	ctx    context.Context // nil until Arm
	armed  bool
	source *Source
	first  Source
	offset int64 // in the object, of the caller's next byte
	err    error // once set, the answer to every read

	reading        bool
	readSince      time.Time
	longestSilence time.Duration
	quietLimit     time.Duration // the silence after which a resume starts
	watchdog       *time.Timer
	watching       bool
	checkAt        time.Time            // when the watchdog should next run
	transfer       *throughput.Transfer // nil for a small body

	resumes
}

// NewBody returns a body that does not resume until [Body.Arm] is called.
func NewBody(origin Origin, span Span, first Source, options Options) *Body {
	b := &Body{origin: origin, span: span, options: options, first: first, offset: span.First, quietLimit: throughput.SurelyStalled}
	b.source = &b.first
	if delay, ok := options.Silences.Delay(1); ok && b.hedges() {
		b.quietLimit = min(max(delay, options.RoundTrip), throughput.SurelyStalled)
	}
	return b
}

func (b *Body) hedges() bool { return b.options.Policy != hedging.Off }

// Arm lets the body resume from now on, under ctx.
func (b *Body) Arm(ctx context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ctx, b.armed = ctx, true
}

// Disarm makes it a plain body again, and returns when no resume is running.
func (b *Body) Disarm() {
	b.mu.Lock()
	b.armed = false
	b.cancelResumeLocked()
	running := b.previous
	b.mu.Unlock()
	if running != nil {
		<-running
	}
}

func (b *Body) Read(p []byte) (int, error) {
	for {
		src, want, err := b.beginRead(len(p))
		if err != nil || want == 0 {
			return 0, err
		}
		n, err := src.Read(p[:want])
		n, resumed, err := b.endRead(src, n, err)
		if n > 0 || err != nil {
			return n, err
		}
		if resumed != nil {
			<-resumed
		}
	}
}

// beginRead returns the source to read, and how many bytes.
func (b *Body) beginRead(room int) (*Source, int, error) {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil || room == 0 {
		return nil, 0, b.err
	}
	if b.replacement != nil {
		b.takeReplacementLocked(now)
	}
	if !b.reading {
		b.reading, b.readSince = true, now
	}
	if size := b.span.Size(); b.transfer == nil && size >= throughput.SmallBytes {
		b.transfer = b.options.Peers.Start(now, size, throughput.Kind{Documented: b.options.Policy == hedging.Documented})
	}
	if !b.watching && b.armed {
		b.watchLocked(b.quietLimit)
	}

	// A replacement starts behind if the old source moved while it was fetched.
	if behind := b.offset - b.source.Offset; behind > 0 {
		room = int(min(int64(room), behind))
	}
	return b.source, room, nil
}

// endRead returns what the caller gets. If that is nothing, Read goes round
// again, after the resume that it is given has ended.
func (b *Body) endRead(src *Source, n int, err error) (int, <-chan struct{}, error) {
	now := time.Now()
	b.mu.Lock()
	defer b.unlock()
	if b.err != nil {
		return 0, nil, b.err
	}
	behind := src.Offset < b.offset
	src.Offset += int64(n)
	if behind && n > 0 {
		b.readSince, n = now, 0
	}
	isFirst := src == &b.first
	if src.Offset > b.span.End && !isFirst {
		b.endLocked(b.origin.Failure(b.offset-b.span.First, errOverrun))
		return 0, nil, b.err
	}
	if n > 0 {
		b.deliveredLocked(now, n)
	}

	switch {
	case b.replacement != nil && b.offset == b.span.End: // the old source has finished just as it was closed
		b.endLocked(io.EOF)
	case err == nil || b.replacement != nil:
	case src.Offset >= b.span.End, err == io.EOF && isFirst && b.options.HasLength: //nolint:errorlint // a wrapped EOF is a break
		b.reading = false
		b.endLocked(err) // the source has the last word: the user's transport may check or change the bytes
	case n > 0: // a source that broke says so again on the next read
	case !b.armed:
		b.endLocked(notEOF(err))
	case b.ctx.Err() != nil:
		b.endLocked(context.Cause(b.ctx)) // as net/http does
	default:
		return 0, b.brokeLocked(), b.err
	}
	return n, nil, b.err
}

func (b *Body) deliveredLocked(now time.Time, n int) {
	silence := now.Sub(b.readSince)
	b.reading, b.longestSilence = false, max(b.longestSilence, silence)
	b.offset += int64(n)
	b.movedLocked()
	crawling := b.transfer != nil && b.transfer.Advance(now, int64(n), silence)

	switch {
	case b.offset-int64(n) >= b.span.End:
	case b.offset >= b.span.End:
		b.cancelResumeLocked()
		b.options.Silences.Observe(b.longestSilence, b.replacedForStall)
		if b.transfer != nil {
			b.transfer.Finish(now)
		}
	case crawling && b.armed && b.hedges():
		b.crawlingLocked()
	}
}

// endLocked makes err the answer to every further read, and frees everything.
func (b *Body) endLocked(err error) {
	if b.err != nil {
		return
	}
	b.err = err
	canceled := errors.Is(err, context.Canceled) || b.ctx != nil && errors.Is(b.ctx.Err(), context.Canceled)
	if b.reading && !errors.Is(err, http.ErrBodyReadAfterClose) && !canceled {
		b.origin.Stopped(b.readSince, cmp.Or(b.failedFor, throughput.Stalled), true)
	}
	if b.watchdog != nil {
		b.watchdog.Stop()
	}
	b.cancelResumeLocked()
	cmp.Or(b.replacement, b.source).Close() // a source that has a replacement is closed already
}

// Close may be called during a Read, which it ends.
func (b *Body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.endLocked(http.ErrBodyReadAfterClose)
	return nil
}
