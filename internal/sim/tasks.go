package sim

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

// taskMemory is how long ECS remembers a stopped task, and its client token.
const taskMemory = time.Hour

// TaskPlan is the life of one task. The zero plan exits 0 at once.
type TaskPlan struct {
	// Lasts is the time from launch to STOPPED. The first Pending of it is spent
	// in PENDING.
	Lasts, Pending time.Duration
	// Hidden is how long after its launch the task is MISSING, and not listed.
	Hidden time.Duration
	// Vanishes, if positive, is the age from which the task is MISSING for good.
	Vanishes time.Duration
	// StopCode defaults to EssentialContainerExited. With TaskFailedToStart the
	// task never runs, and its containers have no exit code.
	StopCode string
	// StoppedReason defaults to a text that names the stop code.
	StoppedReason string
	// ExitCodes names the containers. The default is one, "main", that exits 0.
	ExitCodes map[string]int
}

// Task is a task that was launched.
type Task struct {
	TaskPlan
	// Serial counts launches from 0.
	Serial                         int
	ARN, Cluster, StartedBy, Token string
	// Provider is FARGATE, FARGATE_SPOT or EC2.
	Provider string
	// Overrides is the request's JSON.
	Overrides string
	Created   time.Time
}

// Ends returns when the task stops.
func (t *Task) Ends() time.Time { return t.Created.Add(t.Lasts) }

func (t *Task) stopped(now time.Time) bool { return !now.Before(t.Ends()) }

func (t *Task) visible(now time.Time) bool {
	age := now.Sub(t.Created)
	return age >= t.Hidden && age < t.Lasts+taskMemory && (t.Vanishes == 0 || age < t.Vanishes)
}

// Tasks is a Backend for [ECS] that answers RunTask, DescribeTasks, ListTasks,
// StopTask and RegisterTaskDefinition. Every cluster exists. Set its fields
// before serving; each may be zero. Plan and Room run under its lock.
type Tasks struct {
	// Plan decides the life of each new task.
	Plan func(Task) TaskPlan
	// Room is how many of the tasks asked for can be placed, and why no more.
	Room func(asked int) (placed int, reason string)
	// LoseReply drops the connection after a RunTask has taken effect.
	LoseReply func() bool
	// DefaultProvider serves requests that name no launch type. Empty means EC2.
	DefaultProvider string
	// Unlimited turns Fargate's buckets off.
	Unlimited bool
	// EarlyExpiry counts a token's last hour from the end of its first task, not
	// its last. AWS does not say which it is.
	EarlyExpiry bool

	mu          sync.Mutex
	all         []*Task
	byID        map[string]*Task
	tokens      map[tokenKey]*storedRun
	buckets     map[ecsBucketKey]*Bucket
	registering map[string]bool
	calls       map[string]int
	throttled   int
}

// NewTasks returns a model without tasks.
func NewTasks() *Tasks {
	return &Tasks{
		byID: map[string]*Task{}, tokens: map[tokenKey]*storedRun{}, buckets: map[ecsBucketKey]*Bucket{},
		registering: map[string]bool{}, calls: map[string]int{},
	}
}

// Launched returns every task ever launched, oldest first.
func (m *Tasks) Launched() []Task {
	m.mu.Lock()
	defer m.mu.Unlock()
	tasks := make([]Task, len(m.all))
	for i, task := range m.all {
		tasks[i] = *task
	}
	return tasks
}

// Calls counts the calls that reached the model, by operation.
func (m *Tasks) Calls() map[string]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.calls)
}

// Throttled counts the calls that Fargate's buckets refused.
func (m *Tasks) Throttled() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.throttled
}

// ForgetTokens expires every client token.
func (m *Tasks) ForgetTokens() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.tokens)
}

// taskRequest joins the inputs of the operations.
type taskRequest struct {
	Cluster, StartedBy, ClientToken, TaskDefinition, LaunchType string
	DesiredStatus, NextToken, Family, Task, Reason              string
	Count                                                       *int
	Tasks                                                       []string
	Overrides                                                   json.RawMessage
	CapacityProviderStrategy                                    []struct{ CapacityProvider string }
}

type taskFailure struct {
	Arn    string `json:"arn,omitempty"`
	Reason string `json:"reason"`
}

// taskReply joins the outputs of the operations, errors included.
type taskReply struct {
	Tasks       []taskView    `json:"tasks,omitempty"`
	Failures    []taskFailure `json:"failures,omitempty"`
	TaskArns    []string      `json:"taskArns,omitempty"`
	NextToken   string        `json:"nextToken,omitempty"`
	Error       string        `json:"__type,omitempty"`
	Message     string        `json:"message,omitempty"`
	ResourceIDs []string      `json:"resourceIds,omitempty"`
}

func invalidParameter(message string) taskReply {
	return taskReply{Error: "InvalidParameterException", Message: message}
}

func (m *Tasks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	var in taskRequest
	if err != nil || json.Unmarshal(body, &in) != nil {
		WriteECSError(w, apiErrorf(http.StatusBadRequest, "SerializationException", "the body is not JSON"))
		return
	}
	in.Cluster = cmp.Or(in.Cluster, "default")
	call := newECSCall(r, body)
	reply := m.answer(call, in)
	switch {
	case call.Operation == "RegisterTaskDefinition" && reply.Error == "":
		m.finishRegistering(r.Context(), in.Family)
	case call.Operation == "RunTask" && m.LoseReply != nil && m.LoseReply():
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", ecsContentType)
	if reply.Error != "" {
		w.WriteHeader(http.StatusBadRequest)
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (m *Tasks) answer(call ECSCall, in taskRequest) taskReply {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls[call.Operation]++
	switch call.Operation {
	case "RunTask":
		return m.runLocked(call, in)
	case "DescribeTasks":
		return m.describeLocked(call.Time, in)
	case "ListTasks":
		return m.listLocked(call.Time, in)
	case "StopTask":
		return m.stopLocked(call.Time, in)
	case "RegisterTaskDefinition":
		return m.registerLocked(in.Family)
	}
	return taskReply{Error: "UnknownOperationException", Message: call.Operation}
}
