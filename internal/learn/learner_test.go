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
