package ecsclient

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	smithytime "github.com/aws/smithy-go/time"
)

const (
	// listingDelay is how long a new task is assumed to take, at most, to be listed.
	listingDelay = time.Minute

	// oldJobAge is well under the hour that a client token lasts at least.
	oldJobAge = 30 * time.Minute
)

// adoption collects what scans of the cluster have found.
type adoption struct {
	endings map[int]*ending // by item; nil for a task that has not stopped
	others  map[string]bool // tasks that need no second look
	old     bool            // a task is older than oldJobAge
}

// adopt takes over the tasks of earlier runs.
//
// A task that is too new to be listed is found through its client token, but
// only while no earlier token of its chain has expired. Where one may have, the
// cluster is scanned again after listingDelay. With onlyRescan, the first scan is
// left out.
func (r *run) adopt(ctx context.Context, onlyRescan bool) error {
	found := &adoption{endings: map[int]*ending{}, others: map[string]bool{}}
	if r.keyVerified { // in the middle of a run
		for _, o := range r.outcomes {
			found.others[o.ARN] = true
		}
	}
	rescan := onlyRescan
	if !onlyRescan {
		if err := r.scan(ctx, found); err != nil {
			return err
		}
		rescan = (found.old || len(r.job.Finished) > 0) && r.mayLaunch()
	}
	if rescan {
		if err := smithytime.SleepWithContext(ctx, listingDelay-time.Since(r.started)); err != nil {
			return err
		}
		if err := r.scan(ctx, found); err != nil {
			return err
		}
		r.scanComplete = true
	}
	for _, i := range slices.Sorted(maps.Keys(found.endings)) {
		if e := found.endings[i]; e != nil {
			r.end(i, e)
		} else {
			r.watch(i)
		}
	}
	return nil
}

func (r *run) mayLaunch() bool {
	return r.options.Relaunches > 0 || slices.ContainsFunc(r.items, func(it item) bool { return it.state == unlaunched })
}

// scan reads the whole cluster, because ListTasks matches startedBy only exactly,
// and not together with the status that shows stopped tasks.
func (r *run) scan(ctx context.Context, found *adoption) error {
	// In this order, a task that stops meanwhile is in at least one list.
	for _, status := range []types.DesiredStatus{types.DesiredStatusRunning, types.DesiredStatusStopped} {
		pages := ecs.NewListTasksPaginator(r.api.client, &ecs.ListTasksInput{Cluster: r.job.Input.Cluster, DesiredStatus: status})
		var arns []string
		for pages.HasMorePages() {
			page, err := persist(ctx, r.api, pages.NextPage)
			if err != nil {
				return fmt.Errorf("looking for the tasks of earlier runs: %w", err)
			}
			arns = append(arns, page.TaskArns...)
		}
		if err := r.examine(ctx, arns, found, status == types.DesiredStatusRunning); err != nil {
			return err
		}
	}
	return nil
}

// examine describes listed tasks. A running one that is MISSING is new, and is
// asked for again; a stopped one has just been forgotten.
func (r *run) examine(ctx context.Context, arns []string, found *adoption, running bool) error {
	arns = slices.DeleteFunc(arns, func(arn string) bool { return found.others[arn] })
	for pauses := newBackoff(); ; {
		var missing []string
		for batch := range slices.Chunk(arns, maxPerDescribe) {
			out, err := r.api.describe(ctx, aws.ToString(r.job.Input.Cluster), batch)
			if err != nil {
				return fmt.Errorf("looking for the tasks of earlier runs: %w", err)
			}
			for i := range out.Tasks {
				if err := r.consider(&out.Tasks[i], found); err != nil {
					return err
				}
			}
			for _, failure := range out.Failures {
				missing = append(missing, aws.ToString(failure.Arn))
			}
		}
		if arns = missing; !running || len(arns) == 0 || time.Since(r.started) >= listingDelay {
			return nil
		}
		if err := smithytime.SleepWithContext(ctx, min(pauses.NextBackOff(), shortestPoll)); err != nil {
			return err
		}
	}
}

func (r *run) consider(task *types.Task, found *adoption) error {
	arn := aws.ToString(task.TaskArn)
	from, ours, err := r.id.parse(aws.ToString(task.StartedBy))
	if err != nil {
		return fmt.Errorf("%w: see task %s", err, arn)
	}
	if !ours {
		found.others[arn] = true
		return nil
	}
	r.keyVerified = true
	found.old = found.old || task.CreatedAt != nil && time.Since(*task.CreatedAt) > oldJobAge
	i, latest := r.record(arn, from)
	if _, again := found.endings[i]; latest || again && r.outcomes[i].ARN == arn {
		found.endings[i], err = endingOf(task, r.options.Container)
	}
	return err
}
