package s3client

import (
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/fresh"
	"github.com/evenkeel-go/evenkeel/internal/throughput"
)

// Silences are counted in StallTimeouts. A read or a part is repeated after one,
// and again after two more.
const (
	// readPatience is the silence, 1 + 2 + 4, after which a read fails.
	readPatience = 7

	// writePatience is the silence in all after which a write fails. By default that
	// is just within the 15 minutes for which S3 accepts its signature.
	writePatience = 14

	// Any other write than a part is repeated once, and late: the first may still take effect.
	writeRepeatAfter = 5

	// mostRepeats bounds a call's repeats for want of an answer, and apart from those its cuts in mid-body.
	mostRepeats = 2
)

// cutError ends an attempt that Evenkeel has given up.
type cutError struct {
	cause          throughput.Cause
	beforeLastByte bool // so the request cannot have taken effect
	repeat         bool // the call goes on
}

func (e *cutError) Error() string {
	if e.beforeLastByte {
		return "evenkeel: the upload " + string(e.cause) + " before its last byte"
	}
	return unansweredText
}

const unansweredText = "evenkeel: the request stalled without an answer"

// sessionError puts [ErrStalled] back into the error of a call whose CreateSession
// was never answered. The SDK passes on only that error's text.
type sessionError struct{ error }

func (e sessionError) Unwrap() []error { return []error{e.error, ErrStalled} }

func isUnansweredSession(err error) bool {
	return err != nil && strings.HasSuffix(err.Error(), unansweredText) && !errors.Is(err, ErrStalled)
}

func (*cutError) Unwrap() error { return ErrStalled }

// RetryableError keeps a call whose CreateSession has stalled from waiting all over again.
func (*cutError) RetryableError() bool { return false }

// silence returns how long the attempt has shown no sign of life. A wait for a
// pooled connection, or for the caller's reader, is not silence.
func (a *attempt) silence(now time.Time) time.Duration {
	silence := now.Sub(a.original.started) - time.Duration(a.heardAfter.Load())
	switch stage, reached := a.original.route.Stage(); stage {
	case fresh.Queued:
		return 0
	case fresh.Dialling, fresh.Connected:
		silence = min(silence, now.Sub(reached))
	case fresh.Unseen:
	}
	var p progress
	if a.upload != nil {
		p = a.upload.gate.progress(now)
	} else if a.original.write != nil {
		p = a.original.write.gate.progress(now)
	}
	if p.started {
		silence = min(silence, p.quiet)
	}
	return silence
}

// heardReader records when the bytes of a reply arrive.
type heardReader struct {
	io.Reader
	after *atomic.Int64
	start time.Time
}

func (h heardReader) Read(p []byte) (int, error) {
	h.after.Store(int64(time.Since(h.start)))
	return h.Reader.Read(p)
}

// stallDue is the part of Due that keeps a call from hanging. It needs no budget.
func (a *attempt) stallDue(now time.Time) (start bool, askAgain time.Duration) {
	silence := a.silence(now)
	if a.call.op.kind.reads() {
		start, askAgain = a.repeatRead(now, silence)
	} else {
		a.cut, askAgain = a.cutWrite(now, silence)
	}
	if a.cut == nil {
		return start, askAgain
	}
	a.call.history.silence += silence
	a.original.route.ResetOnClose()
	return true, 0
}

// repeatRead leaves the original open beside its repeat, in case the server is only slow.
func (a *attempt) repeatRead(now time.Time, silence time.Duration) (start bool, askAgain time.Duration) {
	h, elapsed := &a.call.history, now.Sub(a.original.started)
	allowance := a.call.shared.settings.stalls(1 << min(h.unanswered, mostRepeats))
	if silence < allowance {
		return false, allowance - silence
	}
	if h.unanswered++; h.unanswered > mostRepeats || elapsed > signatureReuse {
		a.cut = &cutError{cause: throughput.Stalled, repeat: h.unanswered <= mostRepeats}
		return true, 0
	}
	a.hedges.stopped = true
	a.heardAfter.Store(int64(elapsed))
	a.add(new(request), true, a.addresses())
	return true, allowance
}

// cutWrite returns nil while the write should be waited for. The server cannot tell
// a cut from a reset, so a write is repeated only if the SDK would retry after one.
func (a *attempt) cutWrite(now time.Time, silence time.Duration) (cut *cutError, askAgain time.Duration) {
	c, h, u := a.call, &a.call.history, a.upload
	settings := &c.shared.settings
	left := settings.stalls(writePatience) - h.silence - silence
	if left <= 0 {
		return &cutError{cause: throughput.Stalled, beforeLastByte: u != nil && u.gate.tryCut()}, 0
	}
	askAgain = min(left, settings.StallTimeout)
	mayRepeat := c.rewindable && left >= settings.StallTimeout
	if u != nil {
		askAgain = min(askAgain, u.checkAfter(silence))
		if p, crawling := u.measure(now); !p.sent {
			if mayRepeat && h.cuts < mostRepeats {
				cut = a.cutUpload(now, silence, p, crawling)
			}
			return cut, askAgain
		}
	}

	allowance := settings.stalls(writeRepeatAfter)
	switch {
	case !mayRepeat || c.op.slow || c.step.LastChance(a.signed):
		return nil, askAgain
	case c.op.kind == uploadPart && h.unanswered < mostRepeats:
		allowance = settings.stalls(1 << h.unanswered)
	case h.unanswered > 0:
		return nil, askAgain
	}
	if silence < allowance {
		return nil, min(askAgain, allowance-silence)
	}
	sent := throughput.Silence{For: silence, Limit: allowance, SharedLimit: settings.stalls(writeRepeatAfter), Size: a.bodySize(), Sent: true}
	if u != nil && !u.link.ShouldCut(now, sent) {
		return nil, askAgain
	}
	h.unanswered++
	return &cutError{cause: throughput.Stalled, repeat: true}, 0
}

func (a *attempt) countCut() {
	if a.upload != nil && a.cut.repeat {
		a.call.shared.counts.uploadsCut.Add(1)
		a.call.client.Metrics().Resumed(a.ctx, string(a.cut.cause))
	}
}
