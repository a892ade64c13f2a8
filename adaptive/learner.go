package adaptive

import (
	"math"
	"time"
)

// The fractions and gains were found by a search over the jobs in
// learning_test.go. They trade throttles against time, most tightly when
// several processes share a quota unawares.
const (
	// firstCutTo is the part of the rate kept at the first throttle, when
	// nothing has been measured yet. A throttle that comes with the burst partly
	// unspent means that others spent the rest, so the cut is deeper in
	// proportion, down to leastSpent. The rate then holds for firstPlateauSeconds.
	firstCutTo          = 0.426
	leastSpent          = 0.3
	firstPlateauSeconds = 3.5

	// deepestCutTo bounds a cut: callers that were idle between two throttles
	// make the server's rate measure too low.
	deepestCutTo = 0.43

	// A cut leaves the pace in debt, so that the server's bucket can gain the
	// little that absorbs uneven arrivals. A bucket of unknown size may hold only
	// a request or two, so its debt is brief: what it can't hold would be lost.
	cutDebt            = 2.3
	longestDebtSeconds = 2.5
	briefDebtSeconds   = 0.1

	// unseenRequests is what the server may have gained, beyond what it
	// admitted, between two throttles.
	unseenRequests = 0.24

	// After a cut the rate rises slowly, on a "plateau": from plateauDepth under
	// the measured rate to as far over it, in plateauSeconds. A measurement of few
	// tokens earns a shorter plateau, of plateauTrust times those tokens. One that
	// follows a rise of the rate by the factor risen earns riseTrust of that.
	plateauDepth   = 0.055
	plateauSeconds = 4.2
	plateauTrust   = 2.5
	riseTrust      = 0.8
	risen          = 1.27

	// enoughRequests make a measurement that stands alone. Shorter intervals
	// between throttles are pooled.
	enoughRequests = 33

	// Past the plateau the rate doubles this often, by at most largestStep at once.
	doublingSeconds = 0.65
	largestStep     = 6

	// The rate also gains a part of the known limit, over the plateau and in
	// each second after it, so that the slowest of several processes catches up.
	plateauGain  = 0.044
	additiveGain = 0.027

	// headroom is how far the rate may run ahead of what callers use. Above the
	// known limit, that spends the burst that the server saved up meanwhile.
	headroom = 4.0

	// calm is the time without a throttle after which the learned rate is dropped.
	calm = 30 * time.Second

	// Above busyRate, throttles cut the rate only once there are noiseThrottles
	// more of them than noiseShare of the requests: a large service refuses a
	// few requests at any rate.
	busyRate       = 325
	noiseShare     = 0.03
	noiseThrottles = 3
)

// receipt records when a request left, for the learner.
type receipt struct {
	at     time.Duration
	before float64 // tokens sent before it
	tokens float64
	cuts   uint64
}

// learner finds the rate that the server really admits.
//
// At a throttle the server's bucket is empty, so the tokens admitted between
// two throttles, over the time between them, are its refill rate. The learner
// cuts to just below that, crosses it slowly on a plateau, and then climbs fast.
type learner struct {
	known   float64 // the limit's rate, or zero
	resting supply  // the pace while no throttle is remembered
	pace    supply
	meter   meter
	total   float64 // tokens sent

	cuts    uint64
	mark    receipt // the throttle that caused the last cut
	marked  bool    // mark belongs to the present spell
	refused float64 // tokens throttled since mark was sent
	pooled  struct{ tokens, seconds float64 }
	noise   float64

	estimate        float64
	plateau, walked float64 // in tokens
	stepped         time.Duration

	inSpell, refusing                       bool
	spellStart, lastThrottle, refusingSince time.Duration
}

// probeFrom makes full the pace, which unlike a quota may climb.
func (l *learner) probeFrom(full supply) { l.resting, l.pace = full, full }

func (l *learner) sent(now time.Duration, n float64) receipt {
	r := receipt{at: now, before: l.total, tokens: n, cuts: l.cuts}
	l.total += n
	l.pace.spend(n)
	l.meter.add(now, n)
	return r
}

func (l *learner) throttledWithin(now, span time.Duration) bool {
	return l.inSpell && now-l.lastThrottle < span
}

// refusedFor is how long the server has throttled every request.
func (l *learner) refusedFor(now time.Duration) time.Duration {
	if !l.refusing {
		return 0
	}
	return now - l.refusingSince
}

func (l *learner) forgetIfCalm(now time.Duration) {
	if !l.inSpell {
		return
	}
	// A slow bucket is not calm merely because it has sent nothing.
	if quiet := now - l.lastThrottle; quiet < calm || quiet < l.pace.timeFor(4*l.mark.tokens) {
		return
	}
	l.inSpell, l.marked, l.refusing, l.noise, l.plateau = false, false, false, 0, 0
	if l.resting.rate == 0 {
		l.pace = supply{}
	} else {
		l.pace.rate, l.pace.capacity = max(l.pace.rate, l.resting.rate), max(l.pace.capacity, l.resting.capacity)
	}
}

