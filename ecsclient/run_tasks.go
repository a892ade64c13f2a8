package ecsclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
)

// RunTasks launches one task for each item of the job, waits until all have
// stopped, and returns their outcomes in the order of the items. It calls
// RunTask, ListTasks and DescribeTasks, and StopTask only for StopOnCancel. The
// client need not have Evenkeel installed, but is then throttled, and slower.
//
// Running a job again, even after its process was killed, adopts its tasks
// instead of launching them twice. That holds for as long as ECS remembers a
// task, which is about an hour after it stops. Past that the promise is at least
// once, unless the item is in [Job.Finished].
//
// An item that fails is no error: look at each Status. Unless the input was
// invalid, an error comes with the outcomes so far, which hold the ARN of every
// task launched: when ctx ends, launches that have left get 30 seconds to answer.
func RunTasks(ctx context.Context, client *ecs.Client, job Job, optFns ...func(*RunOptions)) ([]Outcome, error) {
	if client == nil {
		return nil, errNilClient
	}
	r, err := newRun(&job, optFns)
	if err != nil {
		return nil, fmt.Errorf("ecsclient: %w", err)
	}
	waiter := NewWaiter(client)
	r.api, r.waiting = waiter.api, waiter.subscribe(aws.ToString(job.Input.Cluster), r.options.Container)

	err = r.drive(ctx)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if err = errors.Join(err, r.refusal); err == nil {
		return r.outcomes, nil
	}
	if ctx.Err() != nil && r.options.StopOnCancel {
		err = errors.Join(err, r.stopTasks(context.WithoutCancel(ctx)))
	}
	return r.outcomes, fmt.Errorf("ecsclient: job %q: %w", job.Key, err)
}

// run is the state of one call to RunTasks. Only the caller's goroutine touches
// it: each launch has a goroutine of its own, which sends back a reply.
type run struct {
	ledger
	job     *Job
	options RunOptions
	id      identity
	nonce   uint64
	started time.Time
	api     *api
	waiting *subscription

	keyVerified  bool // a task has shown that the key belongs to these parameters; until then, one call at a time
	scanComplete bool // a scan came late enough to show every earlier launch

	chains     []*chain // at work, at most maxChains
	relaunches []*chain // queued, ahead of nextBatch
	nextBatch  int
	replies    chan reply
	calls      int // under way
	inFlight   int // tasks being watched, or asked for by those calls

	lastLaunch  time.Time
	noRoomSince time.Time
	badRequests int
	refusal     error // that ended all launching
}

func newRun(job *Job, optFns []func(*RunOptions)) (*run, error) {
	var o RunOptions
	for _, fn := range optFns {
		fn(&o)
	}
	if err := cmp.Or(job.validate(), o.validate()); err != nil {
		return nil, err
	}
	o.RoomTimeout = cmp.Or(o.RoomTimeout, defaultRoomTimeout)
	id, err := identify(job)
	if err != nil {
		return nil, fmt.Errorf("encoding the job's parameters: %w", err)
	}
	return &run{
		ledger: newLedger(job), job: job, options: o, id: id, nonce: rand.Uint64() | 1,
		started: time.Now(), replies: make(chan reply, maxChains),
	}, nil
}

func (r *run) drive(ctx context.Context) error {
	defer r.waiting.close()
	if r.open == 0 {
		return nil
	}
	if err := r.adopt(ctx, false); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer r.drain()
	defer cancel()

	// The first scan may have missed new tasks. Look again before their tokens can expire.
	recheck := time.After(oldJobAge)
	for ctx.Err() == nil {
		due := r.dispatch(ctx)
		if r.open == 0 {
			return nil
		}
		var err error
		select {
		case <-ctx.Done():
		case <-due:
		case <-recheck:
			if !r.scanComplete && r.mayLaunch() {
				err = r.adopt(ctx, true)
			}
		case rep := <-r.replies:
			err = r.judge(ctx, rep, r.receive(rep))
		case <-r.waiting.ready:
			err = r.takeEndings()
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *run) watch(i int) {
	r.inFlight++
	r.waiting.watch(i, r.outcomes[i].ARN)
}

func (r *run) takeEndings() error {
	ended, err := r.waiting.take()
	r.inFlight -= len(ended)
	for _, e := range ended {
		if e.arn == r.outcomes[e.item].ARN { // or else a scan has found its relaunch
			r.end(e.item, e.ending)
		}
	}
	return err
}

// end handles the end of an item's latest task.
func (r *run) end(i int, e *ending) {
	it := r.items[i]
	if !e.relaunchable || it.attempt >= r.options.Relaunches {
		r.finish(i, e)
		return
	}
	next := origin{batch: i / r.batchSize, attempt: it.attempt + 1, lineage: it.lineage}
	r.relaunches = append(r.relaunches, &chain{origin: next, item: i, replaces: e})
}

func (r *run) finish(i int, e *ending) {
	r.items[i].state = finished
	r.open--
	e.applyTo(&r.outcomes[i])
	r.options.announce(r.outcomes[i])
}
