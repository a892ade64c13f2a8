package fleet

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/learn"
)

const (
	// maxBatch bounds the work of one exchange, which blocks the store.
	maxBatch = 128
	// lead is how long before its turn a source asks: half of the time ahead for
	// which the store grants.
	lead = 25 * time.Millisecond
	// A source that holds a ticket asks within these bounds. The longest is under
	// the time for which the store remembers a stated limit.
	shortestSleep, longestSleep = 5 * time.Millisecond, 25 * time.Second
	// A learned rate may rise, so a source sleeps only half of a wait that rests
	// on one, within these bounds.
	steadyFor, steadyAtMost = 500 * time.Millisecond, 10 * time.Second
	// ticketGrace is how long past its turn an empty queue keeps a ticket.
	ticketGrace = time.Second
	// While it has callers, a source tries a store that is away this often.
	firstRetry, longestRetry = 250 * time.Millisecond, 2 * time.Second
)

// link makes one atomic round trip to the store, which counts as away if that fails
// or takes longer than timeout. It may outlast its context.
type link struct {
	exchange func(context.Context, *request) (*reply, error)
	timeout  time.Duration
}

// asker is the part of a source that asks for its queue's tokens. It has one exchange
// under way at most, and one ticket in each bucket, so processes take turns however
// many callers each has. Its goroutine ends when the queue is empty.
type asker struct {
	link
	woken chan struct{}

	// These are under the source's lock.
	running  bool
	askedAt  time.Time     // zero unless an exchange is under way
	trip     time.Duration // of the latest reply
	bypassed bool          // a call has not waited for this exchange

	// These belong to the goroutine.
	tickets   map[*source]*ticket
	next, due time.Time // when to ask again, and when the tickets' turn is expected
	offered   bool      // the store has been asked to take the tickets back
	retry     time.Duration
}

func (s *source) Wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wakeLocked()
}

func (s *source) wakeLocked() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
	if !s.running {
		s.running = true
		go s.run()
	}
}

// Silent gives a store that is merely far away twice its usual round trip.
func (s *source) Silent(d time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	silent := !s.askedAt.IsZero() && time.Since(s.askedAt) >= max(d, lead, 2*s.trip)
	s.bypassed = s.bypassed || silent
	return silent
}

func (s *source) run() {
	if s.retry == 0 && time.Since(s.due) > ticketGrace {
		s.tickets, s.next = map[*source]*ticket{}, time.Time{}
	}
	for {
		select {
		case <-s.woken:
		default:
		}
		pause, wanted := s.plan(s.queue.Waiting())
		switch {
		case !wanted:
			return
		case pause == 0:
			s.ask()
		default:
			select {
			case <-s.woken:
			case <-time.After(pause):
			}
		}
	}
}

// plan returns the time until the next exchange, or false if there is nothing to ask or tell.
func (s *source) plan(calls int, changed bool) (pause time.Duration, wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.away && s.retry > 0 { // another bucket's exchange has found the store back
		s.retry, s.next = 0, time.Time{}
	}
	returnsTickets := calls == 0 && len(s.tickets) > 0 && !s.offered
	switch {
	case s.retry == 0 && (s.urgent || changed || returnsTickets):
		return 0, true
	case calls > 0 || s.urgent:
		return max(time.Until(s.next), 0), true
	}
	s.running = len(s.woken) > 0
	return longestSleep, s.running
}

func (s *source) ask() {
	demand := s.queue.Demand(maxBatch)
	sources := s.sourcesOf(demand)
	r := &request{
		ID: strconv.FormatUint(rand.Uint64(), 36), Timeout: s.timeout.Seconds(),
		Wants: slices.Repeat([][]float64{demand.Tokens}, demand.Count), Unpaced: demand.Unpaced,
	}
	for _, src := range sources {
		r.Buckets = append(r.Buckets, src.claim(s.tickets[src]))
	}
	start := time.Now()
	answer, err := s.send(r)
	if err != nil {
		// The tickets stay. A store that keeps its data still counts them, and the
		// fleet would stand idle behind any that were forgotten.
		s.retry = min(max(s.retry*3/2, firstRetry), longestRetry)
		s.next = time.Now().Add(s.retry/2 + rand.N(s.retry))
		for _, src := range sources {
			src.fail(err)
		}
		return
	}
	if len(answer.Delays) == 0 {
		start = time.Time{}
	}
	s.offered, s.retry = demand.Count == 0, 0
	for i, src := range sources {
		if src.observe(answer.Buckets[i], start); answer.Buckets[i].Ticket != nil {
			s.tickets[src] = answer.Buckets[i].Ticket
		} else {
			delete(s.tickets, src)
		}
		if src != s {
			src.queue.Observe(answer.Buckets[i].view())
		}
	}
	grants := answer.grants()
	s.queue.Grant(demand, grants) // last, so that no granted call goes on to spend from an older view
	wait := duration(answer.Wait)
	s.next, s.due = time.Time{}, time.Now().Add(wait)
	if grants.Holding {
		sleep := max(duration(answer.Least), min(wait/2, steadyAtMost), min(wait, steadyFor)) - lead - s.trip
		s.next = time.Now().Add(min(max(sleep, shortestSleep), longestSleep))
	}
}

// sourcesOf returns the buckets of an exchange. With no demand, those are the ones whose tickets go back.
func (s *source) sourcesOf(demand adaptive.Demand) []*source {
	sources := []*source{s}
	for _, src := range demand.Sources[min(len(demand.Sources), 1):] {
		sources = append(sources, src.(*source))
	}
	for src := range s.tickets {
		if demand.Count == 0 && src != s {
			sources = append(sources, src)
		}
	}
	return sources
}

// send does not depend on the exchange's return, because a client may ignore the
// context while it reads, and never return at all.
func (s *source) send(r *request) (answer *reply, err error) {
	s.mu.Lock()
	s.askedAt = time.Now()
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	answered, failed := make(chan *reply, 1), make(chan error, 1)
	go func() {
		if answer, err := s.exchange(ctx, r); err != nil {
			failed <- err
		} else {
			answered <- answer
		}
	}()
	select {
	case answer = <-answered:
	case err = <-failed:
	case <-ctx.Done():
		err = fmt.Errorf("no answer within %v", s.timeout)
	}
	s.mu.Lock()
	if err == nil {
		s.trip = min(time.Since(s.askedAt), 2*cmp.Or(s.trip, s.timeout)) // one slow reply is not distance
	}
	bypassed := s.bypassed
	s.askedAt, s.bypassed = time.Time{}, false
	s.mu.Unlock()
	if bypassed {
		s.bucket.Note(noteAway)
	}
	return answer, err
}

func (r *reply) grants() (g adaptive.Grants) {
	g.View = r.Buckets[0].view()
	for _, delay := range r.Delays {
		g.Delays = append(g.Delays, duration(delay))
	}
	for i, s := range r.Buckets {
		g.Paced = g.Paced || s.Pace > 0
		g.Next = append(g.Next, learn.Request{At: s.Age, Before: s.Sent, Cuts: s.Cuts})
		if g.Holding = g.Holding || s.Ticket != nil; s.Wait > r.Buckets[g.Slowest].Wait {
			g.Slowest = i
		}
	}
	return g
}
