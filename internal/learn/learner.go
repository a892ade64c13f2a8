// Package learn finds the rate that a server admits, from its throttles. It
// reads no clock and takes no lock, so that a process and a fleet use it alike.
//
// # Telling a limit from noise
//
// The learned rate, the pace, counts only admitted requests: a refused one gets
// its token back. Random refusals therefore cost no speed, and their share stays
// what it was. Against a real limit the returned tokens are refused again, and the
// share shoots up, however many processes cause it. So the learner cuts only for
// a run of refusals that is too dense to be the noise that it has seen.
//
// # After a cut
//
// The server has nothing left when it refuses, so what it admitted between two
// refusals is its rate. After a short rest the pace starts at that estimate,
// rises a little on a slow ramp, and then doubles until the next cut. A needless
// cut is thus a cut to the rate that was being admitted anyway, and is soon outgrown.
//
// The rest and the ramp buy a stretch without throttles from a server that saves
// up tokens. Where refusals come anyway they buy nothing, and are dropped.
package learn

import (
	"cmp"
	"math"
)

// The learner's constants.
const (
	// Noise starts as one refusal in priorRequests, and follows about the last
	// noiseMemory requests. A share above mostNoise is a limit of some kind.
	priorRequests = 100
	noiseMemory   = 1000
	mostNoise     = 1. / 3

	// The rest and the ramp shrink above orderlyNoise, and are gone at twice that.
	orderlyNoise = 0.05

	// After cleanRun admitted requests, earlier refusals have nothing to do with the next.
	cleanRun = 20
	// A later run is a wall if it has wallRun refusals, and no more admissions.
	wallRun = 6

	// A cut needs a run that noise would take surpriseSeconds to make. Past the
	// middle of a ramp the limit is expected, and expectedSeconds will do, or
	// expectedRequests where that is more.
	surpriseSeconds  = 10
	expectedSeconds  = 2
	expectedRequests = 10

	// Many servers count by the second, so nothing shorter is taken at its word:
	// neither a measurement, nor callers' idleness. Few pauses are longer, and the
	// pace is at least one request in that time.
	second = 1

	// A measurement takes the rate down to deepestCut of its guess at most.
	deepestCut = 0.25

	// RampRise is what the ramp adds to the estimate in rampSeconds, or sooner if
	// rampRequests have passed: a throttle among so many costs little.
	RampRise     = 0.1
	rampSeconds  = 5
	rampRequests = 500

	// Past the ramp the pace doubles in doublingSeconds, but by no more than
	// LargestStep for one request, or a slow pace would leap over the limit.
	doublingSeconds = 0.75
	LargestStep     = 1.25
)

// Request records when a request left. Times are seconds on the bucket's clock.
type Request struct {
	At     float64 `json:"at"`
	Before float64 `json:"before"` // tokens sent before it
	Tokens float64 `json:"tokens"`
	Cuts   float64 `json:"cuts"` // made before it left
}

// Refusal is a throttled request, and what its bucket knows when the answer comes.
type Refusal struct {
	Request
	Now, Sent float64

	// Repeat marks a call that may be at fault itself, and so is no evidence of a limit.
	Repeat bool

	// A first estimate starts from Guess, and is at most Most, the rate of sending.
	// A Likely guess follows from a published limit and the burst that was admitted.
	Guess, Most float64
	Likely      bool

	// Silence is how long the server has admitted nothing.
	Silence, RoundTrip float64
}

// Curve is the pace, and how it rises. The JSON names are those of a fleet's store.
type Curve struct {
	// Pace is in tokens a second. Zero means that there is none.
	Pace     float64 `json:"pace"`
	Estimate float64 `json:"estimate"`

	// Ramp is the ramp's length in tokens, of which Walked have been spent.
	Ramp   float64 `json:"plateau"`
	Walked float64 `json:"walked"`

	// Doubling is the time in which the pace doubles, past the ramp.
	Doubling float64 `json:"doubling"`
}

