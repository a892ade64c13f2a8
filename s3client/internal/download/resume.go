package download

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/s3client/internal/throughput"
)

const (
	// mostBreaks in a row at one offset end a download.
	mostBreaks = 4

	// A source that breaks within meagreBytes is not replaced at once.
	meagreBytes = 16 << 10

	mostAvoided = 4

	// A watchdog that runs this late shows that the process was suspended.
	suspended = time.Second
)

// resumes is the part of a body that replaces its source. A source that is only
// slow stays open until its replacement has given a byte, so an early resume
// does no harm. The body's mutex guards it.
type resumes struct {
	resume      *resume       // running
	previous    chan struct{} // closed when the latest resume's goroutine has ended
	replacement *Source       // ready for the next read
	avoid       []netip.Addr
	resumedAt   int64

	failure          error // of the latest resume since a byte came
	passing          error // that the running resume last met
	failedAt         time.Time
	failedFor        throughput.Cause
	denied           bool
	replacedForStall bool
	count            func() // for unlock to call
}

type resume struct {
	cause  throughput.Cause
	cancel context.CancelFunc
	done   chan struct{}
}

// unlock keeps the user's metrics provider from running under the lock.
func (b *Body) unlock() {
	count := b.count
	b.count = nil
	b.mu.Unlock()
	if count != nil {
		count()
	}
}

func (b *Body) watchLocked(d time.Duration) {
	b.watching, b.checkAt = true, time.Now().Add(d)
	if b.watchdog == nil {
		b.watchdog = time.AfterFunc(d, b.check)
	} else {
		b.watchdog.Reset(d)
	}
}

// check runs on the watchdog. Time that the caller spends not reading never counts.
func (b *Body) check() {
	b.mu.Lock()
	defer b.unlock()
	b.watching = false
	if b.err != nil || !b.reading || !b.armed || b.ctx.Err() != nil {
		return
	}
	if time.Since(b.checkAt) > suspended {
		b.readSince = time.Now() // the silence was not the server's, and bytes may lie unread
	}
	quiet, timeout := time.Since(b.readSince), b.options.StallTimeout
	idle := b.resume == nil && b.replacement == nil && b.offset < b.span.End
	switch {
	case quiet >= timeout && (b.failure != nil || !b.origin.Throttling()):
		b.endLocked(b.origin.Failure(b.offset-b.span.First, errors.Join(engine.ErrStalled, cmp.Or(b.failure, b.passing))))
		return
	case quiet < b.quietLimit:
		b.watchLocked(b.quietLimit - quiet)
		return
	case !idle || b.failure != nil && time.Since(b.failedAt) < throughput.SurelyStalled:
	case quiet >= throughput.SurelyStalled || b.mayHedgeLocked():
		b.startResumeLocked(throughput.Stalled)
	}
	b.watchLocked(min(max(quiet/4, b.quietLimit/2), time.Second))
}

// mayHedgeLocked asks the budget for an early resume, which pays its own tokens.
func (b *Body) mayHedgeLocked() bool {
	if b.hedges() && !b.origin.Throttling() && b.options.Budget.Take() {
		return true
	}
	if b.hedges() && !b.denied {
		b.denied = true
		b.count = func() { b.origin.HedgeDenied(b.ctx) }
	}
	return false
}

// movedLocked drops the resume of a stall that has ended by itself.
func (b *Body) movedLocked() {
	if b.failure != nil || b.resume != nil && b.resume.cause == throughput.Stalled {
		b.cancelResumeLocked()
		b.failure, b.quietLimit = nil, min(2*b.quietLimit, throughput.SurelyStalled)
	}
}

func (b *Body) crawlingLocked() {
	if b.resume == nil && b.replacement == nil && b.mayHedgeLocked() {
		b.transfer.Retried()
		b.startResumeLocked(throughput.Crawled)
	}
}

