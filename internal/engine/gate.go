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
	byResource map[string]*gate
}

type gate struct {
	waiting   []*ticket // oldest first
	pause     time.Duration
	timer     *time.Timer
	refused   bool      // since the timer last let a call go
	servedAt  time.Time // when a call last ended
	refusedAt time.Time
	refusal   error
}

// ticket is a call's place at a gate.
type ticket struct {
	since   time.Time
	refused bool
	turn    chan error
}

func (g *gates) findLocked(resource string) (string, *gate) {
	if g.byResource[resource] == nil && len(g.byResource) >= maxGates {
		resource = severalOwners
	}
	return resource, g.byResource[resource]
}

// close makes the calls for a resource wait from now on.
func (g *gates) close(resource string, refusal error, patience time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	resource, found := g.findLocked(resource)
	if found == nil {
		found = &gate{pause: shortestGatePause, servedAt: time.Now()}
		found.timer = time.AfterFunc(found.pause, func() { g.tick(resource, found, patience) })
		if g.byResource == nil {
			g.byResource = map[string]*gate{}
		}
		g.byResource[resource] = found
		g.count.Add(1)
	}
	found.refused, found.refusedAt, found.refusal = true, time.Now(), refusal
}

// tick lets one call try, in case someone else's work has ended. A gate that is not needed opens.
func (g *gates) tick(resource string, at *gate, patience time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(at.waiting) > 0 && time.Since(at.servedAt) >= patience {
		var stalled error
		if at.waiting[0].refused { // any other gets its one try
			stalled = &adaptive.StalledError{For: time.Since(at.servedAt), Throttle: at.refusal}
		}
		at.release(stalled)
	}
	if len(at.waiting) == 0 && time.Since(at.refusedAt) > gateLinger {
		delete(g.byResource, resource)
		g.count.Add(-1)
		return
	}
	if at.refused {
		at.pause = min(time.Duration(float64(at.pause)*pauseGrowth), longestGatePause)
	} else if len(at.waiting) > 0 {
		at.pause = max(at.pause/2, shortestGatePause/2)
	}
	at.refused = false
	// The server may have nothing against a call that it has not seen.
	if i := slices.IndexFunc(at.waiting, func(t *ticket) bool { return !t.refused }); i > 0 {
		at.waiting[i].turn <- nil
		at.waiting = slices.Delete(at.waiting, i, i+1)
	}
	at.release(nil)
	at.timer.Reset(at.pause)
}

func (at *gate) release(err error) {
	if len(at.waiting) > 0 {
		at.waiting[0].turn <- err
		at.waiting = at.waiting[1:]
	}
}

// ended follows a call for the resource that was not refused.
func (g *gates) ended(resource string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, at := g.findLocked(resource); at != nil {
		at.servedAt = time.Now()
		at.release(nil)
	}
}

// await returns at once if the resource has no gate. Calls go in the order of since.
func (g *gates) await(ctx context.Context, resource string, since time.Time, refused bool) error {
	g.mu.Lock()
	_, at := g.findLocked(resource)
	if at == nil || len(at.waiting) == 0 && !refused {
		g.mu.Unlock()
		return nil
	}
	t := &ticket{since, refused, make(chan error, 1)}
	i, _ := slices.BinarySearchFunc(at.waiting, since, func(other *ticket, since time.Time) int {
		return cmp.Or(other.since.Compare(since), -1)
	})
	at.waiting = slices.Insert(at.waiting, i, t)
	g.mu.Unlock()
	select {
	case err := <-t.turn:
		return err
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		at.waiting = slices.DeleteFunc(at.waiting, func(other *ticket) bool { return other == t })
		return &adaptive.WaitError{Waited: time.Since(since), Err: ctx.Err(), Throttle: at.refusal}
	}
}

// turnTaker is the [Sender] of a call to a bucket that has gates.
type turnTaker struct {
	step     *Step
	bucket   *Bucket
	resource string
	since    time.Time
	refused  bool
}

func (*turnTaker) Judged(error) {}

func (t *turnTaker) Send(ctx context.Context, req *smithyhttp.Request, next middleware.FinalizeHandler) (
	out middleware.FinalizeOutput, metadata middleware.Metadata, err error,
) {
	start := time.Now()
	err = t.bucket.gates.await(ctx, t.resource, t.since, t.refused)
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
