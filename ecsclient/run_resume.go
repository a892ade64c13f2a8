package ecsclient

import (
	"fmt"
	"strings"
	"time"
)

// past is what saved outcomes and the journal tell of earlier runs, beyond each item's latest task.
type past struct {
	begun        time.Time // the earliest sign of the job; zero if there is none
	journaled    bool      // the journal has records of tasks
	writtenAhead bool      // so it knows of every launch
	stoppedEarly bool
	launchedAt   map[int]time.Time // of the tasks that were not seen to end
}

func (p *past) sawAt(t time.Time) {
	if !t.IsZero() && (p.begun.IsZero() || t.Before(p.begun)) {
		p.begun = t
	}
}

// age is zero for a job that is not known to have begun.
func (p *past) age() time.Duration {
	if p.begun.IsZero() {
		return 0
	}
	return time.Since(p.begun)
}

func (r *run) checkFinished() error {
	for n, o := range r.job.Finished {
		if o.Digest != "" && o.Digest != r.outcomes[o.Item].Digest {
			return fmt.Errorf("the job's Finished[%d] is not the outcome of its item %d: have the Items changed?", n, o.Item)
		}
	}
	return nil
}

// takeFinished enters [Job.Finished], except where the journal knows of a later task.
func (r *run) takeFinished() {
	for _, o := range r.job.Finished {
		r.past.sawAt(o.StartedAt)
		r.past.sawAt(o.StoppedAt)
		outdated := r.past.journaled && (o.Attempts > 0 || o.Status == Lost) && r.outcomes[o.Item].Attempts > o.Attempts
		if !o.leftToRun() && !outdated {
			r.restore(o.clone(), finished, 0)
		}
	}
}

// replay enters one record of the journal. A later one outdates an earlier.
func (r *run) replay(record *Record) error {
	items := record.Items
	if record.Outcome != nil {
		items = []int{record.Item}
	}
	for _, i := range items {
		if i < 0 || i >= len(r.items) {
			return fmt.Errorf("it names item %d, but the job has %d", i, len(r.items))
		}
		switch _, inDoubt := r.doubts[i]; {
		case record.Kind == RecordSending && !inDoubt:
			r.doubts[i] = record.Time
		case record.Kind == RecordUnsent:
			delete(r.doubts, i)
		}
	}
	r.past.sawAt(record.Time)
	switch {
	case record.Outcome != nil:
		r.replayTask(record)
	case record.Kind == RecordSending && !record.Time.IsZero():
		r.past.writtenAhead, r.past.stoppedEarly = true, false
	case record.Kind == RecordStoppedEarly:
		r.past.stoppedEarly = true
	}
	return nil
}

func (r *run) replayTask(record *Record) {
	o, state := *record.Outcome, launched
	if o.Digest = r.outcomes[o.Item].Digest; record.Kind == EventFinished && !o.leftToRun() {
		state = finished
	}
	r.past.journaled = true
	if state == finished || o.ARN != r.outcomes[o.Item].ARN {
		delete(r.doubts, o.Item)
	}
	if o.ARN == "" && state != finished {
		return
	}
	// In version 1, a rerun of a job with a Count may have given the task to another item of its batch.
	for i, end := r.span(o.Item / r.batchSize); i < end; i++ {
		if i != o.Item && r.items[i].state == launched && o.has(r.outcomes[i].ARN) {
			r.restore(r.blank(i), unlaunched, 0)
		}
	}
	r.restore(o, state, record.Lineage)
	r.items[o.Item].owed = record.Kind == EventRelaunching
	if delete(r.past.launchedAt, o.Item); o.Status == Unfinished {
		r.past.launchedAt[o.Item] = record.Time
	}
}

// reopen puts back to work the finished items that this run is to try again.
func (r *run) reopen() {
	for i, o := range r.outcomes {
		switch again := r.items[i].state == finished && r.triesAgain(&o); {
		case again && o.ARN != "":
			r.restore(o, launched, r.items[i].lineage)
			delete(r.past.launchedAt, i)
		case again:
			r.restore(r.blank(i), unlaunched, 0)
		case r.items[i].state == finished:
			delete(r.doubts, i)
		}
	}
}

// triesAgain tells whether an item gets a new start, after this outcome of an earlier run's task.
func (r *run) triesAgain(o *Outcome) bool {
	switch o.Status {
	case Succeeded, Unfinished, "":
		return false
	case Lost:
		return r.options.RepeatLost
	case FailedToStart:
		return r.options.RetryFailed || r.past.stoppedEarly && o.StartedAt.IsZero()
	default:
		return r.options.RetryFailed
	}
}

// resume joins the first scan with what else is known of earlier runs, and queues the batches.
func (r *run) resume(found *adoption) {
	r.noticeEarlyStop(found)
	r.reopen()
	r.inferDoubts(found)
	r.recall(found)
	r.holdBack(found)
	r.rescanBeforeDoubtsExpire()
}

// recall adds to the first scan the tasks that earlier runs knew, and ECS did not show.
func (r *run) recall(found *adoption) {
	for i, o := range r.outcomes {
		if _, shown := found.endings[i]; shown || r.items[i].state != launched {
			continue
		}
		switch at, open := r.past.launchedAt[i]; {
		case !open && !strings.HasPrefix(o.Reason, unstoppableReason):
			found.endings[i] = new(ending(o))
		case time.Since(at) >= missingTimeout:
			found.endings[i] = &ending{Status: Lost, Reason: forgottenReason}
		default: // it may be too new to be listed
			found.endings[i] = nil
		}
	}
}

// noticeEarlyStop tells from earlier failures, where no journal does, that a run has stopped early.
func (r *run) noticeEarlyStop(found *adoption) {
	failures := 0
	for i, o := range r.outcomes {
		if e := found.endings[i]; e != nil {
			o.Status = e.Status
		}
		if o.Status != Succeeded && o.Status != Unfinished && o.ARN != "" {
			failures++
		}
	}
	if !r.past.writtenAhead && r.options.EarlyStop > 0 && failures >= r.options.failuresToStop() {
		r.past.stoppedEarly = true
	}
}
