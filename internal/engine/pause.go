package engine

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Pause returns the wait after a call's nth throttle, for which the server may
// have asked.
func Pause(n int, asked time.Duration) time.Duration {
	if asked == 0 {
		return Backoff(n)
	}
	return max(Backoff(n), asked+Backoff(1)) // callers told the same time do not return together
}

// Backoff returns the jittered pause after a call's nth throttle: about 50 ms,
// doubling to about 3 s. It can be short because the bucket sets the pace.
func Backoff(n int) time.Duration {
	const stepsToLongest = 7
	b := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(3*time.Second), backoff.WithMaxElapsedTime(0))
	var pause time.Duration
	for range min(max(n, 1), stepsToLongest) {
		pause = b.NextBackOff()
	}
	return pause
}

// RetryAfter returns zero if the response or its header is absent, malformed or in the past.
func RetryAfter(response *http.Response) time.Duration {
	if response == nil {
		return 0
	}
	header := response.Header
	text := strings.TrimSpace(header.Get("Retry-After"))
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date")) // the two clocks may differ
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
