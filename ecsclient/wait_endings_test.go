package ecsclient_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/ecsclient"
)

// endingFrom waits for a task that has stopped and exited 0, but for the given JSON fields.
func endingFrom(t *testing.T, fields string, optFns ...func(*ecsclient.WaitOptions)) (o ecsclient.Outcome) {
	var task map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(`{"taskArn":"arn:aws:ecs:r:1:task/batch/id1","lastStatus":"STOPPED",
		"containers":[{"name":"main","exitCode":0,"runtimeId":"docker1"}],`+fields+`}`), &task))
	client := plain(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, json.NewEncoder(w).Encode(map[string][]map[string]json.RawMessage{"tasks": {task}}))
	}))
	synctest.Test(t, func(t *testing.T) {
		outcomes, err := ecsclient.NewWaiter(client).Wait(t.Context(), "batch", []string{"id1"}, optFns...)
		require.NoError(t, err)
		o = outcomes[0]
	})
	return o
}

func TestEndings(t *testing.T) {
	const noCode, host = `"containers":[{"name":"main"}]`, `"stoppedReason":"Host EC2 (instance i-1) terminated."`
	beside := func(sidecar string) string { return `"containers":[` + sidecar + `,{"name":"main","exitCode":0}]` }
	covered := map[types.TaskStopCode]bool{}
	for _, c := range []struct {
		fields   string
		status   ecsclient.Status
		relaunch bool
	}{
		{`"lastStatus":"DELETED"`, ecsclient.Succeeded, false},
		{`"lastStatus":"ARCHIVED","stoppedAt":5`, ecsclient.Succeeded, false},
		{`"stoppedReason":"Essential container in task exited"`, ecsclient.Succeeded, false},
		{beside(`{"name":"aws-gd-agent","exitCode":143}`), ecsclient.Succeeded, false},
		{beside(`{"name":"aws-guardduty-agent-Xy1"}`), ecsclient.Succeeded, false},
		{beside(`{"name":"ecs-service-connect-a1","exitCode":137}`), ecsclient.Succeeded, false},
		{beside(`{"name":"aws-cli","exitCode":1}`), ecsclient.ExitedNonZero, false},
		{`"containers":[{"name":"aws-gd-agent","exitCode":0}]`, ecsclient.Lost, false},
		{host, ecsclient.Interrupted, true},
		{host + `,"containers":[{"name":"main","exitCode":137}]`, ecsclient.Interrupted, true},
		{host + "," + noCode, ecsclient.Interrupted, true},
		{`"startedAt":5,` + noCode, ecsclient.Interrupted, true},
		{`"stoppedReason":"CannotPullContainerError: x",` + noCode, ecsclient.FailedToStart, true},
		{`"stoppedReason":"Task stopped by user"`, ecsclient.Interrupted, false},
		{`"stoppedReason":"Something new"`, ecsclient.Lost, false},
		{`"stopCode":"SomethingNew"`, ecsclient.Interrupted, false},
		{`"stopCode":"EssentialContainerExited",` + noCode, ecsclient.FailedToStart, false},
		{`"stopCode":"TaskFailedToStart",` + noCode, ecsclient.FailedToStart, true},
		{`"stopCode":"SpotInterruption"`, ecsclient.Interrupted, true},
		{`"stopCode":"TerminationNotice"`, ecsclient.Interrupted, true},
		{`"stopCode":"InfrastructureHealth"`, ecsclient.Interrupted, true},
		{`"stopCode":"ServiceSchedulerInitiated"`, ecsclient.Interrupted, false},
		{`"stopCode":"UserInitiated"`, ecsclient.Interrupted, false},
		{`"stopCode":"UserInitiated","stoppedReason":"Evenkeel: the task reached its time limit"`, ecsclient.TimedOut, false},
	} {
		o := endingFrom(t, c.fields)
		assert.Equal(t, c.status, o.Status, c.fields)
		assert.Equal(t, c.relaunch, ecsclient.RelaunchByDefault(o), c.fields)
		covered[o.StopCode] = true
	}
	for _, code := range types.TaskStopCode("").Values() {
		assert.True(t, covered[code], "the SDK has a new stop code, %s: classify it", code)
	}
}

func TestAnOutcomeLocatesItsLogs(t *testing.T) {
	logs := func(prefix string) func(*ecsclient.WaitOptions) {
		return func(o *ecsclient.WaitOptions) { o.LogGroup, o.LogStreamPrefix = "/ecs/work", prefix }
	}
	o := endingFrom(t, `"startedAt":60,"stoppedAt":90,"containers":[{"name":"a","exitCode":0},{"name":"b","exitCode":2}]`, logs("nightly"))
	assert.Equal(t, "/ecs/work nightly/b/id1 30s", fmt.Sprint(o.LogGroup, " ", o.LogStream, " ", o.StoppedAt.Sub(o.StartedAt)))
	assert.Equal(t, time.Unix(60, 0).UTC(), o.StartedAt)

	text, err := json.Marshal(o)
	require.NoError(t, err)
	var back ecsclient.Outcome
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, o, back)

	assert.Equal(t, "docker1", endingFrom(t, `"startedAt":60`, logs("")).LogStream)
	assert.Empty(t, endingFrom(t, `"stopCode":"TaskFailedToStart"`, logs("nightly")).LogStream)
	assert.Empty(t, endingFrom(t, `"startedAt":60`).LogStream)
}
