package learn

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sender always has work, and is answered at once. It sends at the learned pace,
// or at 100 a second if that is less.
type sender struct {
	Learner
	now, sent, admittedAt float64
	admitted, refused     int
}

const fullRate = 100

func (s *sender) runUntil(end float64, admits func(now float64) bool) {
	s.admitted, s.refused = 0, 0
	for s.now < end {
		request := Request{At: s.now, Before: s.sent, Tokens: 1, Cuts: s.Cuts}
		s.sent++
		if admits(s.now) {
			if s.Pace > 0 && s.Pace < fullRate {
				s.Climb(1, s.now-s.admittedAt)
			}
			s.admitted, s.admittedAt = s.admitted+1, s.now
			s.now += 1 / s.rate()
			continue
		}
		s.refused++
		cut, rest := s.Refused(Refusal{
			Request: request, Now: s.now, Sent: s.sent, Guess: fullRate, Most: fullRate, Silence: s.now - s.admittedAt, RoundTrip: 0.001,
		})
		if s.now += 0.001; cut { // otherwise the token is refunded
			s.now += (rest + 1) / s.rate()
		}
	}
}

func (s *sender) rate() float64 {
	if s.Pace == 0 {
		return fullRate
	}
	return min(s.Pace, fullRate)
}

func tokenBucket(burst, rate float64) func(now float64) bool {
	level, last := burst, 0.0
	return func(now float64) bool {
		if level, last = min(level+(now-last)*rate, burst), now; level < 1 {
			return false
		}
		level--
		return true
	}
}

func TestALimitIsFound(t *testing.T) {
	for _, rate := range []float64{2, 10, 60} {
		var s sender
		server := tokenBucket(20, rate)
		s.runUntil(20, server)
		s.runUntil(120, server)
		assert.InEpsilon(t, rate, s.Estimate, 0.05)
		assert.InEpsilon(t, 100*rate, s.admitted, 0.02)
		assert.Less(t, s.refused, 100, "under one a second")
	}
}

func TestNoiseCostsNoSpeed(t *testing.T) {
	for seed, share := range []float64{0.01, 0.05, 0.2} {
		var s sender
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		s.runUntil(100, func(float64) bool { return random.Float64() >= share })
		assert.Greater(t, s.admitted, 90*fullRate, "%v refused at random", share)
	}
}

func TestAnOutageGetsATrickleAndLeavesTheEstimate(t *testing.T) {
	var s sender
	server := tokenBucket(20, 30)
	s.runUntil(30, server)
	s.runUntil(90, func(float64) bool { return false })
	require.True(t, s.Outage)
	assert.Less(t, s.refused, 100)
	assert.Greater(t, s.Estimate, 20.0)
}

func TestALimitThatIsLiftedIsOutgrown(t *testing.T) {
	var s sender
	s.runUntil(30, tokenBucket(20, 10))
	s.runUntil(40, func(float64) bool { return true })
	assert.EqualValues(t, fullRate, s.rate())
}

func TestRefusalsOfACallThatIsAtFaultCutNothing(t *testing.T) {
	var l Learner
	for sent := range 100 {
		cut, _ := l.Refused(Refusal{Request: Request{Before: float64(sent), Tokens: 1}, Repeat: true, Guess: fullRate, Most: fullRate})
		require.False(t, cut)
	}
	assert.Zero(t, l.Pace)
}

// refuseUntilCut lets the server admit so many requests at a rate, and then none.
func (l *Learner) refuseUntilCut(admitted, rate float64) {
	at, before := l.Mark.At+admitted/rate, l.Mark.Before+1+admitted
	for cut := false; !cut; before++ {
		request := Request{At: at, Before: before, Tokens: 1, Cuts: l.Cuts}
		cut, _ = l.Refused(Refusal{Request: request, Now: at, Sent: before + 1, RoundTrip: 0.03})
	}
}

func TestALimitsOwnThrottlesAreNotTakenForNoise(t *testing.T) {
	tests := []struct {
		name                       string
		noise, admitted, refused   float64 // the last two since the last cut
		wantDoubt, wantCountedRuns float64
	}{
		{name: "the last cut helped for long", noise: 1, admitted: 150},
		{name: "it helped for a while", noise: 1, admitted: 80, wantCountedRuns: 1},
		{name: "it helped only briefly", noise: 1, admitted: 15, wantDoubt: 1, wantCountedRuns: 1},
		{name: "refusals went on", noise: 1, admitted: 80, refused: 1, wantDoubt: 1, wantCountedRuns: 1},
		{name: "a wall amid heavy noise", noise: 200, admitted: 15, wantDoubt: 1, wantCountedRuns: 1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			l := Learner{Curve: Curve{Pace: 140, Estimate: 140, Ramp: 500}, Cuts: 1, GuessSeconds: second, Requests: 600, Noise: tt.noise}
			l.Mark.Refused = 1 + tt.refused

			l.refuseUntilCut(tt.admitted, 100)

			assert.InDelta(t, 100, l.Estimate, 10)
			assert.InDelta(t, tt.wantDoubt, l.Doubt, 0)
			assert.InDelta(t, tt.wantCountedRuns, l.Noise-tt.noise, 0)
		})
	}
}

// A slow pace climbs far in the few requests that the server has saved past the ramp.
func TestAnExactEstimateOfASlowLimitOutlastsAFewOvershoots(t *testing.T) {
	const rate = 6.6
	l := Learner{Curve: Curve{Estimate: rate, Ramp: 33}, Cuts: 1, Requests: 600, Mark: Span{Refused: 1}, Basis: second}
	for range 3 {
		l.Pace, l.Walked = 1.6*rate, l.Ramp

		l.refuseUntilCut(37, rate)

		require.InEpsilon(t, rate, l.Estimate, 0.01)
	}
}

func TestTheLimitIsTriedOnlyAfterAPaceThatOutranIt(t *testing.T) {
	estimateAfter := func(pace float64) float64 {
		l := Learner{Curve: Curve{Pace: pace, Estimate: 20, Ramp: 2, Walked: 2}, Cuts: 1, Requests: 1000, Mark: Span{Refused: 1}}
		var lesson Lesson
		throttle := Throttle{Request: Request{At: 1, Before: 15, Tokens: 1, Cuts: 1}}
		l.Learn(&lesson, throttle, Bucket{Now: 1, Sent: 16, Limit: 20, Level: 2, Capacity: 100})
		require.True(t, lesson.Cut)
		return l.Estimate
	}
	assert.InDelta(t, 20, estimateAfter(28), 0)
	assert.InDelta(t, 14, estimateAfter(20.3), 1)
}

func TestACutForOneRefusalLeavesTheNoise(t *testing.T) {
	l := Learner{Curve: Curve{Pace: 11, Estimate: 10, Ramp: 50, Walked: 50}, Cuts: 1, Requests: 900, Noise: 2, Mark: Span{Refused: 1}}

	cut, _ := l.Refused(Refusal{Request: Request{At: 5, Before: 51, Tokens: 1, Cuts: 1}, Now: 5, Sent: 52})

	require.True(t, cut)
	assert.InDelta(t, 2, l.Noise, 0, "that refusal was never counted")
}
