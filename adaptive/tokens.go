package adaptive

import "time"

// supply is the arithmetic of one token bucket. The zero supply has no limit.
type supply struct {
	level, capacity, rate float64
}

// slack absorbs rounding, so that a timer never fires a hair too early.
const slack = 1e-9

func (s *supply) fill(seconds float64) {
	if s.level += seconds * s.rate; s.level > s.capacity { // cheaper than min, which allows for NaN
		s.level = s.capacity
	}
}

// shortfall is how many tokens are missing for a cost of n, with held tokens
// promised to others. A cost above the capacity leaves from a full supply, and
// puts it in debt.
func (s *supply) shortfall(n, held float64) float64 {
	if s.rate == 0 {
		return 0
	}
	if missing := min(n, s.capacity) + held - s.level; missing > slack {
		return missing
	}
	return 0
}

// blockedByHeld tells whether even a full supply has too little beside held.
func (s *supply) blockedByHeld(n, held float64) bool {
	return s.rate > 0 && min(n, s.capacity)+held > s.capacity+slack
}

// timeFor is how long the supply takes to gain the tokens, rounded up.
func (s *supply) timeFor(tokens float64) time.Duration {
	if tokens <= 0 || s.rate == 0 {
		return 0
	}
	const longest = 1e9 // seconds; keeps the conversion from overflowing
	return time.Duration(min(tokens/s.rate, longest)*float64(time.Second)) + 1
}

func (s *supply) refund(n float64) { s.level = min(s.level+n, s.capacity) }

func (s *supply) spend(n float64) {
	if s.rate > 0 {
		s.level -= n
	}
}

// meter measures the rate of sending over the last half second to a second.
type meter struct {
	olderStart, start, last time.Duration
	older, count            float64
}

const meterWindow = 500 * time.Millisecond

func (m *meter) add(now time.Duration, n float64) {
	switch {
	case m.count == 0 || now-m.last > 2*meterWindow:
		*m = meter{olderStart: now, start: now}
	case now-m.start >= meterWindow:
		*m = meter{olderStart: m.start, older: m.count, start: now}
	}
	m.count += n
	m.last = now
}

// rate errs high when sends are few or have only just begun.
func (m *meter) rate() float64 {
	const shortestSpan = 50 * time.Millisecond
	return (m.older + m.count) / max(m.last-m.olderStart, shortestSpan).Seconds()
}