// Climb raises the pace for tokens that were spent, seconds after the previous
// ones. fleet/pace.lua does the same.
func (c *Curve) Climb(tokens, seconds float64) {
	if c.Walked < c.Ramp {
		c.Walked += tokens
		c.Pace = c.Estimate * (1 + RampRise*min(c.Walked/c.Ramp, 1))
		return
	}
	c.Pace *= min(math.Exp2(seconds/c.Doubling), LargestStep)
}

// Span counts what the server admits after a refusal.
type Span struct {
	At      float64 `json:"at"`
	Before  float64 `json:"before"`
	Refused float64 `json:"refused"`
}

func spanFrom(r Request) Span { return Span{r.At, r.Before, r.Tokens} }

// until returns what was admitted up to a refusal that the span has counted.
func (s Span) until(r Request) (tokens, seconds float64) {
	return max(r.Before+r.Tokens-s.Before-s.Refused, 0), max(r.At-s.At, 0)
}

// Learner holds what is known of one token bucket. The zero Learner has seen no
// throttle. A fleet stores it as JSON, so names keep their meaning.
type Learner struct {
	Curve `json:"-"`
	Mark  Span    `json:"-"` // from the last refusal that belongs to the last cut
	Cuts  float64 `json:"cuts"`
	CutAt float64 `json:"cut_at"`

	// Outage is set while the last cut is a pause that left the estimate alone.
	Outage bool `json:"outage"`

	// Overshoots counts the cuts in a row that came far above the estimate.
	Overshoots float64 `json:"overshoots"`

	// Doubt counts the cuts that shaved the estimate and so did not help. Each makes
	// the next need more evidence, lest noise wear the pace down. Other processes
	// have the same effect, but their first throttles come as a Wall, most at once.
	Doubt float64 `json:"doubt"`
	Wall  bool    `json:"wall"`
	// Onset counts from the earliest refusal that led up to the first cut.
	Onset Span `json:"onset"`

	// Of Requests, up to the token at Counted, Noise were refused by chance.
	Noise    float64 `json:"noise"`
	Requests float64 `json:"requests"`
	Counted  float64 `json:"counted"`

	// Evidence is how much likelier a limit makes the present run of refusals
	// than noise does, as a logarithm.
	Evidence float64 `json:"evidence"`
	Run      Span    `json:"run"`

	// The estimate is the rate since Measured, pooled with Guess as if that had
	// been seen for GuessSeconds, and is at most Most. It rests on Basis seconds in all.
	Measured     Span    `json:"measured"`
	Guess        float64 `json:"guess"`
	GuessSeconds float64 `json:"guess_seconds"`
	Most         float64 `json:"most"`
	Basis        float64 `json:"basis"`
}

// Skip keeps a request that was not admitted out of the measurements.
func (l *Learner) Skip(r Request) {
	for _, s := range []*Span{&l.Run, &l.Measured, &l.Mark} {
		if r.Before > s.Before {
			s.Refused += r.Tokens
		}
	}
}

