package ecsclient

import (
	"slices"
	"time"

	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// What holds up a run, beside its calls.
var (
	noCapacity = &engine.Cause{Name: "capacity", Advice: "ECS had no room for the tasks. " +
		"Offer subnets in more zones or a second capacity provider, add instances, or ask for a higher vCPU quota."}
	refusedLaunches = &engine.Cause{Name: "refused launches", Advice: "The runner asked again, in case the refusal would pass. " +
		"Check the job's Input against ECS's reason."}
	relaunches = &engine.Cause{Name: "relaunches", Advice: "Tasks failed, and waited to be launched again. " +
		"Cure the reason, or shorten option RelaunchDelay."}
	inFlightCap = &engine.Cause{Name: "MaxInFlight", Advice: "Items waited for others to end. Raise option MaxInFlight if there is room for more."}
	earlierRuns = &engine.Cause{Name: "earlier runs", Advice: "A rerun of an old job waits up to a minute for ECS to list every task, " +
		"so that none is launched twice. New work needs a new Key."}
	failedCalls = &engine.Cause{Name: "failed calls", Advice: "The runner or the waiter repeated calls that the SDK had given up. " +
		"The counts by operation give their causes."}
)

// hold is why items are not being launched.
type hold struct {
	cause  *engine.Cause
	reason string
}

func refusalHold(why cause, reason string) hold {
	if why == shortage {
		return hold{noCapacity, reason}
	}
	return hold{refusedLaunches, reason}
}

// holds returns what keeps items waiting now, each cause once.
func (r *run) holds() (holds []hold) {
	for _, c := range r.chains {
		if c.pauses != nil && !slices.ContainsFunc(holds, func(h hold) bool { return h.cause == c.refusal.cause }) {
			holds = append(holds, c.refusal)
		}
	}
	if len(r.heldBatches) > 0 {
		holds = append(holds, hold{cause: earlierRuns})
	}
	due := len(r.relaunches) > 0 && !r.relaunches[0].notBefore.After(time.Now())
	waiting := due || len(r.batches) > 0 || slices.ContainsFunc(r.chains, func(c *chain) bool { return !c.busy && c.pauses == nil })
	switch full := r.options.MaxInFlight > 0 && r.inFlight >= r.options.MaxInFlight; {
	case full && waiting && !r.outage.active():
		holds = append(holds, hold{cause: inFlightCap})
	case len(r.relaunches) > 0:
		holds = append(holds, hold{relaunches, r.relaunches[len(r.relaunches)-1].replaces.Reason})
	case waiting && r.outage.active():
		holds = append(holds, hold{relaunches, "no task could start"})
	}
	return holds
}

func (a *api) findReport(stack *middleware.Stack) error {
	a.paced.Store(engine.ClientOf(stack))
	return nil
}

// lose adds the time since then to the client's report.
func (a *api) lose(cause *engine.Cause, since time.Time, reason string) {
	if client := a.paced.Load(); client != nil && time.Since(since) > 0 {
		client.Lose(cause, since, engine.Case{How: engine.Fault{Text: reason}})
	}
}
