package ecsclient

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
)

// WaitOptions configures [Waiter.Wait], and the waiting of [RunTasks].
type WaitOptions struct {
	// Container names the container whose exit code decides, since sidecars
	// often exit 137. If it is empty, every container must exit 0, except those
	// that AWS adds, such as GuardDuty's agent.
	Container string

	// OnOutcome, if set, receives each outcome as it becomes known, on the
	// calling goroutine. It never receives an Unfinished one. A slow one holds up
	// nothing else, and its last call ends before Wait or RunTasks returns.
	OnOutcome func(Outcome)

	// LogGroup and LogStreamPrefix are the awslogs-group and awslogs-stream-prefix
	// of the task definition, which ECS does not show with a task. With them, an
	// Outcome names its log stream.
	LogGroup, LogStreamPrefix string
}

// Waiter waits for tasks to stop, for as long as they run. All its callers share
// one round of DescribeTasks calls for each cluster, 100 tasks to a call. Rounds
// are 2 to 30 seconds apart: the older the waits, the longer. A task that is
// MISSING for 5 minutes is Lost.
//
// A Waiter is safe for concurrent use and needs no closing.
type Waiter struct {
	api *api

	mu      sync.Mutex
	pollers map[string]*poller // by cluster, while it has subscribers
}

// NewWaiter returns a Waiter that calls DescribeTasks with the client.
func NewWaiter(client *ecs.Client) *Waiter {
	return &Waiter{api: &api{client: client}, pollers: map[string]*poller{}}
}

// Wait returns one outcome for each task, given by ARN or ID. An empty cluster
// is the default one.
//
// A task that fails is no error. Wait returns one if ctx ends, ECS refuses the
// calls, or every call has failed for 15 minutes. The outcomes so far come with it.
func (w *Waiter) Wait(ctx context.Context, cluster string, tasks []string, optFns ...func(*WaitOptions)) ([]Outcome, error) {
	if w.api == nil || w.api.client == nil {
		return nil, errNilClient
	}
	var o WaitOptions
	for _, fn := range optFns {
		fn(&o)
	}
	s := w.subscribe(cluster, watchRules{WaitOptions: o})
	defer s.close()

	outcomes := make([]Outcome, len(tasks))
	for i, arn := range tasks {
		outcomes[i] = Outcome{Item: i, Status: Unfinished, ARN: arn}
		s.watch(i, arn)
	}
	for open := len(tasks); open > 0; {
		select {
		case <-ctx.Done():
			return outcomes, ctx.Err()
		case <-s.ready:
		}
		updates, err := s.take()
		for _, u := range updates {
			if u.ending != nil {
				open--
				outcomes[u.item] = u.ending.appliedTo(outcomes[u.item])
				o.announce(outcomes[u.item])
			}
		}
		if err != nil && open > 0 {
			return outcomes, fmt.Errorf("ecsclient: %w", err)
		}
	}
	return outcomes, nil
}

func (o *WaitOptions) announce(outcome Outcome) {
	if o.OnOutcome != nil {
		o.OnOutcome(outcome.clone())
	}
}

// update is what a poller has learned of a task: that it started, or how it ended.
type update struct {
	item    int
	arn     string
	started bool
	ending  *ending // nil for the update that tells of the start
}

// watchRules is how one caller wants its tasks watched.
type watchRules struct {
	WaitOptions
	timeLimit time.Duration // zero for none
	eager     bool          // other tasks wait for these to end
}

// subscription is one caller's share in a poller, which never waits for it.
type subscription struct {
	poller *poller
	rules  watchRules
	ready  chan struct{} // there is something to take
	leave  func()

	mu      sync.Mutex
	updates []update
	err     error
	closed  bool
}

func (w *Waiter) subscribe(cluster string, rules watchRules) *subscription {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.pollers[cluster]
	if p == nil {
		p = startPoller(w.api, cluster)
		w.pollers[cluster] = p
	}
	p.subscribers++
	return &subscription{poller: p, rules: rules, ready: make(chan struct{}, 1), leave: func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if p.subscribers--; p.subscribers == 0 {
			delete(w.pollers, cluster)
			p.stop()
		}
	}}
}

func (s *subscription) watch(item int, arn string) {
	s.poller.add(&watch{subscription: s, item: item, arn: arn, since: time.Now()})
}

func (s *subscription) take() (updates []update, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	updates, s.updates = s.updates, nil
	return updates, s.err
}

func (s *subscription) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.leave()
}

func (s *subscription) abandoned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed || s.err != nil
}

// deliver takes an update, or the error that ends the whole wait.
func (s *subscription) deliver(u update, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.updates = append(s.updates, u)
	} else if s.err == nil {
		s.err = err
	}
	signal(s.ready)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
