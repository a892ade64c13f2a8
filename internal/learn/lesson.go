package learn

import "cmp"

// Throttle is a refused request, as its sender saw it. In a fleet another process
// may learn from it, so the JSON names keep their meaning.
type Throttle struct {
	Request
	// SendRate is in tokens a second, and RoundTrip in seconds.
	SendRate  float64 `json:"send_rate"`
	RoundTrip float64 `json:"round_trip"`
	// Repeat marks a call that may be at fault itself, and Unpaced one that ignored the pace.
	Repeat  bool `json:"repeat,omitempty"`
	Unpaced bool `json:"unpaced,omitempty"`
	// OthersSpent is the largest share of its burst that another bucket of the call has spent.
	OthersSpent float64 `json:"others_spent,omitempty"`
}

// Bucket is the state of a token bucket when it learns of a throttle.
type Bucket struct {
	Now, Sent, SendRate float64
	// Limit is the ceiling's rate, or zero. Level of its Capacity is left.
	Limit, Level, Capacity float64
	// Expected is the rate that the server probably admits, or zero.
	Expected float64
	// Silence is how long the server has admitted nothing.
	Silence float64
}

// Lesson is what a bucket must do after some throttles, in the order of the fields.
type Lesson struct {
	// After a Cut the pace has nothing saved, and owes Rest tokens.
	Cut  bool    `json:"-"`
	Rest float64 `json:"rest"`
	// Refused tokens go back.
	ToLimit float64 `json:"to_limit"`
	ToPace  float64 `json:"to_pace"`
	// Drain empties the ceiling's supply: the server has not saved that burst.
	Drain bool `json:"drain,omitempty"`
}

// Learn adds what follows from a throttle to a lesson. It is the one way to drive
// a learner, for a process and for a fleet.
func (l *Learner) Learn(lesson *Lesson, t Throttle, b Bucket) {
	lesson.ToLimit += t.Tokens
	if !t.Unpaced && t.Cuts == l.Cuts {
		lesson.ToPace += t.Tokens
	}
	level := min(b.Level+lesson.ToLimit, b.Capacity)
	most := max(t.SendRate, b.SendRate, t.Tokens)
	guess := min(most, cmp.Or(b.Expected, most))
	if b.Limit > 0 {
		// A throttle that comes early in the burst shows that others spend it too.
		spent := max(1-level/b.Capacity, t.OthersSpent)
		most, guess = guess, guess*min(max(spent, 0.1), 1)
	}
	spendsBurst := l.Pace > b.Limit && b.Capacity > t.Tokens
	tried := l.Pace
	cut, rest := l.Refused(Refusal{
		Request: t.Request, Now: b.Now, Sent: b.Sent, Silence: b.Silence, RoundTrip: t.RoundTrip,
		Repeat: t.Repeat || t.Unpaced, Guess: guess, Most: most, Likely: b.Limit > 0 || t.Before < 2*b.Expected,
	})
	if !cut {
		return
	}
	lesson.Cut, lesson.Rest, lesson.ToPace = true, rest, 0
	if spendsBurst && b.Limit > 0 && l.orderliness() == 1 {
		if lesson.Drain = true; level > t.Tokens && l.blameBurst(tried, b.Limit) {
			lesson.Rest = 0
		}
	}
}
