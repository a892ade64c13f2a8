package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/adaptive"
)

const (
	// The pause before the first waiting call tries again grows by pauseGrowth with each refusal.
	shortestGatePause, longestGatePause = 100 * time.Millisecond, 2 * time.Second
	pauseGrowth                         = 1.25
	// A gate outlives its last refusal by gateLinger, since the refused call may be under way again.
	gateLinger = 30 * time.Second
	// maxGates bounds the busy resources of one bucket. The calls of further ones share a gate.
	maxGates = 1000
)

var busyResources = &Cause{"concurrency", "Calls waited their turn for a limit on concurrency, or for a resource " +
	"that was busy. Ask for a higher limit, or run less at once."}

// gates holds the calls that a limit on concurrency has refused. Rate is the wrong lever for
// that: they wait in order, and the first tries again when a call ends, or after a pause.
type gates struct {
	count atomic.Int64

	mu         sync.Mutex
	byResource map[gateID]*gate
}

type gateID struct {
	resource string
	side     bool // see ticket.overtaken
}

type gate struct {
	waiting   []*ticket // oldest first
	pause     time.Duration
	timer     *time.Timer
	refused   bool      // since the timer last let a call go
	servedAt  time.Time // when a call last ended
	refusedAt time.Time
}

// ticket is a call's place at a gate. While the call waits, the gates' mutex guards it.
type ticket struct {
	resource string
	since    time.Time
	refusal  error // of its latest attempt
	turn     chan error

	leftAt, refusedAt time.Time // zero until it has waited, or been refused

	// A call that was refused where a later one got through may be at fault itself. It waits
	// at a side gate, where it holds nobody up. chances counts its turns there after a call's end.
	overtaken bool
	chances   int
	hasSlot   bool // its turn is such a chance, which it passes on if it is refused
}

// overtook tells whether a call got through from behind another, which was refused after it left.
func (t *ticket) overtook(other *ticket) bool {
	return other.since.Before(t.since) && !t.leftAt.IsZero() && other.refusal != nil && !other.refusedAt.Before(t.leftAt)
}

func (g *gates) findLocked(resource string, side bool) (gateID, *gate) {
	id := gateID{resource, side}
	if g.byResource[id] == nil && len(g.byResource) >= maxGates {
		id.resource = severalOwners
	}
	return id, g.byResource[id]
}

// close makes the calls for a resource wait from now on.
func (g *gates) close(t *ticket, refusal error, patience time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	id, found := g.findLocked(t.resource, t.overtaken)
	if found == nil {
		found = &gate{pause: shortestGatePause, servedAt: time.Now()}
		found.timer = time.AfterFunc(found.pause, func() { g.tick(id, found, patience) })
		if g.byResource == nil {
			g.byResource = map[gateID]*gate{}
		}
		g.byResource[id] = found
		g.count.Add(1)
	}
	found.refused, found.refusedAt = true, time.Now()
	t.refusal, t.refusedAt = refusal, found.refusedAt
	if _, main := g.findLocked(t.resource, false); t.hasSlot && main != nil {
		main.release(0)
	}
	t.hasSlot = false
}

// tick lets one call try, in case someone else's work has ended. A gate that is not needed opens.
func (g *gates) tick(id gateID, at *gate, patience time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	at.waiting = slices.DeleteFunc(at.waiting, func(t *ticket) bool {
		lasted := time.Since(at.servedAt)
		if t.chances == hopelessAfter {
			lasted = time.Since(t.since)
		}
		if lasted < patience {
			return false
		}
		var stalled error
		if t.refusal != nil { // any other gets its one try
			stalled = &adaptive.StalledError{For: lasted, Throttle: t.refusal}
		}
		t.turn <- stalled
		return true
	})
	if len(at.waiting) == 0 && time.Since(at.refusedAt) > gateLinger {
		delete(g.byResource, id)
		g.count.Add(-1)
		return
	}
	switch {
	case len(at.waiting) > 0 && time.Since(at.servedAt) > patience-patience/5:
		// Another process may take each slot that it frees within a round trip. Frequent tries can get in between.
		at.pause = shortestGatePause
	case at.refused:
		at.pause = min(time.Duration(float64(at.pause)*pauseGrowth), longestGatePause)
	case len(at.waiting) > 0:
		at.pause = max(at.pause/2, shortestGatePause/2)
	}
	at.refused = false
	// The server may have nothing against a call that it has not seen.
	if i := slices.IndexFunc(at.waiting, func(t *ticket) bool { return t.refusal == nil }); i > 0 {
		at.release(i)
	}
	at.release(0)
	at.timer.Reset(at.pause)
}

