package adaptive

import "time"

// A call that gets through after more than fewRefusals clears as many others.
const fewRefusals = 3

// suspects decides whether a call that is refused again is at fault itself, or a
// sign of a limit. What happens to the bucket's other calls tells.
type suspects struct {
	// When the server last admitted a call, and one that it had refused.
	admittedAt, relentedAt time.Duration
	cleared                int
}

// admitted records a call that got through after so many throttles in a row.
func (s *suspects) admitted(now time.Duration, refusals int) {
	if s.admittedAt = now; refusals > 0 {
		s.relentedAt = now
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
