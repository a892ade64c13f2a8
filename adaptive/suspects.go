package adaptive

import "time"

// A call that gets through after more than fewRefusals clears as many others.
const fewRefusals = 3

// suspects decides whether a call that is refused again is at fault itself, or a
// sign of a limit. What happens to the bucket's other calls tells.
type suspects struct {
	// When the latest admitted attempt left, and the latest that followed a throttle.
	admittedAt, relentedAt time.Duration
	cleared                int
}

// admitted records an attempt that left at a time, after so many throttles in a row.
func (s *suspects) admitted(at time.Duration, refusals int) {
	if s.admittedAt = at; refusals > 0 {
		s.relentedAt = at
	}
	if refusals > fewRefusals { // otherwise a crowd that came at once would teach nothing
		s.cleared = fewRefusals
	}
}

// atFault judges a call whose previous attempt left at a time. A repeat is one
// that the bucket has learned from already.
func (s *suspects) atFault(previous time.Duration, repeat bool) bool {
	servesOnlyOthers := s.admittedAt > previous && s.relentedAt <= max(previous-time.Second, 0)
	if !repeat && !servesOnlyOthers {
		return false
	}
	s.cleared = max(s.cleared-1, -1)
	return s.cleared < 0
}