// Refused learns from a throttle. After a cut, the bucket must drop the tokens
// that the pace has saved, and go into debt by rest tokens.
func (l *Learner) Refused(r Refusal) (cut bool, rest float64) {
	l.Skip(r.Request)
	l.lookForWall(r)
	silent := l.Pace > 0 && l.Cuts > 0 && r.Silence >= r.Now-l.CutAt
	switch {
	case r.Cuts != l.Cuts:
		// It left before the last cut, and so lengthens that cut's measurement.
		if l.Pace > 0 && !l.Outage && r.Before > l.Mark.Before {
			l.measure(r)
		}
		return false, 0
	case silent && (l.Outage || !r.Repeat):
		// An outage says nothing about the rate. Probes come ever more rarely.
		pause := min(r.Silence/4, second)
		if r.Sent > r.Now/second+cleanRun { // a mere trickle angers no server
			pause = max(pause, longPause(r.Silence-(r.Now-l.CutAt), r.Silence))
		}
		l.Cuts, l.CutAt, l.Outage = l.Cuts+1, r.Now, true
		return true, pause*l.Pace - r.Tokens
	case r.Repeat:
		l.Counted += r.Tokens
		return false, 0
	case !l.isLimit(r):
		return false, 0
	}
	// Doubt that a real limit has earned makes the runs long, until one is a wall. That
	// clears it, but does not set Wall: heavy noise makes such a run now and then.
	if admitted, _ := l.Run.until(r.Request); l.Pace > 0 && l.Run.Refused >= max(wallRun*r.Tokens, admitted) {
		l.Doubt = 0
	}
	// The run's first refusal was counted as noise. Left so, a limit's own throttles would make each
	// cut need more of them. Runs that come often stay counted: resting buys little at such a server.
	clean := l.cleanSinceCut(r)
	if clean > priorRequests && l.Run.Before != r.Before {
		l.Noise = max(l.Noise-1, 0)
	}
	before := l.Estimate
	l.chooseMeasurement(r)
	l.measure(r)
	if fell := l.Estimate / before; fell < 1-RampRise/4 && fell > 0.5 && !l.Wall && clean <= cleanRun {
		l.Doubt++
	} else {
		l.Doubt = max(l.Doubt-1, 0)
	}
	l.Cuts, l.CutAt, l.Outage, l.Walked, l.Evidence, l.Counted = l.Cuts+1, r.Now, false, 0, 0, r.Sent
	return true, max(r.Tokens, Margin.Seconds()*l.Pace) * l.orderliness()
}

// cleanSinceCut counts the requests from the last cut to the present run, or is zero if one was refused.
// Many show that the cut helped, as it does while an estimate that began too high comes down to a limit.
func (l *Learner) cleanSinceCut(r Refusal) float64 {
	if l.Pace == 0 || l.Mark.Refused > l.Run.Refused+r.Tokens {
		return 0
	}
	return (l.Run.Before - l.Mark.Before) / r.Tokens
}

// longPause returns the pause that is due, if any, when the silence has grown from one length
// to another. A few are long, in case it is the probes that keep the server angry.
func longPause(before, silence float64) float64 {
	for _, long := range [...]struct{ after, pause float64 }{{12, 6}, {45, 16}, {150, 35}} {
		if before < long.after && silence >= long.after {
			return long.pause
		}
	}
	return 0
}

// lookForWall asks whether half of all requests have been refused since refusals began.
// Noise has such stretches too, but not from its very onset. Were one taken for a wall,
// nothing would keep noise from wearing the pace down.
func (l *Learner) lookForWall(r Refusal) {
	if l.Onset.Refused == 0 || l.Pace == 0 && r.Before > l.Counted+cleanRun*r.Tokens {
		l.Onset = spanFrom(r.Request)
		return
	}
	l.Onset.Before, l.Onset.Refused = min(l.Onset.Before, r.Before), l.Onset.Refused+r.Tokens
	if l.Pace > 0 && l.GuessSeconds == 0 && l.Onset.Refused >= max(3*r.Tokens, (r.Sent-l.Onset.Before)/2) {
		l.Wall = true
	}
}

// blameBurst follows a cut that came while a saved burst was spent above a known
// limit. If most of that limit was admitted, the server may just save less than
// was thought, so the limit itself is tried next. It tells whether that is so.
func (l *Learner) blameBurst(tried, limit float64) bool {
	limitJustTried := tried <= limit*(1+RampRise)
	if l.Outage || limitJustTried || l.Estimate < limit/2 {
		return false
	}
	l.Estimate, l.Pace = limit, limit
	return true
}

func (l *Learner) noise() float64 { return min((l.Noise+1)/(l.Requests+priorRequests), mostNoise) }

// orderliness is 1 for a server that refuses only at its limit, and falls to 0 with noise.
func (l *Learner) orderliness() float64 { return min(max(2-l.noise()/orderlyNoise, 0), 1) }

