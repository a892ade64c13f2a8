package evenkeeltest

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// memory is the ECS and the S3 behind a client that wraps nothing.
type memory struct {
	ecs *sim.Catalog
	s3  *sim.S3Store
}

func newMemory(taskTime time.Duration) memory {
	tasks := sim.NewTasks()
	tasks.Unlimited = true // the client enforces Fargate's quotas
	tasks.Plan = func(sim.Task) sim.TaskPlan { return sim.TaskPlan{Lasts: taskTime} }
	return memory{sim.NewCatalog(tasks), sim.NewS3Store()}
}

func (m memory) Do(sent *http.Request) (*http.Response, error) {
	switch r := newRequest(sent); r.service {
	case ecsID:
		return serve(m.ecs, sent)
	case s3ID:
		bucket, key := r.s3Object()
		pathStyle := sent.Clone(sent.Context())
		pathStyle.URL.Path, pathStyle.URL.RawPath = "/"+url.PathEscape(bucket)+"/"+key, ""
		// The store would take PutBucketCors, say, for CreateBucket.
		if sim.S3Operation(pathStyle) != r.operation {
			return r.refuse(notImplemented("The simulator lacks " + r.operation + "."))
		}
		return serve(m.s3, pathStyle)
	default:
		return r.refuse(notImplemented(fmt.Sprintf(
			"evenkeeltest has only ECS and S3 in memory. For the service %q, give Wrap a client that reaches a server.", r.service)))
	}
}

func notImplemented(message string) *sim.APIError {
	return &sim.APIError{Status: http.StatusNotImplemented, Code: "NotImplemented", Message: message}
}
