package hedging

import (
	"context"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/race"
)

// MaxLegs is the most requests in one race, the original included.
const MaxLegs = 5

// Contest is the request that [Race] runs. The original is number 0, and
// its hedges count from 1.
type Contest[T any] interface {
	// Due is asked whether a hedge should start now. It also says when to ask
	// next, about this hedge or, if it starts, the following one; zero means never.
	// Calls do not overlap, and none is made once the race is decided. It must
	// not block.
	Due(n int) (start bool, askAgain time.Duration)

	// Run sends request n, and must return soon after ctx ends. A result that is not
	// good never beats a request that is still running.
	Run(ctx context.Context, n int) (result T, good bool)

	// Discard receives every result that Race does not return, possibly after
	// it has returned.
	Discard(result T)
}

// Race runs the original on the calling goroutine, and asks about a first hedge
// after delay; zero means never. It returns the first good result and its number,
// and cancels the others. If the original fails, and no hedge succeeds within
// 10 s of that, it returns the original's failure.
//
// The returned request's context lasts until release is called, so that its result
// can go on streaming.
func Race[T any](ctx context.Context, delay time.Duration, contest Contest[T]) (result T, winner int, release context.CancelFunc) {
	return race.Run(ctx, delay, MaxLegs, contest)
}
