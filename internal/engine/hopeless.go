package engine

import (
	"sync/atomic"
	"time"
)

const (
	// A call that has been refused hopelessAfter times in a row, which is as often as a
	// very patient SDK tries, ends after lonePatience if other calls were served meanwhile.
	hopelessAfter, lonePatience = 20, 2 * time.Minute
	// When calls are served right after one has given up, the fault was that call's. For
	// provenFor, others like it end after provenPatience.
	rightAfter, provenFor, provenPatience = 5 * time.Second, 10 * time.Minute, time.Minute
	// On a crowded server any call may be refused that often, by bad luck. So a call also
	// needs luckMargin times the worst luck of a call that got through.
	luckMargin = 3
)

// hopeless tells a throttle that never ends, such as that of a second scan of one image,
// from one that holds up all calls. Times are in nanoseconds since 1970.
type hopeless struct {
	refusing                     atomic.Bool // has ever
	servedAt, gaveUpAt, provenAt atomic.Int64
	loneSince                    atomic.Int64 // when the latest lone call was first refused
	mostPassedOver, passedOverAt atomic.Int64 // see worstLuck
}

// served records a call that got through after it was passed over so often.
func (h *hopeless) served(passedOver int) {
	if !h.refusing.Load() {
		return
	}
	now := time.Now().UnixNano()
	if h.servedAt.Store(now); now-h.gaveUpAt.Load() < int64(rightAfter) {
		h.provenAt.Store(now)
	}
	if passedOver > 0 && passedOver > h.worstLuck() { // most calls save a look at the clock
		h.mostPassedOver.Store(int64(passedOver))
		h.passedOverAt.Store(now)
	}
}

func (h *hopeless) servedSince(t time.Time) bool { return h.servedAt.Load() >= t.UnixNano() }

// worstLuck is the most that a served call was passed over. It fades within provenFor.
func (h *hopeless) worstLuck() int {
	left := max(provenFor-time.Since(time.Unix(0, h.passedOverAt.Load())), 0)
	return int(h.mostPassedOver.Load() * int64(left) / int64(provenFor))
}

// isHopeless judges a call that has been refused so often, since then.
func (h *hopeless) isHopeless(refusals int, since time.Time) bool {
	h.refusing.Store(true)
	lasted := time.Since(since)
	if h.servedSince(since) && lasted >= lonePatience {
		h.loneSince.Store(since.UnixNano())
	}
	// Of calls that left together, the last to be refused has seen none served.
	withLone := since.Sub(time.Unix(0, h.loneSince.Load())) < time.Second
	isLone := withLone && lasted >= lonePatience
	isProven := time.Since(time.Unix(0, h.provenAt.Load())) < provenFor && lasted >= provenPatience
	return refusals >= max(hopelessAfter, luckMargin*h.worstLuck()) && (isLone || isProven)
}
