package sim

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"time"
)

const taskPageSize = 100

type containerView struct {
	Name     string `json:"name"`
	ExitCode *int   `json:"exitCode,omitempty"`
}

type taskView struct {
	TaskArn              string          `json:"taskArn"`
	StartedBy            string          `json:"startedBy,omitempty"`
	LaunchType           string          `json:"launchType"`
	CapacityProviderName string          `json:"capacityProviderName,omitempty"`
	LastStatus           string          `json:"lastStatus"`
	CreatedAt            int64           `json:"createdAt"`
	StartedAt            float64         `json:"startedAt,omitempty"`
	StoppedAt            float64         `json:"stoppedAt,omitempty"`
	StopCode             string          `json:"stopCode,omitempty"`
	StoppedReason        string          `json:"stoppedReason,omitempty"`
	Containers           []containerView `json:"containers"`
}

func (t *Task) launchView() taskView {
	view := taskView{
		TaskArn: t.ARN, StartedBy: t.StartedBy, LaunchType: t.Provider, LastStatus: "PROVISIONING",
		CreatedAt: t.Created.Unix(), Containers: []containerView{{Name: "main"}},
	}
	if t.Provider == "FARGATE_SPOT" {
		view.LaunchType, view.CapacityProviderName = "FARGATE", t.Provider
	}
	if len(t.ExitCodes) > 0 {
		view.Containers = nil
		for _, name := range slices.Sorted(maps.Keys(t.ExitCodes)) {
			view.Containers = append(view.Containers, containerView{Name: name})
		}
	}
	return view
}

func (t *Task) view(now time.Time) taskView {
	view := t.launchView()
	seconds := func(at time.Time) float64 { return float64(at.UnixMilli()) / 1000 }
	starts := t.Created.Add(t.Pending)
	if t.StopCode != "TaskFailedToStart" && !starts.After(now) && !starts.After(t.Ends()) {
		view.StartedAt = seconds(starts)
	}
	switch {
	case t.stopped(now):
		view.LastStatus, view.StopCode = "STOPPED", cmp.Or(t.StopCode, "EssentialContainerExited")
		view.StoppedReason, view.StoppedAt = cmp.Or(t.StoppedReason, "Simulated "+view.StopCode), seconds(t.Ends())
		for i, container := range view.Containers {
			if t.StopCode != "TaskFailedToStart" {
				view.Containers[i].ExitCode = new(t.ExitCodes[container.Name])
			}
		}
	case view.StartedAt == 0:
		view.LastStatus = "PENDING"
	default:
		view.LastStatus = "RUNNING"
	}
	return view
}

func (m *Tasks) describeLocked(now time.Time, in taskRequest) (reply taskReply) {
	if len(in.Tasks) == 0 || len(in.Tasks) > taskPageSize {
		return invalidParameter("tasks must have from 1 to 100 items.")
	}
	for _, arn := range in.Tasks {
		id := path.Base(arn)
		if len(id) != 32 {
			return invalidParameter("taskId length should be one of [32,36]")
		}
		if task := m.byID[id]; task != nil && task.Cluster == in.Cluster && task.visible(now) {
			reply.Tasks = append(reply.Tasks, task.view(now))
		} else {
			reply.Failures = append(reply.Failures, taskFailure{Arn: arn, Reason: "MISSING"})
		}
	}
	return reply
}

func (m *Tasks) listLocked(now time.Time, in taskRequest) (reply taskReply) {
	if in.StartedBy != "" && (in.DesiredStatus != "" || in.Family != "" || in.LaunchType != "") {
		return invalidParameter("cannot specify startedBy with other arguments")
	}
	from, err := strconv.Atoi(cmp.Or(in.NextToken, "0"))
	if err != nil || from < 0 || from > len(m.all) {
		return invalidParameter("Invalid nextToken.")
	}
	for _, task := range m.all[from:] {
		if task.Cluster != in.Cluster || !task.visible(now) || task.stopped(now) != (in.DesiredStatus == "STOPPED") ||
			in.StartedBy != "" && in.StartedBy != task.StartedBy {
			continue
		}
		if len(reply.TaskArns) == taskPageSize {
			reply.NextToken = strconv.Itoa(task.Serial)
			break
		}
		reply.TaskArns = append(reply.TaskArns, task.ARN)
	}
	return reply
}

func (m *Tasks) stopLocked(now time.Time, in taskRequest) taskReply {
	task := m.byID[path.Base(in.Task)]
	if task == nil || task.Cluster != in.Cluster || !task.visible(now) {
		return invalidParameter("The referenced task was not found.")
	}
	if !task.stopped(now) {
		task.Lasts, task.StopCode, task.StoppedReason = now.Sub(task.Created), "UserInitiated", in.Reason
	}
	return taskReply{}
}
