package merge

import (
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/engine"
)

const (
	// maxPools allows for some hundreds of accounts and regions. A pool that is
	// forgotten loses nothing but its calls' chance to merge with later ones.
	maxPools = 4000

	// maxSeats bounds a batch whose calls ask for the same items.
	maxSeats = 500

	// maxPassedOver bounds the search for calls that still fit in a batch.
	maxPassedOver = 100

	// Merging spends credit on each batch that answers nobody, and earns it for
	// each request that it saves. With none left it is tried once in 50 requests, so it
	// cannot slow a job whose calls mostly fail. The first credit finds a few bad
	// items among a hundred.
	firstCredit, maxCredit, creditPerLoneRequest = 32, 200, 1.0 / 50

	// A merged request is given up, so that one hang does not hold many calls,
	// after leastTimeout or timeoutFactor times the latest one's time.
	leastTimeout, timeoutFactor = 10 * time.Second, 4
)

// Merger holds the waiting calls of one installation. It is safe for concurrent use.
type Merger struct {
	pools    *bounded.Map[*engine.Bucket, *pool]
	inFleet  bool
	patience time.Duration
	serials  atomic.Uint64
}

// New returns the Merger of an engine.
func New(e *engine.Engine) *Merger {
	return &Merger{pools: bounded.NewMap[*engine.Bucket, *pool](maxPools), inFleet: e.Settings.Fleet != nil, patience: e.Settings.Patience}
}

func (m *Merger) poolOf(bucket *engine.Bucket) *pool {
	return m.pools.Get(bucket, func() *pool {
		return &pool{bucket: bucket, groups: map[key]*list.List{}, credit: firstCredit}
	})
}

// key is equal for calls that may share a request.
type key struct {
	alike digest

	// envelope is set once the call has proved unlike a sender when signed.
	envelope digest

	// half is set once the call has been in a request that failed.
	half *party
}

// pool holds the calls that are blocked on one token bucket.
type pool struct {
	bucket    *engine.Bucket
	blocked   atomic.Int64 // with those that cannot be claimed
	successes atomic.Int64 // of calls that had blocked
	elapsed   atomic.Int64 // the time that the latest merged request took

	mu     sync.Mutex
	groups map[key]*list.List // of *wait, oldest first; none is empty
	credit float64
}

// add makes a wait claimable. A call that has waited before goes first.
func (p *pool) add(w *wait, again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	group := p.groups[w.call.key]
	if group == nil {
		group = list.New()
		p.groups[w.call.key] = group
	}
	if w.listed = group.PushBack(w); again {
		group.MoveToFront(w.listed)
	}
}

// remove returns the wait's seat, if it was claimed first.
func (p *pool) remove(w *wait) *seat {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.seat == nil {
		p.unlistLocked(w)
	}
	return w.seat
}

func (p *pool) unlistLocked(w *wait) {
	group := p.groups[w.call.key]
	if group.Remove(w.listed); group.Len() == 0 {
		delete(p.groups, w.call.key)
	}
}

// claim starts a batch for a call that has a token. It returns the sender's
// seat, or nil if no other call goes with it.
func (p *pool) claim(sender *Call) *seat {
	b, claimed := p.fill(sender)
	if len(claimed) == 0 {
		return nil
	}
	for _, w := range claimed {
		w.end()
	}
	go b.run()
	return b.seats[0]
}

func (p *pool) fill(sender *Call) (b *batch, claimed []*wait) {
	p.mu.Lock()
	defer p.mu.Unlock()
	group := p.groups[sender.key]
	if group == nil {
		return nil, nil
	}
	if p.credit < 1 {
		p.credit += creditPerLoneRequest
		return nil, nil
	}
	b = newBatch(p, sender.op, max(leastTimeout, timeoutFactor*time.Duration(p.elapsed.Load())))
	b.seat(sender)
	passedOver := 0
	for e := group.Front(); e != nil && len(b.seats) < maxSeats && passedOver < maxPassedOver; {
		w := e.Value.(*wait)
		e = e.Next()
		if w.seat = b.seat(w.call); w.seat == nil {
			passedOver++
		} else {
			p.unlistLocked(w)
			claimed = append(claimed, w)
		}
	}
	return b, claimed
}

// record takes note of a merged request.
func (p *pool) record(answered int, elapsed time.Duration) {
	p.bucket.MergedRequests.Add(1)
	p.bucket.MergedCalls.Add(int64(answered))
	p.elapsed.Store(int64(elapsed))
	p.earn(answered - 1)
}

func (p *pool) earn(credit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.credit = min(max(p.credit+float64(credit), 0), maxCredit)
}

// itemList is the list of a merged request.
type itemList struct {
	items    []string
	spelling map[string]string // by name
}

// add takes all of a call's items or none. It refuses a name that is there in
// another spelling, which may be another item and would fail in other words. It
// keeps each call's items in their order, for a server that answers in that order.
func (l *itemList) add(items []string, limit int) bool {
	room, last := limit-len(l.items), -1
	for _, item := range items {
		if spelling, listed := l.spelling[nameOf(item)]; !listed {
			room--
		} else if at := slices.Index(l.items, item); spelling != item || at < last {
			return false
		} else {
			last = at
		}
	}
	if room < 0 {
		return false
	}
	at := len(l.items)
	for _, item := range slices.Backward(items) {
		if _, listed := l.spelling[nameOf(item)]; listed {
			at = slices.Index(l.items, item)
		} else {
			l.items, l.spelling[nameOf(item)] = slices.Insert(l.items, at, item), item
		}
	}
	return true
}
