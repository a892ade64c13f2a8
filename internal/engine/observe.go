package engine

import (
	"context"
	"slices"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/adaptive"
)

const noteObserving = "Evenkeel only watched, because of EVENKEEL_OBSERVE or the Observe option. It changed no call."

// observe counts an attempt's outcome, and teaches no token bucket.
func (s *Step) observe(req *smithyhttp.Request, result any, err error) {
	var verdict Verdict
	if s.stage == paid {
		if s.batch != nil && err == nil {
			s.countRefused(result)
		}
		if verdict = s.Policy.Judge(result, err); verdict.Busy && NamesThrottle(err) {
			verdict.Throttle, verdict.Empty = err, s.costs[0].Bucket
		}
		if verdict.Throttle != nil {
			if !slices.ContainsFunc(s.costs[:], func(c Cost) bool { return c.Bucket == verdict.Empty }) {
				ObserveAttempt(Cost{Bucket: verdict.Empty, Tokens: 1}) // it was made after this attempt left
			}
			verdict.Empty.ObserveThrottle()
		}
	}
	s.call.Tally.Answered(0, req.ContentLength, verdict.fault(err))
}

// ObserveAttempt counts an attempt. Under Observe no token bucket has a limit, so it never waits.
func ObserveAttempt(costs ...Cost) {
	for _, cost := range costs {
		var counted adaptive.Call
		_ = counted.Wait(context.Background(), adaptive.Cost{Bucket: cost.Bucket.Bucket, Tokens: cost.Tokens})
	}
}

// ObserveThrottle counts a throttle without slowing the token bucket.
func (b *Bucket) ObserveThrottle() { b.observedThrottles.Add(1) }
