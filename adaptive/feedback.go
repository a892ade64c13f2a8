package adaptive

import (
	"cmp"
	"math"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive/internal/waitqueue"
	"github.com/evenkeel-go/evenkeel/internal/learn"
)

// shortestRest follows a call's second throttle in a row, and doubles up to a second.
// Refused tokens come back, so a caller with no backoff of its own would spin.
const shortestRest = 10 * time.Millisecond

// fewestRefusals is as many attempts as the SDK makes by itself. A call does not run out of
// patience sooner, however long one of them has hung.
const fewestRefusals = 4

// receipt records when a request left.
type receipt struct {
	learn.Request // on the source's clock, if that granted it
	at            time.Duration
	paced         bool
	granted       bool // by a source
	open          bool // it passed without the lock
	overdrawn     bool // for a check
}

// refusal is a throttled attempt.
type refusal struct {
	receipt

	// It is the call's first in a row, or one that teaches nothing new.
	first, repeat bool
	previous      time.Duration // when the one before it left

	othersSpent float64 // as in learn.Throttle
}

// feedback is what a bucket has learned from the server's answers.
type feedback struct {
	learner     learn.Learner
	roundTrip   waitqueue.RoundTrip
	suspects    suspects
	climbedAt   time.Duration
	inheritedAt time.Duration // see Options.Within
	pause       float64       // seconds, while the server admits nothing
	throttle    error         // for a source's stall only: an SDK's error holds its whole request
	slowed      bool          // OnRateChange has yet to hear of a recovery

	// Every answer from silentSince to throttledAt has been a throttle.
	silentSince, throttledAt time.Duration
}

// Admitted reports that the server did not throttle the attempt, whatever else
// it answered.
func (c *Call) Admitted() {
	for i, b := range c.buckets[:c.paid] {
		b.admitted(c.receipts[i], c.place.Refusals())
	}
	c.paid, c.throttle = 0, nil
	c.place.Admitted()
}

// Throttled reports that the server refused the attempt with err because the
// bucket empty had no tokens. The attempt's tokens go back, and that bucket alone
// slows down if throttles pile up. If the attempt did not pay it, it only counts
// the throttle. Throttled returns a [*StalledError] when the call should give up.
func (c *Call) Throttled(empty *Bucket, err error) error {
	var r receipt
	othersSpent, byCheck := 0.0, false
	for i, b := range c.buckets[:c.paid] {
		if b == empty {
			r = c.receipts[i]
		} else if empty != nil {
			if r.Tokens == 0 && empty.inherited(b, c.receipts[i]) {
				r = c.receipts[i]
			}
			spent, checked := b.refund(c.receipts[i])
			othersSpent, byCheck = max(othersSpent, spent), byCheck || checked
		}
	}
	if byCheck && r.Tokens > 0 { // another bucket's overdraft explains it
		empty.refund(r)
		r.Tokens = 0
	}
	c.paid, c.throttle = 0, err
	repeat, lasted := c.place.Refused(c.waited, r.Cuts)
	if n := c.place.Refusals(); n > 1 {
		c.notBefore = time.Now().Add(min(shortestRest<<min(n-2, 10), time.Second))
	}
	if empty == nil {
		return nil
	}
	stalled := empty.throttled(refusal{r, c.place.Refusals() == 1, repeat, c.refusedAttempt, othersSpent}, err)
	c.refusedAttempt = r.at
	if stalled == nil && lasted >= empty.options.Patience && c.place.Refusals() >= fewestRefusals {
		return &StalledError{Bucket: empty.options.Name, For: lasted, Throttle: err}
	}
	return stalled
}

// ThrottledInPart is Throttled for a request of which the server refused only a share,
// above 0 and up to 1, such as some entries of a batch.
func (c *Call) ThrottledInPart(empty *Bucket, share float64, err error) error {
	if share > 0 && share < 1 {
		for i, b := range c.buckets[:c.paid] {
			admitted, refused := c.receipts[i], &c.receipts[i]
			admitted.Tokens *= 1 - share
			refused.Before, refused.Tokens = refused.Before+admitted.Tokens, refused.Tokens-admitted.Tokens
			b.admitted(admitted, c.place.Refusals())
		}
		c.place.Admitted()
	}
	return c.Throttled(empty, err)
}

