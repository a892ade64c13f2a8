package sim

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
)

// answerForTasks asks [Tasks], and adds to each task what only the catalog knows.
func (c catalogCall) answerForTasks(operation string, r *http.Request) (status int, out document) {
	cluster := c.in.name("cluster")
	status, out = c.askTasks(operation, r, c.in.with(document{"cluster": cluster}))
	if operation == "StopTask" && status == http.StatusOK {
		status, out = c.askTasks("DescribeTasks", r, document{"cluster": cluster, "tasks": []string{c.in.text("task")}})
	}
	tasks, _ := out["tasks"].([]any)
	for i, reported := range tasks {
		task := document(reported.(map[string]any))
		id := "task/" + path.Base(task.text("taskArn"))
		if operation == "RunTask" {
			c.resources[id] = document{
				"clusterArn":        c.arnPrefix + "cluster/" + cluster,
				"taskDefinitionArn": c.arnPrefix + c.definitionID(c.in.name("taskDefinition")),
				"overrides":         c.in["overrides"],
			}
		}
		task["desiredStatus"] = "RUNNING"
		if task.text("lastStatus") == "STOPPED" {
			task["desiredStatus"] = "STOPPED"
		}
		tasks[i] = task.with(c.resources[id])
	}
	if operation == "StopTask" && len(tasks) == 1 {
		return status, document{"task": tasks[0]}
	}
	return status, out
}

func (c catalogCall) askTasks(operation string, r *http.Request, in document) (status int, out document) {
	r = withBody(r.Clone(r.Context()), jsonOf(in))
	r.Header.Set("X-Amz-Target", "ECS."+operation)
	reply := httptest.NewRecorder()
	c.tasks.ServeHTTP(reply, r)
	_ = json.Unmarshal(reply.Body.Bytes(), &out)
	return reply.Code, out
}
