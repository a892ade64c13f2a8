package hedging

import (
	"sync"
	"time"
)

const (
	defaultShare = 0.05

	// A new budget holds firstReserve hedges. It saves up to largestReserve, but
	// only largestRisk of them can be spent on hedges that do not pay off.
	firstReserve   = 10
	largestReserve = 200
	largestRisk    = 72

	// mostPerSecond spares the CPU, the ports and the resolver.
	mostPerSecond = 300

	// An empty budget still allows a hedge this often, or requests that all hang would get none.
	trickle = 10 * time.Second
)

// Budget bounds the load that hedges add: a share of requests, from a reserve of 10
// at the start and 200 at most, and 300 in any second. The zero Budget is
// ready. It is safe for concurrent use.
type Budget struct {
	// Share is how much of a hedge each request earns, up to 1. Zero means 5%.
	// Set it before the first use.
	Share float64

	mu sync.Mutex
	// Both are relative to firstReserve, so that the zero value works.
	saved, risk float64
	last        time.Time
	second      time.Time
	inSecond    int
}

func shareOrDefault(share float64) float64 {
	if share > 0 {
		return min(share, 1)
	}
	return defaultShare
}

// Earn counts an ordinary request.
func (b *Budget) Earn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.saved = min(b.saved+shareOrDefault(b.Share), largestReserve-firstReserve)
	b.risk = min(b.risk+shareOrDefault(b.Share), largestRisk-firstReserve)
}

// Take tells whether a hedge may be sent now, and pays for it.
func (b *Budget) Take() bool {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Sub(b.second) >= time.Second {
		b.second, b.inSecond = now, 0
	}
	switch {
	case b.inSecond >= mostPerSecond:
		return false
	case firstReserve+min(b.saved, b.risk) >= 1:
		b.saved--
		b.risk--
	case now.Sub(b.last) < trickle:
		return false
	}
	b.last = now
	b.inSecond++
	return true
}

// Refund returns to the reserve a hedge that was not sent after all, or should
// not count. It still counts towards the ceiling of its second.
func (b *Budget) Refund() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.saved = min(b.saved+1, largestReserve-firstReserve)
	b.risk = min(b.risk+1, largestRisk-firstReserve)
}

// PaidOff reports a hedge that won at a healthy speed. That shows that the
// service as a whole is not slow, and frees more of the reserve.
func (b *Budget) PaidOff() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.risk = min(b.risk+1, largestRisk-firstReserve)
}
