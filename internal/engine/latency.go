package engine

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Each doubling of microseconds has eight bins, up to 19 hours.
const (
	binBits     = 3
	latencyBins = 34 << binBits
)

// latencies is a histogram that takes no lock.
type latencies struct {
	bins    [latencyBins]atomic.Int64
	longest atomic.Int64
}

func (h *latencies) add(d time.Duration) {
	micros := uint64(max(d.Microseconds(), 0))
	shift := max(bits.Len64(micros)-binBits-1, 0)
	h.bins[min(shift<<binBits+int(micros>>shift), latencyBins-1)].Add(1)
	for old := h.longest.Load(); int64(d) > old && !h.longest.CompareAndSwap(old, int64(d)); {
		old = h.longest.Load()
	}
}

// quantile returns the middle of the bin that holds it, and how many samples there are.
func (h *latencies) quantile(q float64) (_ time.Duration, samples int64) {
	for i := range h.bins {
		samples += h.bins[i].Load()
	}
	bin := 0
	for left := int64(math.Ceil(q * float64(samples))); bin < latencyBins-1; bin++ {
		if left -= h.bins[bin].Load(); left <= 0 {
			break
		}
	}
	shift := max(bin>>binBits-1, 0)
	middle := time.Duration(bin-shift<<binBits)<<shift + 1<<shift/2
	return min(middle*time.Microsecond, time.Duration(h.longest.Load())), samples
}
