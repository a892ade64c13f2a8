package ecsclient

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"
)

// ErrStoppedEarly is in the chain of the error that [RunTasks] returns when
// [RunOptions.EarlyStop] ends a job.
var ErrStoppedEarly = errors.New("evenkeel: stopped early, because nearly every task fails")

const (
	// With these, three relaunches outlast a fault of five minutes.
	defaultRelaunchDelay = 15 * time.Second
	relaunchDelayGrowth  = 4
	longestRelaunchDelay = 5 * time.Minute

	// outageFailures is how many tasks must fail to start, with none starting in
	// between, to be taken for an outage. Then one task is launched each
	// probeInterval, for longestOutage at most.
	outageFailures = 10
	probeInterval  = 5 * time.Second
	longestOutage  = 10 * time.Minute
)

// end relaunches or finishes an item whose latest task has ended, at about the
// given time unless ECS tells when.
func (r *run) end(i int, e *ending, about time.Time) (relaunched bool) {
	it, outcome := r.items[i], e.appliedTo(r.outcomes[i])
	delay := r.options.relaunchDelay(it.attempt - it.startedOver)
	switch mayBeAlive := strings.HasPrefix(e.Reason, unstoppableReason); {
	case e.Status != Succeeded && (it.owed || r.inDoubt(i)):
	case it.inherited && !mayBeAlive && r.triesAgain(&outcome):
		r.items[i].startedOver, delay = it.attempt+1, 0
	case e.Status == Succeeded, mayBeAlive, e.Reason == forgottenReason, it.attempt-it.startedOver >= r.options.Relaunches,
		!r.options.RelaunchIf(outcome.clone()):
		r.finish(i, e)
		return false
	}
	r.items[i].state, r.items[i].inherited = awaitingRelaunch, false
	r.emit(EventRelaunching, outcome)

	// Counting from the task's end lets a later run continue the delay.
	ended := e.StoppedAt
	if ended.IsZero() {
		ended = about
	}
	if ended.After(time.Now()) {
		ended = time.Now()
	}
	c := &chain{
		origin: origin{batch: i / r.batchSize, attempt: it.attempt + 1, lineage: it.lineage},
		item:   i, replaces: e, notBefore: ended.Add(delay),
	}
	if !r.scanComplete && r.mayBeUnlisted([]int{i}, time.Since(ended) > tokenLifetime) { // see holdBack
		r.rescanAt = r.listedAt
		c.notBefore = r.listedAt.Add(time.Second)
	}
	at := sort.Search(len(r.relaunches), func(j int) bool { return r.relaunches[j].notBefore.After(c.notBefore) })
	r.relaunches = slices.Insert(r.relaunches, at, c)
	return true
}

func (o *RunOptions) relaunchDelay(earlierRelaunches int) time.Duration {
	delay := o.RelaunchDelay
	for ; earlierRelaunches > 0 && delay < longestRelaunchDelay; earlierRelaunches-- {
		delay = min(delay*relaunchDelayGrowth, longestRelaunchDelay)
	}
	return delay
}

// failuresToStop is nine tenths of a group of EarlyStop tasks.
func (o *RunOptions) failuresToStop() int { return o.EarlyStop - o.EarlyStop/10 }

// outage notices when no task can start, as when the image cannot be pulled.
// Launching at full speed would then use up every item's relaunches.
type outage struct {
	anyStarted bool // so the job can work
	starting   int  // tasks that have neither started nor ended
	failures   int  // to start, since the last task did
	since      time.Time
	nextProbe  time.Time
}

func (o *outage) active() bool { return !o.since.IsZero() && time.Since(o.since) < longestOutage }

func (o *outage) started() { *o = outage{anyStarted: true, starting: o.starting - 1} }

// failedToStart waits for failures to outnumber the tasks that may yet start,
// since a few quick failures can come before any success.
func (o *outage) failedToStart() {
	if o.failures++; o.since.IsZero() && o.failures >= max(outageFailures, o.starting) {
		o.since = time.Now()
	}
}

// countFailure returns an error if the job should stop early. It is given only
// first tasks: relaunches would count a few bad items many times.
//
// Tasks are grouped in the order of their launches. In the order of their ends,
// quick failures would hide slow successes.
func (r *run) countFailure(i int, e *ending, relaunched bool) error {
	if relaunched && e.Status == FailedToStart {
		r.outage.failedToStart()
		if r.outage.anyStarted && (r.outage.since.IsZero() || r.outage.active()) {
			return nil // tasks have started before, so this may pass
		}
	}
	size := r.options.EarlyStop
	if size == 0 || r.items[i].launchNumber == 0 || relaunched && e.Status == Interrupted {
		return nil
	}
	group := (r.items[i].launchNumber - 1) / size
	if r.failuresByGroup[group]++; r.failuresByGroup[group] < r.options.failuresToStop() {
		return nil
	}
	return fmt.Errorf("%w: %d of %d launched in a row did; item %d %s: %s", ErrStoppedEarly, r.failuresByGroup[group], size, i, e.Status, e.Reason)
}
