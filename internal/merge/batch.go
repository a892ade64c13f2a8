package merge

import (
	"context"
	"sync"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// The user's middleware may hold a call up on its way down, or let only a few
// through at once. These bound the wait for the sender, and then for the others.
const senderTimeout, gatherTimeout = time.Second, 100 * time.Millisecond

// outcome is how a call's part in a batch ends.
type outcome struct {
	next     nextStep
	response *smithyhttp.Response // if answered
	others   int                  // calls that the same request answered
	party    *party               // the calls that wait again together, if any
	admitted bool                 // the server took the request, and did not throttle it
}

type nextStep int

const (
	answered    nextStep = iota
	sendOwn              // the sender has its token to itself
	waitAgain            // as if it had never been claimed
	missed               // it came too late, or was unlike the sender when signed
	halved               // it waits again, to merge only within its half
	neverMerged          // it waits again, to go alone
)

// batch is the calls that share one token. It has a goroutine of its own, so
// that any of them can leave at any time.
type batch struct {
	pool    *pool
	op      *Operation
	timeout time.Duration
	list    itemList
	seats   []*seat // the sender's is first

	senderDue chan struct{} // closed when the sender has arrived or left
	allDue    chan struct{} // and when all have

	mu       sync.Mutex
	carrier  *carrier
	expected int
	riders   int // seats in the request that are still taken
	departed bool
	cancel   context.CancelFunc
}

// seat is one call's place in a batch.
type seat struct {
	batch   *batch
	read    *read
	suspect bool
	outcome chan outcome

	// These are under the batch's lock.
	state    seatState
	envelope digest
}

type seatState int

const (
	expected seatState = iota
	arrived
	riding
	vacant
)

func newBatch(p *pool, op *Operation, timeout time.Duration) *batch {
	return &batch{
		pool: p, op: op, timeout: timeout, list: itemList{spelling: map[string]string{}},
		senderDue: make(chan struct{}), allDue: make(chan struct{}),
	}
}

// seat returns nil if the call does not fit.
func (b *batch) seat(c *Call) *seat {
	if !b.list.add(c.read.items, b.op.Limit) {
		return nil
	}
	s := &seat{batch: b, read: c.read, suspect: c.isSuspect(), outcome: make(chan outcome, 1)}
	b.seats = append(b.seats, s)
	b.expected++
	return s
}

func (s *seat) isSender() bool { return s == s.batch.seats[0] }

// arrive is for a call that has reached the bottom of its stack. Only the sender has a carrier.
func (s *seat) arrive(envelope digest, c *carrier) {
	b := s.batch
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.departed || s.state != expected {
		s.turnAway()
		return
	}
	if s.envelope = envelope; c != nil {
		b.carrier = c
	}
	s.moveLocked(arrived)
}

func (s *seat) turnAway() {
	if s.isSender() {
		s.outcome <- outcome{next: sendOwn}
	} else {
		s.outcome <- outcome{next: missed}
	}
}

// leave gives the seat up. The last call to leave a request cancels it.
func (s *seat) leave() {
	s.batch.mu.Lock()
	defer s.batch.mu.Unlock()
	s.moveLocked(vacant)
}

func (s *seat) moveLocked(to seatState) {
	b := s.batch
	switch s.state {
	case expected:
		if s.isSender() {
			close(b.senderDue)
		}
		if b.expected--; b.expected == 0 {
			close(b.allDue)
		}
	case riding:
		if b.riders--; b.riders == 0 {
			b.cancel()
		}
	}
	s.state = to
}

func (b *batch) run() {
	select {
	case <-b.senderDue:
		select {
		case <-b.allDue:
		case <-time.After(gatherTimeout):
		}
	case <-time.After(senderTimeout):
	}
	ctx, riders := b.depart()
	if riders == nil {
		b.pool.earn(-1)
		return
	}
	defer b.cancel()

	start := time.Now()
	outcomes := b.send(ctx, riders)
	served := 0
	for _, o := range outcomes {
		if o.next == answered {
			served++
		}
	}
	b.pool.record(served, time.Since(start))
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, s := range riders {
		if p := outcomes[i].party; p != nil && s.state == riding {
			p.add(s, outcomes[i].next != answered)
		}
	}
	for i, s := range riders {
		outcomes[i].others = served - 1
		s.outcome <- outcomes[i]
	}
}

// depart returns the seats of the calls that go in the request, if one is to be
// sent, and tells the others.
func (b *batch) depart() (ctx context.Context, riders []*seat) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.departed = true
	for _, s := range b.seats {
		switch {
		case s.state != arrived:
		case b.carrier == nil:
			s.outcome <- outcome{next: missed}
		case s.envelope != b.seats[0].envelope:
			s.turnAway()
		default:
			riders = append(riders, s)
		}
	}
	if len(riders) == 0 {
		return nil, nil
	}
	if len(riders) == 1 && riders[0].isSender() {
		riders[0].turnAway()
		return nil, nil
	}
	for _, s := range riders {
		s.state = riding
	}
	b.riders = len(riders)
	ctx, b.cancel = context.WithTimeout(b.carrier.ctx, b.timeout)
	return ctx, riders
}
