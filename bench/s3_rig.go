package main

import (
	"bytes"
	"cmp"
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// An s3Job moves each of its objects once: some to warm up, and then the rest.
type s3Job struct {
	size                   int
	warmUp, calls, callers int
	deadline               time.Duration // for each call
	// stopAfter, if set, bounds a contestant that crawls.
	stopAfter time.Duration
	// stagger spreads the pool over the addresses: dials that overlap share a look-up.
	stagger   time.Duration
	writes    bool
	handshake time.Duration
	// healthyP99 is set for a server that is not the usual one.
	healthyP99 time.Duration
	// healthy decides the fate of the warm-up's requests, and faulty, if set, of the others.
	healthy, faulty planFunc
}

type planFunc func(arrival) sim.S3Fault

// An arrival is a request as a plan sees it.
type arrival struct {
	sim.S3Request
	// object is the call's number, and try counts that call's requests from 0.
	object, try int
	// busyRank is 0 for the address that served most of the warm-up, 1 for the next, and so on.
	busyRank int
	seed     uint64
}

// dice depends only on the round, the call and the try, so that all contestants
// meet the same luck.
func (a arrival) dice() *rand.Rand {
	const spread = 0x9E3779B97F4A7C15 // keeps neighbouring calls' streams apart
	return rand.New(rand.NewPCG((a.seed<<32+uint64(a.try))*spread, uint64(a.object+1)*spread))
}

// A rig is one server and one contestant's client.
type rig struct {
	s3Job
	server
	seed    uint64
	objects objects
	store   *sim.S3Store
	faults  *sim.S3Faults
	client  *s3Client

	mu     sync.Mutex
	tries  map[int]int
	served map[netip.Addr]int
	ranks  map[netip.Addr]int
	// written lists the objects whose PUT reported success.
	written []int
}

func (j s3Job) scaled(t trial) s3Job {
	j.warmUp, j.calls = t.warmUp(j.warmUp), t.calls(j.calls)
	if j.stopAfter > 0 {
		j.stopAfter = max(t.duration(j.stopAfter), shortestCutOff)
	}
	return j
}

func (j s3Job) newRig(ctx context.Context, t trial) (r *rig, err error) {
	r = &rig{
		s3Job: j, seed: t.seed, objects: newObjects(j.size), store: sim.NewS3Store(),
		tries: map[int]int{}, served: map[netip.Addr]int{},
	}
	if !j.writes {
		for n := range j.warmUp + j.calls {
			r.store.Put(bucketName, objectKey(n), r.objects.content(n))
		}
	}
	r.faults = sim.NewS3Faults(r.store, r.plan)
	if r.server, err = serve(ctx, r.faults, cmp.Or(j.handshake, usualHandshake)); err != nil {
		return nil, err
	}
	if r.client, err = newS3Client(t.contestant, r.endpoint.config(), r.objects, clientSettings{j.writes, j.healthyP99}); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *rig) plan(request sim.S3Request) sim.S3Fault {
	n, err := objectNumber(request.Key)
	if err != nil {
		return sim.S3Fault{Error: sim.InternalError}
	}
	r.mu.Lock()
	a := arrival{S3Request: request, object: n, try: r.tries[n], busyRank: r.ranks[request.Conn.Addr], seed: r.seed}
	r.tries[n]++
	r.served[request.Conn.Addr]++
	r.mu.Unlock()
	if n >= r.warmUp && r.faulty != nil {
		return r.faulty(a)
	}
	return r.healthy(a)
}

func (r *rig) call(ctx context.Context, n int) error {
	if !r.writes {
		return r.client.get(ctx, n)
	}
	if err := r.client.put(ctx, n); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written = append(r.written, n)
	return nil
}

func (r *rig) warm(ctx context.Context) tally {
	warmed := job{calls: r.warmUp, callers: r.callers, deadline: r.deadline, stagger: r.stagger}.run(ctx, r.call)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ranks = map[netip.Addr]int{}
	busiestFirst := func(a, b netip.Addr) int { return r.served[b] - r.served[a] }
	for rank, address := range slices.SortedStableFunc(slices.Values(r.Addresses()), busiestFirst) {
		r.ranks[address] = rank
	}
	return warmed.tally
}

func (r *rig) run(ctx context.Context, warmed tally) timings {
	t := job{first: r.warmUp, calls: r.calls, callers: r.callers, deadline: r.deadline, stopAfter: r.stopAfter}.run(ctx, r.call)
	t.addErrors(warmed)
	return t
}

// audit closes the server, so that no request is still under way, and adds what it saw.
func (r *rig) audit(o *outcome) {
	r.Close()
	requests := 0
	for n := range r.calls {
		requests += r.tries[r.warmUp+n]
	}
	o.Figures[extraPercent] = percent(requests-o.Calls, o.Calls)
	for _, n := range r.written {
		if stored, _ := r.store.Get(bucketName, objectKey(n)); !bytes.Equal(stored, r.objects.content(n)) {
			o.Wrong++
		}
	}
}

func (j s3Job) measure(ctx context.Context, t trial) (outcome, error) {
	r, err := j.scaled(t).newRig(ctx, t)
	if err != nil {
		return outcome{}, err
	}
	warmed := r.warm(ctx)
	sentBefore := r.faults.BytesSent()
	timed := r.run(ctx, warmed)
	o := timed.outcome()
	r.audit(&o)
	needed := int64(o.Calls) * int64(r.size)
	o.Figures[megabytesASecond] = float64(needed) / 1e6 / timed.elapsed.Seconds()
	if !r.writes {
		o.Figures[extraBytes] = percent(r.faults.BytesSent()-sentBefore-needed, needed)
	}
	return o, nil
}

func (j s3Job) with(faulty planFunc) s3Job {
	j.faulty = faulty
	return j
}
