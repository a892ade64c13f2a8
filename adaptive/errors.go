package adaptive

import (
	"fmt"
	"time"
)

// WaitError reports that a call ended locally, while it waited for its turn:
// its context ended, or its deadline could not be met. The attempt that was
// waiting was not sent.
type WaitError struct {
	// Bucket names the bucket that the call waited for.
	Bucket string

	// Waited is how long the call had waited for tokens, over all attempts.
	Waited time.Duration

	// Needed is the least further wait, when the call was refused ahead of its
	// deadline. Otherwise it is zero.
	Needed time.Duration

	// Err is context.DeadlineExceeded or context.Canceled.
	Err error

	// Throttle is the server's answer to the previous attempt, if it was throttled.
	Throttle error
}

func (e *WaitError) Error() string {
	msg := fmt.Sprintf("evenkeel: local wait for %q ended after %v, request not sent: %v",
		e.Bucket, e.Waited.Round(time.Millisecond), e.Err)
	if e.Needed > 0 {
		msg += fmt.Sprintf(" (its turn is at least %v away)", e.Needed.Round(time.Millisecond))
	}
	if e.Throttle != nil {
		msg += fmt.Sprintf("; the previous attempt was throttled: %v", e.Throttle)
	}
	return msg
}

// Unwrap returns Err and, if there is one, Throttle.
func (e *WaitError) Unwrap() []error {
	if e.Throttle == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.Throttle}
}

// StalledError reports that the server has throttled every attempt of a call,
// or every request of a bucket, for longer than [Options.Patience].
type StalledError struct {
	// Bucket names the bucket.
	Bucket string

	// For is how long that has lasted.
	For time.Duration

	// Throttle is the server's latest refusal.
	Throttle error
}

func (e *StalledError) Error() string {
	return fmt.Sprintf("evenkeel: gave up on %q after it was throttled for %v: %v",
		e.Bucket, e.For.Round(time.Second), e.Throttle)
}

// Unwrap returns Throttle.
func (e *StalledError) Unwrap() error { return e.Throttle }
