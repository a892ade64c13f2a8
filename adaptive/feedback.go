package adaptive

import "slices"

// Admitted reports that the server did not throttle the attempt, whatever else
// it answered.
func (c *Call) Admitted() {
	for i, b := range c.buckets[:c.paid] {
		b.admitted(c.receipts[i])
	}
	c.paid, c.throttle = 0, nil
}

// Throttled reports that the server refused the attempt with err because the
// bucket empty had no tokens. That bucket slows down, or only counts the
// throttle if the attempt did not pay it; the others learn nothing. It returns
// a [*StalledError] when the call should give up.
func (c *Call) Throttled(empty *Bucket, err error) error {
	var r receipt
	if i := slices.Index(c.buckets[:c.paid], empty); i >= 0 {
		r = c.receipts[i]
	}
	c.paid, c.throttle = 0, err
	if empty == nil {
		return nil
	}
	return empty.throttled(r, err)
}

func (b *Bucket) admitted(r receipt) {
	b.mu.Lock()
	b.refillLocked()
	if b.cold {
		b.warmLocked()
	}
	b.learner.admitted(b.now, r, b.queue.Len() > 0)
	b.dispatchLocked()
	rate := b.rateLocked()
	recovered := b.slowed && (rate == 0 || b.limit.Rate > 0 && rate >= b.limit.Rate)
	if recovered {
		b.slowed = false
	}
	b.mu.Unlock()

	if recovered {
		b.announce(rate)
	}
}

func (b *Bucket) throttled(r receipt, err error) (stalled error) {
	b.mu.Lock()
	b.refillLocked()
	b.stats.Throttles++
	cut := b.learner.throttled(b.now, r, b.quota.spent())
	if cut {
		b.quota.level = min(b.quota.level, 0)
		b.slowed = true
	}
	if refused := b.learner.refusedFor(b.now); refused >= b.options.Patience {
		stalled = &StalledError{Bucket: b.options.Name, For: refused, Throttle: err}
		for b.queue.Len() > 0 {
			w := b.queue.Next()
			b.leaveLocked(w)
			w.Value.came <- stalled
		}
	}
	b.dispatchLocked()
	rate := b.rateLocked()
	b.mu.Unlock()

	if cut {
		b.announce(rate)
	}
	return stalled
}

func (b *Bucket) announce(rate float64) {
	if b.options.OnRateChange != nil {
		b.options.OnRateChange(rate)
	}
}
