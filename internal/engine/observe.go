package engine

import (
	"context"

	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const noteObserving = "Evenkeel only watched, because of EVENKEEL_OBSERVE or the Observe option. It changed no call."

// observe counts an attempt, and teaches no token bucket.
func (s *Step) observe(ctx context.Context, req *smithyhttp.Request, result any, err error) {
	var verdict Verdict
	if s.stage == paid {
		if s.batch != nil && err == nil {
			s.countRefused(result)
		}
		verdict = s.Policy.Judge(result, err)
		costs := s.Policy.Costs(ctx, s.costs[:0])
		if verdict.Busy {
			verdict.Throttle, verdict.Empty = err, costs[0].Bucket
		}
		CountObserved(verdict.Empty, costs...)
	}
	s.call.Tally.Answered(0, req.ContentLength, verdict.fault(err))
}

// CountObserved counts an attempt that would have paid the costs. empty is nil unless it was throttled.
func CountObserved(empty *Bucket, costs ...Cost) {
	for _, cost := range costs {
		cost.Bucket.observedCalls.Add(1)
	}
	if empty != nil {
		empty.observedThrottles.Add(1)
	}
}
