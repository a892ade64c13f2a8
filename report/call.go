package report

import "time"

// CallInfo tells what Evenkeel did for one call. middleware.GetCallInfo finds it.
type CallInfo struct {
	// Waited is the time spent waiting for tokens, over all attempts.
	Waited time.Duration

	// Throttles counts the attempts that the server throttled.
	Throttles int

	// MergedWith counts the other calls that the same request answered.
	MergedWith int

	// Hedges counts the extra requests sent before the call returned.
	Hedges int

	// WinningLeg is 0 if the original request answered, 1 if its first hedge
	// did, and so on.
	WinningLeg int
}
