// Package sim stands in for AWS in tests, benchmarks and the demo. Real SDK
// clients talk to it.
//
// A service is an http.Handler: [ECS], or [S3Faults] in front of an [S3Store]
// or a proxy. loopback.Serve puts one on sockets, [ServeInMemory] inside a
// testing/synctest bubble, and [HandlerConfig] behind no connection at all.
//
// Everything is safe for concurrent use, and callbacks run concurrently, outside
// any lock. Signatures are not verified. The package shares no code with the
// library that it measures.
package sim

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Forever is a wait that no timer ends. Adding a latency to it is safe.
const Forever = 100 * 365 * 24 * time.Hour

// APIError is an error reply, which each service writes in its own protocol.
type APIError struct {
	Status  int
	Code    string
	Message string
}

func apiErrorf(status int, code, format string, args ...any) *APIError {
	return &APIError{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// sleep reports whether all of d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return true
	}
	var elapsed <-chan time.Time
	if d < Forever { // synctest would jump to a timer however distant
		timer := time.NewTimer(d)
		defer timer.Stop()
		elapsed = timer.C
	}
	select {
	case <-elapsed:
		return true
	case <-ctx.Done():
		return false
	}
}

func seconds(s float64) time.Duration {
	return time.Duration(min(s, Forever.Seconds()) * float64(time.Second))
}

// withBody returns a copy of r that reads from body.
func withBody(r *http.Request, body io.Reader) *http.Request {
	copied := *r
	copied.Body = io.NopCloser(body)
	return &copied
}
