package s3client

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/engine"
)

const (
	// After this silence a body is rescued whatever the hedging budget says.
	surelyStalled = 5 * time.Second

	// mostBreaks in a row at one offset end a download.
	mostBreaks = 4

	// A source that breaks within meagreBytes is not replaced at once.
	meagreBytes = 16 << 10

	mostAvoided = 4
)

type cause string

const (
	stalled cause = "stalled"
	crawled cause = "crawled"
	broke   cause = "broke"
)

// rescues is the part of a body that replaces its source. A source that is only
// slow stays open until its replacement has given a byte, so an early rescue
// does no harm. The body's mutex guards it.
type rescues struct {
	rescue      *rescue       // running
	previous    chan struct{} // closed when the latest rescue's goroutine has ended
	replacement *source       // ready for the next read
	avoid       []netip.Addr
	resumedAt   int64

	failure          error // of the latest rescue since a byte came
	failedAt         time.Time
	failedFor        cause
	denied           bool
	replacedForStall bool
}

type rescue struct {
	cause  cause
	cancel context.CancelFunc
	done   chan struct{}
}

func (b *body) watchLocked(d time.Duration) {
	b.watching = true
	if b.watchdog == nil {
		b.watchdog = time.AfterFunc(d, b.check)
	} else {
		b.watchdog.Reset(d)
	}
}

// check runs on the watchdog. Time that the caller spends not reading never counts.
func (b *body) check() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watching = false
	if b.err != nil || !b.reading || b.ctx.Err() != nil {
		return
	}
	quiet, timeout := time.Since(b.readSince), b.call.settings.StallTimeout
	_, changed := errors.AsType[*ObjectChangedError](b.failure)
	idle := b.rescue == nil && b.replacement == nil
	switch {
	case quiet >= timeout && !b.call.throttling(), changed && quiet >= surelyStalled:
		b.failLocked(errors.Join(ErrStalled, b.failure))
		return
	case quiet < b.quietLimit:
		b.watchLocked(b.quietLimit - quiet)
		return
	case !idle || b.failure != nil && time.Since(b.failedAt) < surelyStalled:
	case quiet >= surelyStalled || b.mayRaceLocked():
		b.startRescueLocked(stalled)
	}
	b.watchLocked(min(max(quiet/4, b.quietLimit/2), time.Second))
}

func (b *body) failLocked(err error) {
	b.endLocked(&ResumeError{Delivered: b.offset - b.pin.first, Err: err})
}

// mayRaceLocked asks the budget. The rescue pays the bucket's limits itself.
func (b *body) mayRaceLocked() bool {
	if b.call.hedging && !b.call.throttling() && b.class.budget.Take() {
		return true
	}
	if b.call.hedging && !b.denied {
		b.denied = true
		b.call.countHedge(b.ctx, &b.call.hedgesDenied, "denied")
	}
	return false
}

// movedLocked drops the rescue of a stall that has ended by itself.
func (b *body) movedLocked() {
	if b.failure != nil || b.rescue != nil && b.rescue.cause == stalled {
		b.cancelRescueLocked()
		b.failure, b.quietLimit = nil, min(2*b.quietLimit, surelyStalled)
	}
}

func (b *body) crawlingLocked() {
	if b.rescue == nil && b.replacement == nil && b.mayRaceLocked() {
		b.transfer.Retried()
		b.startRescueLocked(crawled)
	}
}

// brokeLocked returns the channel to wait on, or nil if the body has failed.
func (b *body) brokeLocked() <-chan struct{} {
	switch {
	case b.rescue != nil:
		b.rescue.cause = broke
	case b.failure != nil && b.failedFor == broke:
		b.failLocked(b.failure)
		return nil
	default:
		b.startRescueLocked(broke)
	}
	return b.rescue.done
}

func (b *body) cancelRescueLocked() {
	if b.rescue != nil {
		b.rescue.cancel()
		b.rescue = nil
	}
}

func (b *body) startRescueLocked(why cause) {
	ctx, cancel := context.WithCancel(b.ctx)
	r := &rescue{cause: why, cancel: cancel, done: make(chan struct{})}
	b.avoid = append(b.avoid[max(len(b.avoid)+1-mostAvoided, 0):len(b.avoid):len(b.avoid)], b.source.addr)
	var pause time.Duration
	if why == broke && b.resumedAt > 0 && b.offset-b.resumedAt < meagreBytes {
		pause = engine.Backoff(1)
	}
	previous, offset, avoid, patience := b.previous, b.offset, b.avoid, b.quietLimit
	b.rescue, b.previous = r, r.done

	go func() {
		defer close(r.done)
		if previous != nil {
			<-previous // the call's stack serves one at a time
		}
		src, err := b.fetch(ctx, offset, avoid, pause, patience)
		b.finishRescue(r, src, err)
	}()
}

// fetch asks until a source moves. The watchdog bounds how long that takes.
func (b *body) fetch(ctx context.Context, offset int64, avoid []netip.Addr, pause, patience time.Duration) (*source, error) {
	for breaks := 0; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		src, err := b.call.fetchRest(ctx, b.pin, offset, avoid, patience)
		broken, isBroken := errors.AsType[brokenError](err)
		switch {
		case err == nil:
			return src, nil
		case errors.Is(err, errNoFirstByte):
			pause, patience = 0, min(4*patience, b.call.settings.StallTimeout)
		case !isBroken:
			return nil, err
		default:
			if breaks++; breaks == mostBreaks {
				return nil, broken.cause
			}
			pause = engine.Backoff(breaks)
		}
		avoid = append(avoid[:len(avoid):len(avoid)], src.addr)
	}
}

func (b *body) finishRescue(r *rescue, src *source, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rescue != r { // dropped
		if err == nil {
			src.close()
		}
		return
	}
	b.rescue = nil
	if err != nil {
		r.cancel()
		b.failure, b.failedAt, b.failedFor = err, time.Now(), r.cause
		return
	}

	src.release = r.cancel // the parent of the response's context
	b.replacement, b.resumedAt, b.failure = src, b.offset, nil
	b.source.close() // ends a blocked read
	b.call.resumes.Add(1)
	b.call.client.Metrics().Resumed(b.ctx, string(r.cause))
	if r.cause == stalled {
		b.replacedForStall = true
		b.class.budget.PaidOff()
	}
}

func (b *body) takeReplacementLocked(now time.Time) {
	b.source, b.replacement = b.replacement, nil
	if b.reading {
		b.longest, b.readSince = max(b.longest, now.Sub(b.readSince)), now
	}
	if b.transfer != nil {
		b.transfer.Reconnected(now)
	}
}
