package ecsclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"golang.org/x/sync/errgroup"
)

const (
	concurrentStops = 16

	cancelReason = "The job was cancelled"
)

// stopAll stops the job's tasks in rounds, because ECS may not find a new task,
// nor list one whose launch went unanswered, for missingTimeout.
func (r *run) stopAll(ctx context.Context) error {
	answers := map[string]error{} // by ARN
	start := time.Now()
	for pauses := newBackoff(); ; {
		lastRound := time.Since(start) >= missingTimeout
		tooNew, err := r.stopRound(ctx, answers)
		if err != nil && isTransient(err) {
			return err
		}
		if r.mayHaveUnknownTasks() && !lastRound {
			if scanErr := r.scan(ctx, r.newAdoption()); scanErr != nil {
				return errors.Join(err, scanErr)
			}
			r.scanned = true
		} else if !tooNew || lastRound {
			return err
		}
		_ = smithytime.SleepWithContext(ctx, min(pauses.NextBackOff(), 5*shortestPoll))
	}
}

func (r *run) mayHaveUnknownTasks() bool {
	return !r.scanned || slices.ContainsFunc(r.unanswered, func(c *chain) bool { return len(r.itemsToLaunch(c)) > 0 })
}

// stopRound calls StopTask for each task that has no final answer yet. It returns
// the first error of any round that still stands.
func (r *run) stopRound(ctx context.Context, answers map[string]error) (tooNew bool, first error) {
	mayBeNew := time.Since(r.lastLaunch) < missingTimeout
	errs := make([]error, len(r.items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentStops)
	for i, it := range r.items {
		arn := r.outcomes[i].ARN
		var asked bool
		if errs[i], asked = answers[arn]; it.state != launched || asked && !isBadRequest(errs[i]) {
			continue
		}
		group.Go(func() error {
			if errs[i] = r.api.stop(ctx, r.cluster(), arn, cancelReason); errs[i] != nil && isTransient(errs[i]) {
				return errs[i] // ECS is down: the other calls need not wait as long again
			}
			return nil
		})
	}
	down := group.Wait()
	for i, err := range errs {
		o := &r.outcomes[i]
		if r.items[i].state != launched {
			continue
		}
		if answers[o.ARN], o.Reason = err, "told to stop"; err != nil {
			o.Reason = "could not be stopped: " + err.Error()
			first = cmp.Or(first, fmt.Errorf("stopping task %s: %w", o.ARN, cmp.Or(down, err)))
			tooNew = tooNew || mayBeNew && isBadRequest(err)
		}
	}
	return tooNew, first
}
