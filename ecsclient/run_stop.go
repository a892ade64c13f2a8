package ecsclient

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	smithytime "github.com/aws/smithy-go/time"
	"golang.org/x/sync/errgroup"
)

const concurrentStops = 16

// stopTasks asks ECS to stop the task of every open item.
func (r *run) stopTasks(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentStops)
	errs := make([]error, len(r.items))
	for i := range r.items {
		if r.items[i].state != launched {
			continue
		}
		group.Go(func() error {
			o := &r.outcomes[i]
			o.Reason = "told to stop"
			if err := r.stopTask(ctx, o.ARN); err != nil {
				o.Reason, errs[i] = "could not be stopped: "+err.Error(), fmt.Errorf("stopping task %s: %w", o.ARN, err)
				if isTransient(err) { // ECS is down: the other calls need not wait as long again
					return errs[i]
				}
			}
			return nil
		})
	}
	outage := group.Wait()
	return cmp.Or(outage, cmp.Or(errs...))
}

// stopTask allows for a task that is too new to be found.
func (r *run) stopTask(ctx context.Context, arn string) error {
	in := &ecs.StopTaskInput{Cluster: r.job.Input.Cluster, Task: &arn, Reason: new("The job was cancelled")}
	for pauses := newBackoff(); ; {
		_, err := persist(ctx, r.api, withInput(r.api.client.StopTask, in))
		if !isBadRequest(err) || time.Since(r.lastLaunch) >= listingDelay || smithytime.SleepWithContext(ctx, pauses.NextBackOff()) != nil {
			return err
		}
	}
}
