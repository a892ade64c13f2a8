package ecsclient_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// launch starts tasks as another program would, in no time.
func (w *world) launch(t *testing.T, cluster string, n int) []string {
	w.Unlimited = true
	before := len(w.Launched())
	for ; n > 0; n -= 10 {
		in := fargate(int32(min(n, 10)))
		in.Cluster = &cluster
		_, err := plain(w.Tasks).RunTask(t.Context(), in)
		require.NoError(t, err)
	}
	return w.arns()[before:]
}

func (w *world) wait(t *testing.T, arns []string, optFns ...func(*ecsclient.WaitOptions)) ([]ecsclient.Outcome, error) {
	return ecsclient.NewWaiter(paced(t, w.ecs)).Wait(t.Context(), "batch", arns, optFns...)
}

func TestCallersShareRounds(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.ecs.Latency = nil
		w.everyTask(sim.TaskPlan{Lasts: 5 * time.Second})
		var mu sync.Mutex
		rounds := map[time.Time]int{}
		w.ecs.Observe = func(call sim.ECSCall, _ bool) {
			var in struct {
				Cluster string
				Tasks   []string
			}
			assert.NoError(t, json.Unmarshal(call.Body, &in))
			assert.Len(t, in.Tasks, 100)
			for _, arn := range in.Tasks {
				assert.Equal(t, in.Cluster, path.Base(path.Dir(arn)))
			}
			mu.Lock()
			defer mu.Unlock()
			rounds[call.Time]++
		}
		waiter, start := ecsclient.NewWaiter(paced(t, w.ecs)), time.Now().UTC()
		var callers sync.WaitGroup
		for _, cluster := range []string{"a", "b"} {
			for _, arn := range w.launch(t, cluster, 1000) {
				callers.Go(func() {
					outcomes, err := waiter.Wait(t.Context(), cluster, []string{arn})
					assert.NoError(t, err)
					want := ecsclient.Outcome{Status: ecsclient.Succeeded, ARN: arn, StartedAt: start, StoppedAt: start.Add(5 * time.Second)}
					assert.Equal(t, []ecsclient.Outcome{want}, outcomes)
				})
			}
		}
		callers.Wait()
		assert.Len(t, rounds, 3)
		for _, calls := range rounds {
			assert.Equal(t, 20, calls)
		}
	})
}

func TestOneCallerHarmsNoOther(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		arns, waiter := w.launch(t, "batch", 50), ecsclient.NewWaiter(plain(w.ecs))
		var callers sync.WaitGroup
		defer callers.Wait()
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 2010*time.Millisecond) // during a shared call
			defer cancel()
			outcomes, err := waiter.Wait(ctx, "batch", arns[:5])
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, tally{ecsclient.Unfinished: 5}, statuses(outcomes))
		})
		callers.Go(func() {
			outcomes, err := waiter.Wait(t.Context(), "batch", []string{"nonsense", "", path.Base(arns[0])})
			assert.NoError(t, err)
			assert.Equal(t, tally{ecsclient.Lost: 2, ecsclient.Succeeded: 1}, statuses(outcomes))
			assert.Contains(t, outcomes[0].Reason, "taskId length")
		})
		callers.Go(func() {
			_, err := waiter.Wait(t.Context(), "batch", arns, func(o *ecsclient.WaitOptions) { o.Container = "mian" })
			assert.ErrorContains(t, err, `Container is "mian"`)
		})
		outcomes, err := waiter.Wait(t.Context(), "batch", arns)
		require.NoError(t, err)
		assert.Equal(t, tally{ecsclient.Succeeded: 50}, statuses(outcomes))
	})
}

func TestWait(t *testing.T) {
	sidecar := map[string]int{"main": 0, "sidecar": 137}
	for _, c := range []struct {
		plan      sim.TaskPlan
		container string
		status    ecsclient.Status
		exitCode  int
	}{
		{plan: sim.TaskPlan{Hidden: 20 * time.Second, Lasts: time.Minute}, status: ecsclient.Succeeded},
		{plan: sim.TaskPlan{Vanishes: 10 * time.Second, Lasts: time.Minute}, status: ecsclient.Lost},
		{plan: sim.TaskPlan{Pending: time.Minute, Lasts: time.Minute}, status: ecsclient.Succeeded},
		{plan: sim.TaskPlan{StopCode: "TaskFailedToStart"}, status: ecsclient.FailedToStart},
		{plan: sim.TaskPlan{StopCode: "SpotInterruption"}, status: ecsclient.Interrupted},
		{plan: sim.TaskPlan{StopCode: "UserInitiated", ExitCodes: sidecar}, status: ecsclient.Interrupted, exitCode: 137},
		{plan: sim.TaskPlan{ExitCodes: sidecar}, status: ecsclient.ExitedNonZero, exitCode: 137},
		{plan: sim.TaskPlan{ExitCodes: sidecar}, container: "main", status: ecsclient.Succeeded},
	} {
		simulate(t, fmt.Sprint(c), func(t *testing.T, w *world) {
			w.everyTask(c.plan)
			outcomes, err := w.wait(t, w.launch(t, "batch", 1), func(o *ecsclient.WaitOptions) { o.Container = c.container })
			require.NoError(t, err)
			assert.Equal(t, c.status, outcomes[0].Status)
			assert.Equal(t, c.exitCode, outcomes[0].ExitCode)
			assert.Equal(t, c.status == ecsclient.Succeeded, outcomes[0].Reason == "")
		})
	}
	simulate(t, "a three-hour task", func(t *testing.T, w *world) {
		w.everyTask(sim.TaskPlan{Lasts: 3 * time.Hour})
		outcomes, err := w.wait(t, w.launch(t, "batch", 1))
		require.NoError(t, err)
		assert.Equal(t, ecsclient.Succeeded, outcomes[0].Status)
		assert.WithinRange(t, w.Launched()[0].Ends(), time.Now().Add(-31*time.Second), time.Now())
	})
	simulate(t, "ten throttled minutes fail no task", func(t *testing.T, w *world) {
		arns, until := w.launch(t, "batch", 150), time.Now().Add(10*time.Minute)
		w.failing("DescribeTasks", func(_ int64, call sim.ECSCall) *sim.APIError {
			if call.Time.Before(until) {
				return sim.Throttling
			}
			return nil
		})
		outcomes, err := w.wait(t, arns)
		require.NoError(t, err)
		assert.Equal(t, tally{ecsclient.Succeeded: 150}, statuses(outcomes))
	})
	simulate(t, "AccessDenied ends it at once", func(t *testing.T, w *world) {
		calls := w.failingAlways("DescribeTasks", "AccessDeniedException", "not authorized")
		arns := w.launch(t, "batch", 500)
		outcomes, err := w.wait(t, arns)
		assert.ErrorContains(t, err, "AccessDenied")
		assert.Equal(t, arns, arnsOf(outcomes))
		assert.EqualValues(t, 1, calls.Load())
	})
	simulate(t, "no tasks, no call", func(t *testing.T, w *world) {
		_, err := w.wait(t, nil)
		assert.NoError(t, err)
		assert.Empty(t, w.Calls())
	})
}
