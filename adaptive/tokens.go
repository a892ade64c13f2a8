package adaptive

import "time"

// supply is the arithmetic of one token bucket. The zero supply has no limit.
type supply struct {
	level, capacity, rate float64
}

// slack absorbs rounding, so that a timer never fires a hair too early.
const slack = 1e-9

func (t *supply) fill(seconds float64) {
	if t.level += seconds * t.rate; t.level > t.capacity { // cheaper than min, which allows for NaN
		t.level = t.capacity
	}
}

// shortfall is how many tokens are missing for a cost of n, with held tokens
// promised to others. A cost above the capacity leaves from a full supply, and
// puts it in debt.
func (t *supply) shortfall(n, held float64) float64 {
	if t.rate == 0 {
		return 0
	}
	if missing := min(n, t.capacity) + held - t.level; missing > slack {
		return missing
	}
	return 0
}

// blockedByHeld tells whether even a full supply has too little beside held.
func (t *supply) blockedByHeld(n, held float64) bool {
	return t.rate > 0 && min(n, t.capacity)+held > t.capacity+slack
}

// timeFor is how long the supply takes to gain the tokens, rounded up.
func (t *supply) timeFor(tokens float64) time.Duration {
	if tokens <= 0 || t.rate == 0 {
		return 0
	}
	const longest = 1e9 // seconds; keeps the conversion from overflowing
	return time.Duration(min(tokens/t.rate, longest)*float64(time.Second)) + 1
}

func (t *supply) spend(n float64) {
	if t.rate > 0 {
		t.level -= n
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

// spent is the part of the capacity that is used up: all of it, if there is none.
func (t *supply) spent() float64 {
	if t.capacity == 0 {
		return 1
	}
	return 1 - t.level/t.capacity
}