// brokeLocked returns the channel to wait on, or nil if the body has failed.
func (b *Body) brokeLocked() <-chan struct{} {
	b.source.closeAbove() // the next resume may need what it holds
	switch {
	case b.resume != nil:
		b.resume.cause = throughput.Broke
	case b.failure != nil && b.failedFor == throughput.Broke:
		b.endLocked(b.origin.Failure(b.offset-b.span.First, b.failure))
		return nil
	default:
		b.startResumeLocked(throughput.Broke)
	}
	return b.resume.done
}

func (b *Body) cancelResumeLocked() {
	if b.resume != nil {
		b.resume.cancel()
		b.resume = nil
	}
}

func (b *Body) startResumeLocked(why throughput.Cause) {
	ctx, cancel := context.WithCancel(b.ctx)
	r := &resume{cause: why, cancel: cancel, done: make(chan struct{})}
	b.avoid = append(b.avoid[max(len(b.avoid)+1-mostAvoided, 0):len(b.avoid):len(b.avoid)], b.source.Addr)
	var pause time.Duration
	if why == throughput.Broke && b.resumedAt > 0 && b.offset-b.resumedAt < meagreBytes {
		pause = engine.Backoff(1)
	}
	previous, offset, avoid, patience := b.previous, b.offset, b.avoid, b.quietLimit
	b.resume, b.previous, b.passing = r, r.done, nil

	go func() {
		defer close(r.done)
		if previous != nil {
			<-previous // the call's stack serves one at a time
		}
		src, err := b.fetch(ctx, offset, avoid, pause, patience)
		b.finishResume(r, src, err)
	}()
}

// fetch asks until a source moves. The watchdog bounds how long that takes.
func (b *Body) fetch(ctx context.Context, offset int64, avoid []netip.Addr, pause, patience time.Duration) (*Source, error) {
	for breaks, failures := 0, 0; ; {
		if err := smithytime.SleepWithContext(ctx, pause); err != nil {
			return nil, err
		}
		src, err := b.origin.Fetch(ctx, b.span, offset, avoid)
		if err != nil && ctx.Err() == nil && b.origin.Passing(err) {
			b.mu.Lock()
			b.passing = err
			b.mu.Unlock()
			failures++
			pause = engine.Backoff(failures)
			continue
		}
		if err != nil {
			return nil, err
		}
		switch err = src.awaitFirstByte(patience); {
		case err == nil:
			return src, nil
		case errors.Is(err, errNoFirstByte):
			pause, patience = 0, min(4*patience, b.options.StallTimeout)
		default:
			if breaks++; breaks == mostBreaks {
				return nil, err
			}
			pause = engine.Backoff(breaks)
		}
		avoid = append(avoid[:len(avoid):len(avoid)], src.Addr)
	}
}

func (b *Body) finishResume(r *resume, src *Source, err error) {
	b.mu.Lock()
	defer b.unlock()
	if b.resume != r { // dropped
		if err == nil {
			src.Close()
		}
		return
	}
	b.resume = nil
	if err != nil {
		r.cancel()
		b.failure, b.failedAt, b.failedFor = err, time.Now(), r.cause
		return
	}

	src.Release = r.cancel // the parent of the response's context
	b.replacement, b.resumedAt, b.failure = src, b.offset, nil
	b.source.Close() // ends a blocked read
	if b.reading {
		b.origin.Stopped(b.readSince, r.cause, false)
	}
	b.count = func() { b.origin.Resumed(b.ctx, r.cause) }
	if r.cause == throughput.Stalled {
		b.replacedForStall = true
		b.options.Budget.PaidOff()
	}
}

func (b *Body) takeReplacementLocked(now time.Time) {
	b.source, b.replacement = b.replacement, nil
	if b.reading {
		b.longestSilence, b.readSince = max(b.longestSilence, now.Sub(b.readSince)), now
	}
	if b.transfer != nil {
		b.transfer.Reconnected(now)
	}
}