// inherit is for a new bucket. A limit or a cut would make the other's receipts mean something else.
func (b *Bucket) inherit(from *Bucket) {
	from.mu.Lock()
	defer from.mu.Unlock()
	if from.refillLocked(); from.limit.Rate > 0 || from.learner.Cuts > 0 {
		b.options.Within = nil
		return
	}
	b.born, b.now, b.inheritedAt = from.born, from.now, from.now
	b.sent, b.meter, b.roundTrip = from.sent, from.meter, from.roundTrip
	b.open.others.Store(math.Float64bits(b.sent))
}

func (b *Bucket) inherited(from *Bucket, r receipt) bool {
	return b.options.Within == from && r.at <= b.inheritedAt
}

func (b *Bucket) admitted(r receipt, refusals int) {
	if r.open && b.open.is.Load() {
		return
	}
	b.mu.Lock()
	b.refillLocked()
	b.roundTrip.Observe(b.now - r.at)
	b.suspects.admitted(r.at, refusals)
	b.silentSince, b.throttle = never, nil
	if r.granted {
		b.source.Admitted()
		b.mu.Unlock()
		return
	}
	if b.coldSince != never {
		b.check.owed = learn.ColdLoss(b.now-b.coldSince, b.quota.rate, b.quota.capacity)
		b.quota.spend(b.check.owed)
		b.coldSince = never
	}
	b.overdraftAdmittedLocked(r)
	if b.pause > 0 && r.Cuts == b.learner.Cuts {
		b.pause, b.pace.level = 0, max(b.pace.level, 0)
	}
	if b.pace.rate > 0 && r.Cuts == b.learner.Cuts {
		b.climbLocked(r.Tokens)
	}
	b.dispatchLocked()
	rate := b.rateLocked()
	recovered := b.slowed && rate >= b.limit.Rate && (rate == 0 || b.limit.Rate > 0)
	b.slowed = b.slowed && !recovered
	b.mu.Unlock()

	if recovered {
		b.announce(rate)
	}
}

// climbLocked raises the pace only while callers use it up. Above the limit, it
// spends the burst that the server saved meanwhile.
func (b *Bucket) climbLocked(tokens float64) {
	seconds := (b.now - b.climbedAt).Seconds()
	b.climbedAt = b.now
	if b.limit.Rate == 0 && b.learner.Pace > 2*b.learner.Estimate {
		seconds *= 3 // the estimate is stale, and with no ceiling the server's rate may be far above
	}
	if l := &b.learner; l.Walked < l.Ramp || b.pace.level < tokens+b.pace.rate/10 && l.Pace < maxLimit {
		l.Climb(tokens, seconds)
		b.followCurveLocked()
	}
}

func (b *Bucket) followCurveLocked() {
	b.pace.rate, b.pace.capacity = b.learner.Pace, max(b.learner.Pace*learn.SavedSeconds, 1)
}

func (b *Bucket) forgetLocked() {
	// A slow bucket is not calm merely because it has sent nothing.
	if b.now-b.throttledAt >= b.pace.timeFor(4+b.pause*b.pace.rate) {
		b.learner.Curve, b.pace, b.pause = learn.Curve{}, supply{}, 0
	}
}

// reportedRateLocked shows the trickle of requests that an outage gets.
func (b *Bucket) reportedRateLocked() float64 {
	if b.sharingLocked() {
		return b.view.Rate
	}
	if b.pause > 0 {
		return min(b.rateLocked(), 1/b.pause)
	}
	return b.rateLocked()
}

