package ecsclient

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
)

// Status tells how an item ended.
type Status string

const (
	// Succeeded means that every deciding container exited 0.
	Succeeded Status = "succeeded"

	// ExitedNonZero means that a deciding container exited with another code.
	ExitedNonZero Status = "exited non-zero"

	// FailedToStart means that ECS accepted the task, but a deciding container never ran.
	FailedToStart Status = "failed to start"

	// Interrupted means that Spot, AWS or a StopTask call ended the task, whatever
	// its exit code.
	Interrupted Status = "interrupted"

	// Refused means that ECS launched no task for the item.
	Refused Status = "refused"

	// Lost means that ECS does not tell how the task ended.
	Lost Status = "lost"

	// Unfinished is the status of items that were still open when the call
	// returned an error. Their tasks may be running.
	Unfinished Status = "unfinished"
)

// Outcome is the result of one item. It survives a round trip through JSON.
type Outcome struct {
	// Item is the position in the job, or among the tasks given to [Waiter.Wait].
	Item   int    `json:"item"`
	Status Status `json:"status"`

	// ARN is the item's task, if it has one. Replaced lists the tasks that were
	// relaunched before it.
	ARN      string   `json:"arn,omitempty"`
	Replaced []string `json:"replaced,omitempty"`

	// ExitCode is the first code other than 0 among the deciding containers. Only
	// Status tells success: a task that never ran has 0 here too.
	ExitCode int `json:"exit_code,omitempty"`

	// Reason says why the item did not succeed, in ECS's words where it has any.
	Reason string `json:"reason,omitempty"`
}

func (o *Outcome) has(arn string) bool { return o.ARN == arn || slices.Contains(o.Replaced, arn) }

// ending is the little that is kept of a task that has stopped.
type ending struct {
	status       Status
	exitCode     int
	reason       string
	relaunchable bool
}

func (e *ending) applyTo(o *Outcome) { o.Status, o.ExitCode, o.Reason = e.status, e.exitCode, e.reason }

// endingOf returns nil for a task that has not stopped, and an error for one
// without the named container.
func endingOf(task *types.Task, container string) (*ending, error) {
	deciding := task.Containers
	if container != "" && len(deciding) > 0 {
		i := slices.IndexFunc(deciding, func(c types.Container) bool { return aws.ToString(c.Name) == container })
		if i < 0 {
			return nil, fmt.Errorf("option Container is %q, but task %s has no such container", container, aws.ToString(task.TaskArn))
		}
		deciding = deciding[i : i+1]
	}
	if aws.ToString(task.LastStatus) != "STOPPED" {
		return nil, nil
	}

	e := exitOf(deciding)
	switch task.StopCode {
	case "", types.TaskStopCodeEssentialContainerExited:
	case types.TaskStopCodeTaskFailedToStart:
		e.status, e.relaunchable = FailedToStart, true
	case types.TaskStopCodeSpotInterruption, types.TaskStopCodeTerminationNotice:
		e.status, e.relaunchable = Interrupted, true
	default:
		e.status = Interrupted
	}
	if e.status != Succeeded {
		stopped := cmp.Or(aws.ToString(task.StoppedReason), string(task.StopCode))
		e.reason = strings.Trim(stopped+"; "+e.reason, "; ")
	}
	return e, nil
}

func exitOf(containers []types.Container) *ending {
	if len(containers) == 0 {
		return &ending{status: Lost, reason: "ECS shows no container"}
	}
	e := &ending{status: Succeeded}
	for _, c := range containers {
		explain := func(what string) string {
			return strings.TrimSuffix(fmt.Sprintf("container %s %s: %s", aws.ToString(c.Name), what, aws.ToString(c.Reason)), ": ")
		}
		if c.ExitCode == nil {
			e = &ending{status: FailedToStart, reason: explain("has no exit code")}
		} else if code := int(*c.ExitCode); code != 0 {
			return &ending{status: ExitedNonZero, exitCode: code, reason: explain(fmt.Sprint("exited ", code))}
		}
	}
	return e
}