// isLimit is a sequential test (CUSUM) of a limit against noise. It measures the
// noise only on requests that were sent with no suspicion, which keeps a limit's
// refusals out of that figure and leaves it unbiased.
func (l *Learner) isLimit(r Refusal) bool {
	admitted, rate := max(r.Before-l.Counted, 0)/r.Tokens, cmp.Or(l.Pace, r.Most)/r.Tokens
	l.Counted = max(l.Counted, r.Before+r.Tokens)

	// A limit refuses every other request, or a tenth when many are under way at once.
	share := max(0.5/(1+rate*r.RoundTrip), 0.1)
	perRefusal, perAdmission := math.Log(1+share*(1/l.noise()-1)), -math.Log(1-share)

	needed := math.Log(rate * surpriseSeconds)
	expected := l.Pace > 0 && l.Walked >= l.Ramp/2
	if expected {
		needed = math.Log(max(l.Estimate/r.Tokens*expectedSeconds, expectedRequests))
	}
	needed += 2 * l.Doubt

	unsuspected := admitted - l.Evidence/perAdmission
	if unsuspected < 0 { // the run goes on
		l.Evidence += perRefusal - admitted*perAdmission
		return l.Evidence >= needed
	}
	l.Run, l.Evidence = spanFrom(r.Request), perRefusal
	if expected && perRefusal >= needed {
		l.Requests += max(unsuspected-(l.Walked-l.Ramp/2)/r.Tokens, 0)
		return true
	}
	fade := min(noiseMemory/(l.Requests+unsuspected+1), 1)
	l.Requests, l.Noise = (l.Requests+unsuspected+1)*fade, l.Noise*fade+1
	return false
}

// chooseMeasurement prefers the span since the last cut, which is exact for a
// token bucket. Where that would mislead, only the present run is left.
func (l *Learner) chooseMeasurement(r Refusal) {
	// A long ramp uses up what the rest has saved, which is up to two requests, so an
	// exact estimate is not overshot twice. After a short one it takes more to tell.
	switch {
	case l.Pace < 1.5*l.Estimate:
		l.Overshoots = 0
	case l.Ramp*RampRise/2 < 2*r.Tokens:
		l.Overshoots += 1. / 3
	default:
		l.Overshoots++
	}
	tokens, seconds := l.Mark.until(r.Request)
	l.Measured, l.Guess, l.GuessSeconds, l.Most = l.Run, l.Estimate, min(l.Basis, second), l.Estimate
	switch {
	case l.Pace == 0:
		l.Guess, l.GuessSeconds, l.Most, l.Wall = r.Guess, 0, r.Most, false
		if r.Likely {
			l.Most = min(r.Most, 1.5*r.Guess)
		}
	case seconds-(tokens+r.Tokens)/l.Estimate > second:
		// The pace was not used up, so the server may have had more to give.
	case seconds > 0 && (l.Overshoots > 1.5 || tokens-r.Tokens > (1+RampRise)*l.Estimate*seconds):
		// The server's rate is between the span's mean and the pace. Either it has
		// risen, or the server saves nothing up, and so admits more when sent more.
		l.Guess = math.Sqrt(l.Pace * tokens / seconds)
		l.Most = l.Guess
	default:
		l.Measured, l.Most = l.Mark, l.Pace
	}
}

// measure sets the curve from what the server admitted up to a refusal.
func (l *Learner) measure(r Refusal) {
	tokens, seconds := l.Measured.until(r.Request)
	guessed := max(r.Tokens, l.GuessSeconds*l.Guess)
	l.Estimate = max(min((tokens+guessed)/(seconds+guessed/l.Guess), l.Most), l.Guess*deepestCut, r.Tokens/second)
	l.Pace, l.Basis, l.Mark = l.Estimate, seconds+l.GuessSeconds, spanFrom(r.Request)
	if l.Estimate == l.Guess*deepestCut { // still a guess, which must not outweigh the next measurement
		l.Basis = 0
	}

	// An estimate from few requests earns a short ramp. So does a slow one, which
	// lets the slowest of several processes catch up. A distant server needs a few
	// round trips to answer any change.
	ramp := min(rampSeconds, l.Estimate/r.Tokens) * l.Estimate
	ramp = min(ramp, max(rampRequests*r.Tokens, second*l.Estimate), 2*(tokens+guessed))
	l.Ramp = max(max(ramp, 4*r.RoundTrip*l.Estimate)*l.orderliness(), r.Tokens)
	l.Doubling = max(doublingSeconds, r.RoundTrip)
}