func (b *Bucket) throttled(r refusal, err error) (stalled error) {
	b.mu.Lock()
	b.refillLocked()
	b.open.is.Store(false)
	b.stats.Throttles++
	if b.silentSince == never || b.now-b.throttledAt >= max(learn.Calm, b.quota.timeFor(4), b.pace.timeFor(4+b.pause*b.pace.rate)) {
		b.silentSince = b.now
	}
	if b.throttledAt = b.now; b.source != nil {
		b.throttle = err
	}
	silence := b.now - b.silentSince

	cut := r.Tokens > 0 && !b.causedByCheckLocked(r.receipt) && b.learnLocked(r)
	announce := cut && (b.pause == 0 || !b.slowed)
	b.slowed = b.slowed || cut
	if rate := b.rateLocked(); cut && rate > 0 {
		b.stats.LowestRate = min(cmp.Or(b.stats.LowestRate, rate), rate)
	}
	if silence >= b.options.Patience && !r.first { // the silence may be that of a few bad calls
		stalled = &StalledError{Bucket: b.options.Name, For: silence, Throttle: err}
		b.stallLocked(stalled)
	}
	b.dispatchLocked()
	rate := b.reportedRateLocked()
	b.mu.Unlock()

	if announce {
		b.announce(rate)
	}
	return stalled
}

// refund is for a bucket that is not blamed. The server may have charged its own,
// but has room there if the blamed one really is the bottleneck. It returns the
// share of the burst that is spent, and whether its own check drew the throttle.
func (b *Bucket) refund(r receipt) (spent float64, byCheck bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked()
	level, capacity := b.view.Level, b.view.Capacity
	if r.granted {
		b.source.Refund(r.Tokens)
	} else if byCheck = b.causedByCheckLocked(r); !byCheck {
		b.quota.refund(r.Tokens)
		if r.paced && r.Cuts == b.learner.Cuts {
			b.pace.refund(r.Tokens)
		}
		b.learner.Skip(r.Request)
		b.dispatchLocked()
		level, capacity = b.quota.level, b.quota.capacity
	}
	if capacity == 0 {
		return 0, byCheck
	}
	return 1 - level/capacity, byCheck
}

// learnLocked tells whether the refusal cut the bucket's own pace.
func (b *Bucket) learnLocked(r refusal) bool {
	t := learn.Throttle{
		Request: r.Request, SendRate: b.meter.rate(), RoundTrip: cmp.Or(b.roundTrip.Mean, b.now-r.at).Seconds(),
		Repeat: !r.first && b.suspects.atFault(r.previous, r.repeat), Unpaced: !r.paced, OthersSpent: r.othersSpent,
	}
	if r.granted {
		b.source.Throttled(t, b.born.Add(r.at))
		return false
	}
	var lesson learn.Lesson
	b.learner.Learn(&lesson, t, learn.Bucket{
		Now: b.now.Seconds(), Sent: b.sent, Silence: (b.now - b.silentSince).Seconds(),
		Limit: b.limit.Rate, Level: b.quota.level, Capacity: b.quota.capacity, Expected: b.options.Expected,
	})
	if lesson.Cut {
		b.pace.level, b.climbedAt, b.pause = -lesson.Rest, b.now, 0
		if b.learner.Outage {
			b.pause = (lesson.Rest + r.Tokens) / b.learner.Pace
		}
	}
	b.quota.refund(lesson.ToLimit)
	b.pace.refund(lesson.ToPace)
	if lesson.Drain {
		b.quota.level = min(b.quota.level, 0)
	}
	b.followCurveLocked()
	return lesson.Cut
}

// stallLocked ends the waits that are hopeless.
func (b *Bucket) stallLocked(stalled error) {
	for w := range b.queue.All() {
		if w.SharesStall(b.options.Patience) && !w.Arrived.After(b.born.Add(b.throttledAt)) {
			b.leaveLocked(w)
			w.Value.came <- stalled
		}
	}
}

func (b *Bucket) announce(rate float64) {
	if b.options.OnRateChange != nil {
		b.options.OnRateChange(rate)
	}
}
