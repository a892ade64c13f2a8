package ecsclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
)

// RunTasks launches one task for each item of the job, waits until all have
// stopped, and returns their outcomes in the order of the items. It calls
// RunTask, ListTasks and DescribeTasks, and StopTask only for StopOnCancel and
// TaskTimeout. The client need not have Evenkeel installed, but is then throttled, and slower.
//
// Running a job again, even after its process was killed, adopts its tasks
// instead of launching them twice. ECS forgets a task about an hour after it stops.
// An item that may have run before that is [Lost], and the error is [ErrLost]. Only
// with [RunOptions.Journal] can the runner always tell which items those are.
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
	r.api = waiter.api
	if err := r.openJournal(ctx); err != nil {
		return nil, fmt.Errorf("ecsclient: job %q: %w", job.Key, err)
	}
	r.takeFinished()
	r.waiting = waiter.subscribe(r.cluster(), watchRules{
		WaitOptions: r.options.WaitOptions, timeLimit: r.options.TaskTimeout, eager: r.options.MaxInFlight > 0 && r.options.MaxInFlight < len(r.items),
	})

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // if a callback panics
	running.Go(func() {
		defer close(r.events.ready)
		err = r.complete(ctx)
	})
	r.deliverEvents()
	if err != nil {
		return r.outcomes, fmt.Errorf("ecsclient: job %q: %w", job.Key, err)
	}
	return r.outcomes, nil
}

func (r *run) complete(ctx context.Context) error {
	err := r.drive(ctx)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	err = errors.Join(err, r.writeLast(ctx, err))
	// After a first scan that ECS refused, there is no way to find the tasks.
	mayStop := (r.scanned || ctx.Err() != nil) && !errors.Is(err, ErrJournalHeld)
	if err != nil && r.options.StopOnCancel && mayStop {
		err = errors.Join(err, r.stopAll(context.WithoutCancel(ctx)))
	}
	if r.scribe.writer != nil {
		err = errors.Join(err, r.scribe.writer.Close())
	}
	return errors.Join(err, r.refusal, r.lostError())
}

// run is the state of one call to RunTasks. One goroutine touches it. Each launch
// has a goroutine of its own, which sends back a reply, and the caller's delivers
// the events.
type run struct {
	ledger
	job     *Job
	options RunOptions
	id      identity
	nonce   uint64
	started time.Time
	api     *api
	waiting *subscription
	past    past
	scribe  scribe

	keyVerified  bool // a task has shown that the key belongs to these parameters; until then, one call at a time
	scanComplete bool // a scan came late enough to show every earlier launch

	scanned bool // the first scan has ended

	// The first scan may miss new tasks, so a second follows at rescanAt: at
	// listedAt if launches wait for it, and otherwise before tokens can expire.
	listedAt, rescanAt time.Time

	chains      []*chain // at work, at most maxChains
	relaunches  []*chain // queued, by notBefore
	batches     []int    // queued
	heldBatches []int    // queued after the second scan
	unanswered  []*chain // at the run's end
	replies     chan reply
	calls       int // under way
	inFlight    int // tasks being watched, or asked for by those calls

	lastLaunch   time.Time
	refusedSince [causes]time.Time // with no launch since
	badRequests  int
	refusal      error // that ended all launching

	outage          outage
	launches        int // of first tasks
	failuresByGroup map[int]int
	events          eventQueue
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
	o.RelaunchDelay = cmp.Or(o.RelaunchDelay, defaultRelaunchDelay)
	if o.RelaunchIf == nil {
		o.RelaunchIf = RelaunchByDefault
	}
	id, digests, err := identify(job)
	if err != nil {
		return nil, fmt.Errorf("encoding the job's parameters: %w", err)
	}
	r := &run{
		ledger: newLedger(job, digests), past: past{launchedAt: map[int]time.Time{}}, job: job, options: o, id: id, nonce: rand.Uint64() | 1,
		started: time.Now(), replies: make(chan reply, maxChains),
		outage:          outage{anyStarted: slices.ContainsFunc(job.Finished, func(o Outcome) bool { return o.Status == Succeeded })},
		failuresByGroup: map[int]int{}, events: eventQueue{ready: make(chan struct{}, 1)},
	}
	return r, r.checkFinished()
}

func (r *run) drive(ctx context.Context) error {
	defer r.waiting.close()
	// A job that has nothing left to do needs no scan. After one, resume asks again.
	r.noticeEarlyStop(r.newAdoption())
	if r.reopen(); r.open == 0 {
		return nil
	}
	r.listedAt, r.rescanAt = listedAt(ctx, r.started), r.started.Add(oldJobAge)
	if err := r.adopt(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer r.drain()
	defer cancel()

	rescanDue := time.After(time.Until(r.rescanAt))
	for ctx.Err() == nil {
		due := r.dispatch(ctx)
		if r.open == 0 {
			return nil
		}
		r.scribe.write(ctx)
		holds, since := r.holds(), time.Now()
		var err error
		select {
		case <-ctx.Done():
		case <-due:
		case <-r.scribe.due:
			r.scribe.urgent = true
		case written := <-r.scribe.written:
			err = r.scribe.wrote(written)
		case <-rescanDue:
			if !r.scanComplete {
				err = r.rescan(ctx)
			}
		case rep := <-r.replies:
			err = r.judge(ctx, rep, r.receive(rep))
		case <-r.waiting.ready:
			err = r.takeUpdates()
		}
		for _, h := range holds {
			r.api.lose(h.cause, since, h.reason)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *run) cluster() string { return aws.ToString(r.job.Input.Cluster) }

func (r *run) watch(i int) {
	delete(r.scribe.announced, i)
	r.inFlight++
	r.outage.starting++
	r.waiting.watch(i, r.outcomes[i].ARN)
	r.emit(EventLaunched, r.outcomes[i])
}

func (r *run) takeUpdates() error {
	updates, err := r.waiting.take()
	var stop error
	for _, u := range updates {
		latest := u.arn == r.outcomes[u.item].ARN // or else a scan has found its relaunch
		if u.ending == nil {
			if r.outage.started(); latest {
				r.emit(EventRunning, r.outcomes[u.item])
			}
			continue
		}
		if r.inFlight--; !u.started {
			r.outage.starting--
		}
		if !latest {
			continue
		}
		if relaunched := r.end(u.item, u.ending, time.Now()); u.ending.Status != Succeeded && r.items[u.item].attempt == 0 {
			stop = cmp.Or(stop, r.countFailure(u.item, u.ending, relaunched))
		}
	}
	if r.open == 0 { // too late to stop early
		return err
	}
	return cmp.Or(err, stop)
}

func (r *run) finish(i int, e *ending) {
	r.items[i].state = finished
	r.open--
	if r.outcomes[i] = e.appliedTo(r.outcomes[i]); !r.outcomes[i].leftToRun() {
		delete(r.doubts, i)
	}
	r.emit(EventFinished, r.outcomes[i])
}