// throttled learns from a refused request, and tells whether it cut the rate.
// spent is the part of the known burst that this process has used.
func (l *learner) throttled(now time.Duration, r receipt, spent float64) bool {
	l.noteThrottle(now)
	if r.tokens == 0 || r.cuts != l.cuts || l.isNoise() {
		l.refused += r.tokens
		return false
	}

	sending := l.meter.rate()
	if l.pace.rate > 0 {
		sending = min(sending, l.pace.rate)
	} else if l.known > 0 {
		sending = min(sending, l.known)
	}
	if l.marked {
		l.measure(now, r, sending)
	} else {
		l.firstCut(now, sending*min(max(spent, leastSpent), 1))
	}
	l.mark, l.refused = r, r.tokens
	return true
}

func (l *learner) noteThrottle(now time.Duration) {
	if !l.inSpell {
		l.inSpell, l.spellStart = true, now
	}
	if !l.refusing {
		l.refusing, l.refusingSince = true, now
	}
	l.lastThrottle = now
}

func (l *learner) isNoise() bool {
	l.noise++
	busy := l.meter.older >= busyRate*meterWindow.Seconds()
	return busy && l.noise < noiseThrottles
}

func (l *learner) firstCut(now time.Duration, sending float64) {
	l.noteThrottle(now)
	l.mark, l.marked = receipt{at: now, before: l.total}, true
	l.pooled.tokens, l.pooled.seconds = 0, 0
	estimate := sending * firstCutTo
	l.cutTo(now, estimate, estimate*firstPlateauSeconds)
}

func (l *learner) measure(now time.Duration, r receipt, sending float64) {
	tokens := max(r.before-l.mark.before-l.refused, 0) + l.pooled.tokens
	seconds := (r.at - l.mark.at).Seconds() + l.pooled.seconds
	requests := tokens / r.tokens
	l.pooled.tokens, l.pooled.seconds = 0, 0
	if requests < enoughRequests {
		l.pooled.tokens, l.pooled.seconds = tokens, seconds
	}

	estimate := (tokens + unseenRequests*r.tokens) / max(seconds, 1e-3)
	plateau := min(plateauSeconds*estimate, plateauTrust*tokens)
	if sending > risen*l.estimate && sending > estimate {
		// The rate has risen, by more than the average shows.
		estimate, plateau = math.Sqrt(estimate*sending), plateau*riseTrust
	}
	l.cutTo(now, min(max(estimate, sending*deepestCutTo), sending), plateau)
}

func (l *learner) cutTo(now time.Duration, estimate, plateau float64) {
	l.cuts++
	l.estimate, l.plateau, l.walked, l.stepped = max(estimate, l.floor(now)), plateau, 0, now
	l.setRate(l.estimate * (1 - plateauDepth))
	debtSeconds := longestDebtSeconds
	if l.known == 0 {
		debtSeconds = briefDebtSeconds
	}
	l.pace.level = -min(cutDebt, l.pace.rate*debtSeconds)
	l.noise = 0
}

// floor keeps a short outage from causing a long silence: requests are at most
// half a second apart, plus an eighth of the time that throttling has lasted.
func (l *learner) floor(now time.Duration) float64 {
	const longestGap = time.Minute
	floor := 1 / min(500*time.Millisecond+(now-l.spellStart)/8, longestGap).Seconds()
	if l.known > 0 {
		return min(floor, l.known/4)
	}
	return floor
}

func (l *learner) setRate(rate float64) {
	const burstSeconds = 0.02 // covers late timers
	l.pace.rate, l.pace.capacity = rate, max(rate*burstSeconds, 1)
}

// admitted climbs on an answer that was not a throttle.
func (l *learner) admitted(now time.Duration, r receipt, callersWaiting bool) {
	l.refusing = false
	l.noise = max(l.noise-noiseShare, 0)
	if l.pace.rate == 0 || r.cuts != l.cuts {
		return
	}
	seconds := (now - l.stepped).Seconds()
	l.stepped = now

	if l.walked < l.plateau {
		l.walked += r.tokens
		progress := min(l.walked/l.plateau, 1)
		l.setRate(l.estimate*(1+plateauDepth*(2*progress-1)) + plateauGain*l.known*progress)
		return
	}
	ceiling := headroom * l.meter.rate()
	if l.resting.rate > 0 && !callersWaiting {
		ceiling = min(ceiling, l.known) // probe only for callers who need it
	} else if l.resting.rate == 0 && l.known > 0 {
		ceiling = headroom * l.known
	}
	rate := l.pace.rate
	climbed := min(rate*math.Exp2(seconds/doublingSeconds)+additiveGain*l.known*seconds, rate*largestStep)
	if rate = max(rate, min(climbed, ceiling, maxLimit)); l.inSpell {
		l.setRate(rate)
	} else {
		l.pace.rate = rate
	}
}
