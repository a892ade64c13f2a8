package hedging

import (
	"context"
	"fmt"
)

// Policy decides when a slow request gets a hedge.
type Policy int

const (
	// Learned starts with the documented delays, and then learns from the
	// latencies that it sees. It hedges about the slowest 1% of a healthy
	// service, and more while stragglers keep losing to their hedges.
	Learned Policy = iota

	// Documented uses the times in AWS's guidance for S3: a hedge after
	// 2 s and another 4 s later, the slowest 1% of requests of a fixed size, and
	// the slowest 5% of transfers over 128 MB.
	Documented

	// Off sends no hedges.
	Off
)

// String returns "learned", "documented" or "off".
func (p Policy) String() string {
	switch p {
	case Learned:
		return "learned"
	case Documented:
		return "documented"
	case Off:
		return "off"
	}
	return fmt.Sprintf("Policy(%d)", int(p))
}

type exemptKey struct{}

// Exempt returns a context whose calls are never hedged.
func Exempt(ctx context.Context) context.Context {
	return context.WithValue(ctx, exemptKey{}, true)
}

// IsExempt tells whether the context comes from [Exempt].
func IsExempt(ctx context.Context) bool { return ctx.Value(exemptKey{}) != nil }
