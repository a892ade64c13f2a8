package fleet

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/engine"
)

var onePerSecond = adaptive.Limit{Burst: 2, Rate: 1}

// emptied returns a bucket of one token a second whose next is a second away.
func (p *process) emptied() *engine.Bucket {
	b := p.bucket("slow", onePerSecond)
	require.NoError(p.world.t, take(p.world.t.Context(), b, 1.925))
	return b
}

// busy keeps callers calling until the returned function stops them.
func (p *process) busy(callers int) (admitted *atomic.Int64, stop func()) {
	return p.busyWith(p.world.t.Context(), callers)
}

func (p *process) busyWith(ctx context.Context, callers int) (admitted *atomic.Int64, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	admitted = new(atomic.Int64)
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			err := p.call(ctx, 1)
			for ; err == nil; err = p.call(ctx, 1) {
				admitted.Add(1)
			}
			assert.ErrorIs(p.world.t, err, context.Canceled)
		})
	}
	return admitted, func() { cancel(); wg.Wait() }
}

// rateOver measures how fast a counter grows.
func rateOver(span time.Duration, counter *atomic.Int64) float64 {
	before := counter.Load()
	time.Sleep(span)
	return float64(counter.Load()-before) / span.Seconds()
}

func TestWaitersLeaveInOrderAndARetryKeepsItsPlace(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		b := w.member().emptied()
		order := make(chan int, 11)
		var retried engine.Call
		require.NoError(t, retried.Wait(t.Context(), engine.Cost{Bucket: b, Tokens: 1}))
		for i := 1; i <= 10; i++ {
			time.Sleep(time.Millisecond)
			go func() {
				assert.NoError(t, take(t.Context(), b, 1))
				order <- i
			}()
		}
		time.Sleep(100 * time.Millisecond)
		require.NoError(t, retried.Wait(t.Context(), engine.Cost{Bucket: b, Tokens: 1}))
		order <- 0
		for want := range 11 {
			assert.Equal(t, want, <-order)
		}
	})
}

func TestBusyProcessesTakeTurnsAndIdleOnesHoldNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		many, stopMany := w.member().busy(200)
		few, stopFew := w.member().busy(2)
		defer stopMany()
		time.Sleep(time.Second)
		assert.InDelta(t, 10, rateOver(5*time.Second, few), 0.5)
		stopFew()
		time.Sleep(200 * time.Millisecond)
		assert.InDelta(t, 20, rateOver(5*time.Second, many), 0.5)
		assert.Zero(t, w.throttled.Load())
	})
}

func TestACallTakesAllItsBucketsOrNone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.member()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(500*time.Millisecond, cancel)
		failed := make(chan error)
		costs := []engine.Cost{{Bucket: p.emptied(), Tokens: 1}, {Bucket: p.reads, Tokens: 90}}
		go func() { failed <- new(engine.Call).Wait(ctx, costs...) }()

		time.Sleep(100 * time.Millisecond)
		require.NoError(t, take(t.Context(), w.member().reads, 98))
		assert.Less(t, w.elapsed(), 200*time.Millisecond, "the waiter holds nothing of the full bucket")
		require.ErrorIs(t, <-failed, context.Canceled)

		require.NoError(t, new(engine.Call).Wait(t.Context(), costs...))
		assert.InDelta(t, 4.6, w.elapsed().Seconds(), 0.1)
		require.NoError(t, take(t.Context(), w.member().reads, 20))
		assert.InDelta(t, 5.6, w.elapsed().Seconds(), 0.1)
	})
}

func TestCancelledWaitersCostNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		b := w.member().emptied()
		for range 20 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(20*time.Millisecond, cancel)
			err := take(ctx, b, 1)
			var ended *adaptive.WaitError
			require.ErrorAs(t, err, &ended)
			assert.Equal(t, &adaptive.WaitError{Bucket: "ECS slow", Waited: 20 * time.Millisecond, Err: context.Canceled}, ended)
		}
		time.Sleep(20 * time.Millisecond)
		require.NoError(t, take(t.Context(), w.member().bucket("slow", onePerSecond), 1))
		assert.InDelta(t, 1, w.elapsed().Seconds(), 0.05)
		assert.Zero(t, b.Stats().Waiting)
	})
}

func TestAGrantForAWaiterThatLeftIsRefunded(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.setLatency(20 * time.Millisecond)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Millisecond, cancel)
		require.ErrorIs(t, take(ctx, w.member().reads, 98), context.Canceled)
		time.Sleep(500 * time.Millisecond)
		require.NoError(t, take(t.Context(), w.member().reads, 98))
		assert.Less(t, w.elapsed(), time.Second)
	})
}

