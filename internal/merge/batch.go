package merge

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"
)

// The user's middleware may hold a call up on its way down, or let only a few
// through at once. These bound the wait for the sender, and then for the others.
const senderTimeout, gatherTimeout = time.Second, 100 * time.Millisecond

// outcome is how a call's part in a batch ends.
type outcome struct {
	next     nextStep
	response *http.Response // if answered
	others   int            // calls that the same request answered
	party    *party         // the calls that wait again together, if any
	admitted bool           // the server took the request, and did not throttle it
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

// seat returns nil if the read does not fit.
func (b *batch) seat(r *read) *seat {
	if !b.list.add(r.items, b.op.Limit) {
		return nil
	}
	s := &seat{batch: b, read: r, outcome: make(chan outcome, 1)}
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
			p.size++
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

// send returns an outcome for each rider.
func (b *batch) send(ctx context.Context, riders []*seat) (outcomes []outcome) {
	outcomes = make([]outcome, len(riders))
	defer func() {
		if recover() != nil { // if the HTTP client panics again, it does so where its caller can recover
			outcomes = slices.Repeat([]outcome{{next: neverMerged}}, len(riders))
		}
	}()
	first := riders[0].read
	identical := !slices.ContainsFunc(riders, func(s *seat) bool { return !bytes.Equal(s.read.body, first.body) }) || b.op.List == ""
	body, items := first.body, b.itemsOf(riders)
	var a *answer
	var err error
	if !identical {
		body, err = first.bodyWith(b.op, items)
	}
	if err == nil {
		a, err = b.carrier.send(ctx, body)
	}
	if err != nil {
		return halve(outcomes, false)
	}

	whole := func(*seat) outcome { return outcome{response: a.responseWith(a.body)} }
	each := whole
	if a.succeeded() && !identical {
		l, err := listingOf(b.op, a.body, items)
		if err != nil {
			return halve(outcomes, true)
		}
		each = func(s *seat) outcome {
			if body, ok := l.bodyFor(s.read.items); ok {
				return outcome{response: a.responseWith(body)}
			}
			return outcome{next: neverMerged, admitted: true}
		}
	} else if !a.succeeded() {
		switch cause := a.cause(b.op); {
		case cause == Rate: // one throttle, for the call that paid: just what it would have met alone
			others := newParty()
			each = func(s *seat) outcome {
				if s.isSender() {
					return whole(s)
				}
				return outcome{next: waitAgain, party: others}
			}
		case cause == Unknown, cause == Contents && !identical:
			return halve(outcomes, true)
		}
	}
	for i, s := range riders {
		outcomes[i] = each(s)
	}
	return outcomes
}

// itemsOf leaves out the items of calls that have left.
func (b *batch) itemsOf(riders []*seat) []string {
	wanted := map[string]bool{}
	for _, s := range riders {
		for _, item := range s.read.items {
			wanted[item] = true
		}
	}
	return slices.DeleteFunc(b.list.items, func(item string) bool { return !wanted[item] })
}

// halve blames nobody for a failure, so that no call spends an attempt or the
// retry quota on another's item. A call meets an error only once it goes alone.
func halve(outcomes []outcome, admitted bool) []outcome {
	for part := range slices.Chunk(outcomes, (len(outcomes)+1)/2) {
		half := newParty()
		for i := range part {
			part[i] = outcome{next: halved, party: half, admitted: admitted}
		}
	}
	return outcomes
}
