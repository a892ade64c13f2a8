package fleet

import (
	"sync"
	"time"
)

// askForTimeEvery is how often a store that has refused to tell the time is asked again.
const askForTimeEvery = time.Minute

// clock stands in for the clock of a store that tells a script no time. It runs
// with the process's monotonic clock, and is set forward to any later time that a
// bucket shows. So the fleet comes to agree on the clock that is furthest ahead.
type clock struct {
	start time.Time

	mu       sync.Mutex
	atStart  time.Time // the fleet's time
	askAgain time.Time
}

func newClock(wall time.Time) *clock { return &clock{start: time.Now(), atStart: wall.Round(0)} }

func (c *clock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.atStart.Add(time.Since(c.start))
}

// observe takes in the time of a reply. The store's own may also set the clock back.
func (c *clock) observe(t time.Time, isStores bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if atStart := t.Add(-time.Since(c.start)); isStores || atStart.After(c.atStart) {
		c.atStart = atStart
	}
}

func (c *clock) useStores() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !time.Now().Before(c.askAgain)
}

func (c *clock) storeRefused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.askAgain = time.Now().Add(askForTimeEvery)
}