func TestOnlyADeadlineThatTheHeadOfTheQueueWouldMissIsRefusedAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		b := w.member().emptied()
		hopeless, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
		defer cancel()
		for _, bucket := range []*engine.Bucket{b, w.member().bucket("slow", onePerSecond)} { // the second has yet to ask the store
			var ended *adaptive.WaitError
			require.ErrorAs(t, take(hopeless, bucket, 1), &ended)
			assert.ErrorIs(t, ended, context.DeadlineExceeded)
			assert.Greater(t, ended.Needed, 900*time.Millisecond)
		}
		assert.Less(t, w.elapsed(), 100*time.Millisecond)

		time.Sleep(10 * time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), 3500*time.Millisecond)
		defer cancel()
		var granted atomic.Int64
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				if err := take(ctx, b, 1); err == nil {
					granted.Add(1)
				} else if assert.ErrorIs(t, err, context.DeadlineExceeded) {
					assert.Greater(t, w.elapsed(), 3500*time.Millisecond, "a pool of workers must not burn through its job")
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 3, granted.Load())
		assert.Less(t, w.commands.Load(), int64(15))
	})
}

func TestOptionalRequestsNeverWaitButPay(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		b := w.member().bucket("slow", adaptive.Limit{Burst: 4, Rate: 1})
		require.NoError(t, take(t.Context(), b, 1))
		before := w.elapsed()
		assert.Equal(t, []bool{true, true, false}, []bool{b.TryTake(), b.TryTake(), b.TryTake()})
		assert.Equal(t, before, w.elapsed())
		assert.EqualValues(t, 3, b.Stats().Attempts)

		time.Sleep(20 * time.Millisecond)
		require.NoError(t, take(t.Context(), w.member().bucket("slow", adaptive.Limit{Burst: 4, Rate: 1}), 2))
		assert.InDelta(t, 1.08, w.elapsed().Seconds(), 0.05)
	})
}

// A slow logger holds the exchange up between the news of one bucket and that of the next.
func TestAnOptionalRequestCannotSpendATokenThatWasJustGranted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var logged atomic.Bool
		slowly := func([]string, slog.Attr) slog.Attr {
			logged.Store(true)
			time.Sleep(100 * time.Millisecond)
			return slog.Attr{}
		}
		p := w.process(engine.Common{Fleet: w.store, Logger: slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: slowly}))})
		b := p.bucket("slow", adaptive.Limit{Burst: 2, Rate: 0.01})
		require.NoError(t, take(t.Context(), b, 1))
		w.refuse(20, w.member())
		time.Sleep(5 * time.Second) // the rest after that cut

		require.NoError(t, new(engine.Call).Wait(t.Context(), engine.Cost{Bucket: p.reads, Tokens: 1}, engine.Cost{Bucket: b, Tokens: 1}))
		assert.False(t, b.TryTake())
		assert.True(t, logged.Load())
	})
}

func TestTheReportTellsWaitsForTokensFromRoundTrips(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.setLatency(5 * time.Millisecond)
		p := w.member()
		b := p.emptied()
		assert.Nil(t, p.Report().Bottleneck)

		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				assert.NoError(t, new(engine.Call).Wait(t.Context(), engine.Cost{Bucket: p.reads, Tokens: 1}, engine.Cost{Bucket: b, Tokens: 1}))
			})
		}
		wg.Wait()
		row := p.Report().Bottleneck
		require.Equal(t, "slow", row.Name)
		assert.EqualValues(t, 4, row.Calls)
		assert.InDelta(t, 1+2+3, row.Waited.Seconds(), 0.1)
		assert.InDelta(t, 3, row.Blocked.Seconds(), 0.1)
		assert.Zero(t, p.reads.Row().Blocked)
	})
}

func TestShareScalesTheSharedBucketAndWorkersDoesNot(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		fleet := w.processes(2, engine.Common{Fleet: w.store, Share: 0.5, Workers: 8})
		w.work(fleet, 8, 1, each(75))
		assert.InDelta(t, 10, w.elapsed().Seconds(), 0.2)
		assert.InDelta(t, 10, fleet[0].reads.Row().CurrentRate, 1e-9)
	})
}

func TestTheLowestLimitAppliesWhileItIsStated(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		bold := w.member()
		_, stopBold := bold.busy(4)
		_, stopModest := w.process(engine.Common{Fleet: w.store, Share: 0.25}).busy(4)
		defer stopBold()
		time.Sleep(40 * time.Second)
		assert.InDelta(t, 5, rateOver(4*time.Second, &w.admitted), 0.5)
		assert.Equal(t, []string{noteDiffers}, bold.Report().Notes)
		stopModest()
		time.Sleep(31 * time.Second)
		assert.InDelta(t, 20, rateOver(4*time.Second, &w.admitted), 0.5)
	})
}

func TestACallDoesNotInheritTheWaitOfOneThatPaidOtherBuckets(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.member()
		slow := p.bucket("slow", adaptive.Limit{Burst: 1, Rate: 0.05})
		require.NoError(t, take(t.Context(), slow, 1))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		go func() {
			_ = new(engine.Call).Wait(ctx, engine.Cost{Bucket: p.reads, Tokens: 1}, engine.Cost{Bucket: slow, Tokens: 1})
		}()
		time.Sleep(100 * time.Millisecond)
		require.NoError(t, take(t.Context(), p.reads, 1))
		assert.Less(t, w.elapsed(), 1200*time.Millisecond)
	})
}
