package s3client

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// Costs implements engine.Policy.
func (c *call) Costs(_ context.Context, costs []engine.Cost) []engine.Cost {
	return c.limits.Costs(costs)
}

// Judge implements engine.Policy.
func (c *call) Judge(result any, err error) engine.Verdict {
	if err == nil {
		return c.judgeBulkDelete(result)
	}
	status := statusOf(err)
	var code, message string
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code, message = api.ErrorCode(), api.ErrorMessage()
	}

	if empty := c.limitToSlow(status, code, message); empty != nil {
		c.history.needsFresh = false // the connection is not at fault
		return engine.Verdict{Throttle: err, Empty: empty}
	}
	refused := status == http.StatusPreconditionFailed || status == http.StatusConflict || code == "InvalidWriteOffset"
	if refused && c.op.conditional && c.history.answerLost {
		return engine.Verdict{Final: &AmbiguousWriteError{Err: err}}
	}
	// A copy or a completion can fail after its 200, which the SDK may call a 500.
	c.history.answerLost = c.history.answerLost || status == http.StatusOK || status == http.StatusInternalServerError
	return engine.Verdict{}
}

// statusOf returns zero if no response came.
func statusOf(err error) int { return cmp.Or(engine.ResponseOf(err), &http.Response{}).StatusCode }

// judgeBulkDelete finds SlowDown for single keys inside a 200.
func (c *call) judgeBulkDelete(result any) engine.Verdict {
	if output, ok := result.(*s3.DeleteObjectsOutput); ok {
		for _, failure := range output.Errors {
			code, message := aws.ToString(failure.Code), aws.ToString(failure.Message)
			if empty := c.limitToSlow(http.StatusOK, code, message); empty != nil {
				return engine.Verdict{Throttle: &smithy.GenericAPIError{Code: code, Message: message}, Empty: empty}
			}
		}
	}
	return engine.Verdict{}
}

// judgeLoser counts a throttle that the SDK never sees, because its request lost a race.
func (c *call) judgeLoser(ctx context.Context, r *reply) {
	var body struct{ Code, Message string }
	_ = xml.Unmarshal(r.whole, &body) // a HEAD has none, and is judged by its status
	if empty := c.limitToSlow(r.response.StatusCode, body.Code, body.Message); empty != nil {
		unpaid := engine.Call{Metrics: c.client.Metrics()}
		_ = unpaid.Throttled(ctx, empty, &smithy.GenericAPIError{Code: body.Code, Message: body.Message})
	}
}

// limitToSlow returns nil if the answer is not a throttle.
func (c *call) limitToSlow(status int, code, message string) *engine.Bucket {
	// A 503 on HEAD has no body, and the SDK makes up its code. With a body, any
	// other code than SlowDown is a fault and gets only the SDK's bounded retries.
	slowDown := code == "SlowDown" || status == http.StatusServiceUnavailable && strings.HasPrefix(c.name, "Head")
	switch {
	case slowDown && strings.Contains(message, "KMS"), code == "KMS.ThrottlingException", code == "ThrottlingException":
		return c.limits.KMS()
	case slowDown:
		return c.limits.Folder()
	}
	return nil
}
