package s3client

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// refusal is what a server said against a request. The status is zero if no response came.
type refusal struct {
	status        int
	code, message string
}

func refusalOf(err error) (r refusal) {
	if response := engine.ResponseOf(err); response != nil { //nolint:bodyclose // the SDK has closed it
		r.status = response.StatusCode
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		r.code, r.message = api.ErrorCode(), api.ErrorMessage()
	}
	return r
}

// namesThrottle knows AWS's and Ceph's 503 SlowDown, and MinIO's and R2's 429.
// MinIO's SlowDownRead and SlowDownWrite mean that drives are missing.
func (r refusal) namesThrottle() bool {
	return r.code == "SlowDown" || r.status == http.StatusTooManyRequests || r.namesKMS() || slices.Contains(otherThrottleCodes, r.code)
}

// otherThrottleCodes are AWS's codes from other services, which some stores borrow.
var otherThrottleCodes = []string{"TooManyRequests", "TooManyRequestsException", "RequestLimitExceeded", "RequestThrottled", "Throttling"}

func (r refusal) namesKMS() bool {
	return r.code == "SlowDown" && strings.Contains(r.message, "KMS") || r.code == "KMS.ThrottlingException" || r.code == "ThrottlingException"
}

// Costs implements engine.Policy.
func (c *call) Costs(_ context.Context, costs []engine.Cost) []engine.Cost {
	return c.limits.Costs(costs)
}

// Judge implements engine.Policy.
func (c *call) Judge(result any, err error) engine.Verdict {
	if err == nil {
		return c.judgeBulkDelete(result)
	}
	r := refusalOf(err)
	if c.isThrottle(r) {
		c.history.needsFresh = false // the connection is not at fault
		return engine.Verdict{Throttle: err, Empty: c.limitToSlow(r)}
	}
	// The call, or the download, repeats these itself, at no cost to the user's attempts.
	if c.history.cut != nil || c.resumer.armed && c.Passing(err) {
		return engine.Verdict{Final: err}
	}
	// A copy or a completion can fail after its 200, which the SDK may call a 500.
	c.history.answerLost = c.history.answerLost || r.status == http.StatusOK || r.status == http.StatusInternalServerError
	return engine.Verdict{Collision: c.op.mayRepeatAfter(r)}
}

// isThrottle takes a 503 that names no throttle for one only while other requests succeed.
func (c *call) isThrottle(r refusal) bool {
	named := r.namesThrottle()
	if !named && r.status != http.StatusServiceUnavailable {
		return false
	}
	if c.shared.settings.DisableSlowDownPacing || !named && !c.limits.Traffic.Serving() {
		c.limits.Traffic.Refused()
		return false
	}
	return true
}

func (c *call) limitToSlow(r refusal) *engine.Bucket {
	if r.namesKMS() {
		return c.limits.KMS
	}
	return c.limits.Folder()
}

// judgeBulkDelete finds throttles of single keys inside a 200. It slows the folder
// that has the most of them.
func (c *call) judgeBulkDelete(result any) (verdict engine.Verdict) {
	output, ok := result.(*s3.DeleteObjectsOutput)
	if !ok {
		return verdict
	}
	refused := map[*engine.Bucket]int{}
	for _, failure := range output.Errors {
		r := refusal{code: aws.ToString(failure.Code), message: aws.ToString(failure.Message)}
		if !c.isThrottle(r) {
			continue
		}
		limit := c.limits.KMS
		if !r.namesKMS() {
			limit = c.limits.FolderOf(cmp.Or(aws.ToString(failure.Key), c.op.key))
		}
		if refused[limit]++; refused[limit] > refused[verdict.Empty] {
			verdict = engine.Verdict{Throttle: &smithy.GenericAPIError{Code: r.code, Message: r.message}, Empty: limit}
		}
	}
	return verdict
}

// judgeLoser counts a throttle that the SDK never sees, because its request lost a race.
func (c *call) judgeLoser(ctx context.Context, lost *reply) {
	var body struct{ Code, Message string }
	_ = xml.Unmarshal(lost.whole, &body) // a HEAD has none, and is judged by its status
	if r := (refusal{lost.status(), body.Code, body.Message}); c.isThrottle(r) {
		unpaid := engine.Call{Metrics: c.client.Metrics()}
		_ = unpaid.Throttled(ctx, c.limitToSlow(r), &smithy.GenericAPIError{Code: r.code, Message: r.message})
	}
}
