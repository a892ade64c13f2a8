package fleetlimit

import (
	"cmp"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/learn"
)

const (
	// maxQueues bounds the sets of buckets that begin with one bucket.
	maxQueues = 16

	// inUseFor is shorter than the life of any key, so a bucket that vanishes
	// within it was lost.
	inUseFor = 30 * time.Second

	// meterSeconds is about how far back the rate of sending is measured.
	meterSeconds = 0.5
)

// The report's notes.
const (
	NoteAway    = "The fleet's store was unreachable or slow for a time, during which this process kept to local limits."
	NoteLost    = "The fleet's store was flushed or restarted. Its buckets started again, empty."
	NoteDiffers = "Processes of the fleet state different limits, Share or Probe for one bucket. The lowest applies to all."

	NoteNoAccount = "The credentials tell no account, so this process shares no bucket with those of the fleet whose credentials do. " +
		"Set AccountID, or together they may send twice the quota."
)

// sharedBucket is one process's view of a bucket in the store. A queue's lock
// comes before a bucket's.
type sharedBucket struct {
	*Bucket
	*Limiter
	limit  adaptive.Limit // the whole fleet's
	queues *bounded.Map[[maxCosts]*sharedBucket, *queue]

	mu           sync.Mutex
	state        State
	seen         time.Time // when state arrived
	away         bool
	slowed       bool // the log has yet to hear of a recovery
	throttled    time.Time
	throttle     error
	stats        adaptive.Stats // without what the local bucket counts
	lastSent     time.Time
	blockers     int
	blockedSince time.Time
}

// newSharedBucket asks nothing of the store until the first call.
func newSharedBucket(l *Limiter, b *Bucket, limit adaptive.Limit) *sharedBucket {
	return &sharedBucket{Bucket: b, Limiter: l, limit: limit, queues: bounded.NewMap[[maxCosts]*sharedBucket, *queue](maxQueues)}
}

// addStats adds this process's calls through the store to those under local
// limits. Rate is the whole fleet's, unless the store is away.
func (b *sharedBucket) addStats(stats adaptive.Stats) adaptive.Stats {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	stats.Attempts += b.stats.Attempts
	stats.Throttles += b.stats.Throttles
	stats.Waiting += b.stats.Waiting
	stats.Waited += b.stats.Waited
	stats.Blocked += b.stats.Blocked
	if b.blockers > 0 {
		stats.Blocked += now.Sub(b.blockedSince)
	}
	stats.Throttling = stats.Throttling || now.Sub(b.throttled) < learn.ThrottlingFor
	if !b.away {
		stats.Rate, stats.SendRate = b.state.rate(), b.stats.SendRate
		if b.state.Born == "" && !b.Probe {
			stats.Rate = b.limit.Rate
		}
	}
	return stats
}

// tryTake takes a token for an optional request, on credit: it goes by the last
// reply, and the store is charged afterwards.
func (b *sharedBucket) tryTake() bool {
	now := time.Now()
	b.mu.Lock()
	s, away := &b.state, b.away
	level := min(s.Capacity, s.Level+now.Sub(b.seen).Seconds()*cmp.Or(s.rate(), s.Limit))
	free := !away && s.Born != "" && s.Wait == 0 && level >= min(1, s.Capacity) && now.Sub(b.throttled) >= learn.ThrottlingFor
	if free {
		s.Level, b.seen = level-1, now
		b.sentLocked(now, 1)
	}
	b.mu.Unlock()

	if free {
		costs := []Cost{{b.Bucket, 1}}
		queueOf(costs).refund(tokensOf(costs), -1)
	}
	return free || away && b.local.TryTake()
}

func (b *sharedBucket) sentLocked(now time.Time, tokens float64) {
	b.stats.Attempts++
	b.stats.SendRate = b.stats.SendRate*math.Exp(-max(now.Sub(b.lastSent).Seconds(), 0)/meterSeconds) + tokens/meterSeconds
	b.lastSent = now
}

// block adds to, or takes from, those whom the bucket is holding back.
func (b *sharedBucket) block(now time.Time, delta int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.blockers > 0 {
		b.stats.Blocked += max(now.Sub(b.blockedSince), 0)
	}
	b.blockers, b.blockedSince = b.blockers+delta, now
}

func (b *sharedBucket) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *sharedBucket) claim(now time.Time) Claim {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Claim{ID: b.ID, Burst: b.limit.Burst, Rate: b.limit.Rate, Probe: b.Probe, InUse: now.Sub(b.seen) < inUseFor}
}

// observe takes in a reply, and returns what to announce once no lock is held.
func (b *sharedBucket) observe(now time.Time, s State) (announce func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.state
	lost := old.Born != s.Born && now.Sub(b.seen) < inUseFor
	cut := s.Calm >= 0 && s.Cuts > 0 && (s.Cuts > old.Cuts || old.Born != s.Born) && s.Pace > 0 && s.Pace != old.Pace
	recovered := !cut && b.slowed && (s.Pace == 0 || !s.Probe && s.Pace >= s.Limit)
	back := b.away
	b.state, b.seen, b.away, b.slowed = s, now, false, cut || b.slowed && !recovered
	if s.Calm >= 0 {
		b.throttled = now.Add(-duration(s.Calm))
	}

	return func() {
		if back {
			b.Log(slog.LevelInfo, "the fleet's store is back")
		}
		if lost {
			b.Note(NoteLost)
		}
		if s.Differs {
			b.Note(NoteDiffers)
		}
		if cut || recovered {
			b.logRate(s.rate())
		}
	}
}

// fallBack readies the local bucket, which has stood idle, and so is full even
// if the fleet has spent the server's burst.
func (b *sharedBucket) fallBack(now time.Time, cause error) (announce func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.away {
		return func() {}
	}
	b.away = true
	if now.Sub(b.seen) < inUseFor && (b.state.Wait > 0 || b.state.Level < b.state.Capacity/2) {
		b.local.Drain()
	}
	return func() {
		b.Note(NoteAway)
		b.Log(slog.LevelWarn, "the fleet's store is away", slog.Any("error", cause))
	}
}

// duration converts the store's seconds, without overflow.
func duration(seconds float64) time.Duration {
	const longest = 1e9
	return time.Duration(max(min(seconds, longest), -longest) * float64(time.Second))
}