func (at *gate) release(i int) {
	if i < len(at.waiting) {
		at.waiting[i].turn <- nil
		at.waiting = slices.Delete(at.waiting, i, i+1)
	}
}

// ended follows an attempt that was not refused.
func (g *gates) ended(served *ticket) {
	g.mu.Lock()
	defer g.mu.Unlock()
	served.refusal, served.hasSlot = nil, false
	isSlotTaken := false
	if _, side := g.findLocked(served.resource, true); side != nil {
		side.servedAt = time.Now()
		if i := slices.IndexFunc(side.waiting, func(t *ticket) bool { return t.chances < hopelessAfter }); i >= 0 {
			side.waiting[i].chances++
			side.waiting[i].hasSlot, isSlotTaken = true, true
			side.release(i)
		}
	}
	if _, at := g.findLocked(served.resource, false); at != nil {
		at.servedAt = time.Now()
		at.waiting = slices.DeleteFunc(at.waiting, func(t *ticket) bool {
			if t.overtaken = served.overtook(t); t.overtaken {
				t.turn <- nil
			}
			return t.overtaken
		})
		if !isSlotTaken {
			at.release(0)
		}
	}
}

// await returns at once if the resource has no gate. Calls go in the order of since.
func (g *gates) await(ctx context.Context, t *ticket) error {
	g.mu.Lock()
	_, at := g.findLocked(t.resource, t.overtaken)
	if at == nil || len(at.waiting) == 0 && t.refusal == nil {
		g.mu.Unlock()
		return nil
	}
	t.turn = make(chan error, 1)
	i, _ := slices.BinarySearchFunc(at.waiting, t.since, func(other *ticket, since time.Time) int {
		return cmp.Or(other.since.Compare(since), -1)
	})
	at.waiting = slices.Insert(at.waiting, i, t)
	g.mu.Unlock()
	select {
	case err := <-t.turn:
		t.leftAt = time.Now()
		return err
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		at.waiting = slices.DeleteFunc(at.waiting, func(other *ticket) bool { return other == t })
		return &adaptive.WaitError{Waited: time.Since(t.since), Err: ctx.Err(), Throttle: t.refusal}
	}
}

// turnTaker is the [Sender] of a call to a bucket that has gates.
type turnTaker struct {
	ticket
	step   *Step
	bucket *Bucket
}

func (*turnTaker) Judged(error) {}

func (t *turnTaker) Send(ctx context.Context, req *smithyhttp.Request, next middleware.FinalizeHandler) (
	out middleware.FinalizeOutput, metadata middleware.Metadata, err error,
) {
	start := time.Now()
	if t.step.limit != 1 { // a caller that allows one attempt asks whether the resource is busy now
		err = t.bucket.gates.await(ctx, &t.ticket)
	}
	if waited := time.Since(start); err != nil || waited >= time.Millisecond {
		t.step.call.held += waited
		t.bucket.Lose(busyResources, start, Case{Where: t.step.stack.ID()})
	}
	if ended, ok := errors.AsType[*adaptive.WaitError](err); ok {
		ended.Bucket = t.bucket.Name()
	} else if stalled, ok := errors.AsType[*adaptive.StalledError](err); ok {
		stalled.Bucket = t.bucket.Name()
	}
	if err != nil {
		return out, metadata, Final(err)
	}
	if err := t.step.Pay(ctx, ctx); err != nil {
		return out, metadata, err
	}
	return next.HandleFinalize(ctx, middleware.FinalizeInput{Request: req})
}
