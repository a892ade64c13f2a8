package ecsclient

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	smithytime "github.com/aws/smithy-go/time"
)

const (
	shortestPoll = 2 * time.Second
	longestPoll  = 30 * time.Second

	// missingTimeout is the longest wait that RunTask's documentation advises
	// for a new task to show.
	missingTimeout = 5 * time.Minute
)

// watch is one caller's wait for one task. Once added, it is the poller's.
type watch struct {
	*subscription
	item                int
	arn                 string
	since, missingSince time.Time
	done                bool
}

func (w *watch) over() bool { return w.done || w.abandoned() }

func (w *watch) finish(e *ending, err error) {
	w.done = true
	w.deliver(endedItem{w.item, w.arn, e}, err)
}

// poller describes the watched tasks of one cluster, on one goroutine.
type poller struct {
	api         *api
	cluster     string
	stop        context.CancelFunc
	subscribers int // under the Waiter's lock

	mu    sync.Mutex
	added []*watch
}

func startPoller(a *api, cluster string) *poller {
	// No caller's context will do: the others outlive it.
	ctx, cancel := context.WithCancel(context.Background())
	p := &poller{api: a, cluster: cluster, stop: cancel}
	go p.run(ctx)
	return p
}

func (p *poller) add(w *watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.added = append(p.added, w)
}

func (p *poller) run(ctx context.Context) {
	var watches []*watch
	refresh := func() {
		p.mu.Lock()
		watches, p.added = append(watches, p.added...), nil
		p.mu.Unlock()
		watches = slices.DeleteFunc(watches, (*watch).over)
	}
	for smithytime.SleepWithContext(ctx, pollInterval(watches)) == nil {
		refresh()
		for batch := range slices.Chunk(watches, maxPerDescribe) {
			p.poll(ctx, batch)
		}
		refresh()
	}
}

// pollInterval is half the mean age of the waits, so that short tasks are
// noticed soon and long ones cost few calls.
func pollInterval(watches []*watch) time.Duration {
	var total time.Duration
	now := time.Now()
	for _, w := range watches {
		total += min(now.Sub(w.since)/2, longestPoll)
	}
	return max(total/time.Duration(max(len(watches), 1)), shortestPoll)
}

func (p *poller) poll(ctx context.Context, batch []*watch) {
	batch = slices.DeleteFunc(slices.Clone(batch), (*watch).over)
	if len(batch) == 0 {
		return
	}
	arns := make([]string, len(batch))
	for i, w := range batch {
		arns[i] = w.arn
	}
	slices.Sort(arns)

	out, err := p.api.describe(ctx, p.cluster, slices.Compact(arns))
	switch {
	case err == nil:
		observe(batch, out)
	case !isBadRequest(err):
		for _, w := range batch {
			w.finish(nil, err)
		}
	case len(batch) == 1:
		_, message := apiError(err)
		batch[0].finish(&ending{status: Lost, reason: message}, nil)
	default: // one malformed ARN fails the whole call
		p.poll(ctx, batch[:len(batch)/2])
		p.poll(ctx, batch[len(batch)/2:])
	}
}

func observe(batch []*watch, out *ecs.DescribeTasksOutput) {
	// A task can be named by its ID, or by an ARN with or without the cluster.
	tasks, reasons := map[string]*types.Task{}, map[string]string{}
	for i := range out.Tasks {
		tasks[path.Base(aws.ToString(out.Tasks[i].TaskArn))] = &out.Tasks[i]
	}
	for _, failure := range out.Failures {
		reasons[path.Base(aws.ToString(failure.Arn))] = aws.ToString(failure.Reason)
	}
	for _, w := range batch {
		id := path.Base(w.arn)
		switch task := tasks[id]; {
		case task != nil:
			w.missingSince = time.Time{}
			if e, err := endingOf(task, w.container); e != nil || err != nil {
				w.finish(e, err)
			}
		case w.missingSince.IsZero():
			w.missingSince = time.Now()
		case time.Since(w.missingSince) >= missingTimeout:
			reason := fmt.Sprintf("the task has been %s for %v", cmp.Or(reasons[id], "MISSING"), missingTimeout)
			w.finish(&ending{status: Lost, reason: reason}, nil)
		}
	}
}
