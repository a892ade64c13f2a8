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

func refusalOf(err error) refusal {
	r := refusal{status: engine.StatusOf(err)}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		r.code, r.message = engine.CodeOf(err), api.ErrorMessage()
	}
	return r
}

// throttleCodes are AWS's and Ceph's SlowDown, MinIO's 429, and the codes of AWS's other
// services, which some stores borrow. MinIO's SlowDownRead and SlowDownWrite mean that drives are missing.
var throttleCodes = []string{
	"SlowDown", "TooManyRequests", "TooManyRequestsException", "RequestLimitExceeded", "RequestThrottled", "Throttling",
}

func (r refusal) namesThrottle() bool {
	return slices.Contains(throttleCodes, r.code) || r.namesKMS() || r.status == http.StatusTooManyRequests && r.code == ""
}

func (r refusal) namesKMS() bool {
	inSlowDown := r.code == "SlowDown" && strings.Contains(r.message, "AWS KMS")
	return inSlowDown || r.code == "KMS.ThrottlingException" || r.code == "ThrottlingException"
}

// mayMeanOverload is for an answer that an overloaded store gives, but so does a broken one or its proxy.
func (r refusal) mayMeanOverload() bool {
	unavailable := r.status == http.StatusServiceUnavailable && (r.code == "" || r.code == "ServiceUnavailable")
	return unavailable || r.status == http.StatusTooManyRequests
}

// isServed tells whether a status shows that the server has looked at a request.
func isServed(status int) bool {
	return status > 0 && status < http.StatusInternalServerError && status != http.StatusTooManyRequests
}

// Costs implements engine.Policy.
func (c *call) Costs(_ context.Context, costs []engine.Cost) []engine.Cost {
	return c.limits.Costs(costs)
}

// Judge implements engine.Policy.
func (c *call) Judge(result any, err error) engine.Verdict {
	h := &c.history
	if err == nil {
		c.limits.Traffic.Relented(&h.unexplained)
		c.noteUpload(result)
		return c.judgeBulkDelete(result)
	}
	c.step.Effect = c.lateEffect() // other parts may have shown more by now
	r := refusalOf(err)
	// A part that S3 itself has failed cannot come late, and its repeat replaces it.
	h.mayBePending = h.mayBePending || h.fate != engine.NotSent && r.code != "InternalError" && !r.namesThrottle()
	if c.op.uploadID != "" && !h.mayBePending {
		c.step.Effect = engine.WritesOnce
	}
	if c.isThrottle(r) || c.suspectsOverload(r) && c.limits.Traffic.IsOverloaded(&h.unexplained) {
		h.needsFresh = false // the connection is not at fault
		return engine.Verdict{Throttle: err, Empty: c.limitToSlow(r)}
	}
	if r.namesThrottle() || r.mayMeanOverload() {
		c.limits.Traffic.Refused()
	}
	// The call, or the download, repeats these itself, at no cost to the user's attempts.
	if h.cut != nil || h.barred || c.resumer.armed != nil && c.Passing(err) {
		return engine.Verdict{Final: err, Fate: h.fate}
	}
	return engine.Verdict{Collision: c.op.mayRepeatAfter(r), Fate: h.fate, Local: h.bodyFailed}
}

func (c *call) isThrottle(r refusal) bool {
	return r.namesThrottle() && !c.shared.settings.DisableSlowDownPacing
}

// suspectsOverload tells whether an answer that names no throttle may yet be taken for
// one. It does not say that the request had no effect.
func (c *call) suspectsOverload(r refusal) bool {
	if c.shared.settings.DisableSlowDownPacing || r.namesThrottle() {
		return false
	}
	return r.mayMeanOverload() && c.step.Effect.MayRepeat(engine.InDoubt)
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
	if verdict.Empty != nil {
		verdict.Share = min(float64(refused[verdict.Empty])/c.limits.TokensFor(verdict.Empty), 1)
	}
	return verdict
}

// judgeLoser counts a throttle that the SDK never sees, because its request lost a race.
func (c *call) judgeLoser(ctx context.Context, lost *reply) {
	if r := lost.refusal(); c.isThrottle(r) {
		unpaid := engine.Call{Metrics: c.client.Metrics()}
		_ = unpaid.Throttled(ctx, c.limitToSlow(r), &smithy.GenericAPIError{Code: r.code, Message: r.message})
	} else if r.namesThrottle() || r.mayMeanOverload() {
		c.limits.Traffic.Refused()
	}
}

// refusal reads a reply before the SDK has.
func (r *reply) refusal() refusal {
	var body struct{ Code, Message string }
	_ = xml.Unmarshal(r.whole, &body) // a HEAD has none, and is judged by its status
	return refusal{r.status(), body.Code, body.Message}
}
