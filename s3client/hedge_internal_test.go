package s3client

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// In simulated time no timer is ever late, so this cannot be shown with a client.
func TestHedgeIsPutOffTwiceWhenTheProcessWasHeldUp(t *testing.T) {
	const ms = time.Millisecond
	a := &attempt{class: new(class), hedges: hedges{checkAt: time.Now()}}
	for range 20 {
		a.class.trigger.Observe(25*ms, false)
	}
	for _, step := range []struct{ lag, pause time.Duration }{{ms, 0}, {8 * ms, 8 * ms}, {time.Second, a.class.trigger.Median()}, {8 * ms, 0}} {
		assert.Equal(t, step.pause, a.catchUp(a.hedges.checkAt.Add(step.lag)))
	}
}
