package engine

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/adaptive"
)

// ErrStalled is s3client.ErrStalled.
var ErrStalled = errors.New("evenkeel: the transfer stalled")

// Fault is why an attempt or a call failed, in few words. The zero Fault is a success.
type Fault struct {
	Status int    // zero unless the server answered
	Text   string // the server's error code, or Evenkeel's word

	cause *Cause // nil if the fault loses time only when it is retried
}

var (
	throttledFault = Fault{Text: "throttled", cause: throttles}
	networkFault   = Fault{Text: "network", cause: missingAnswers}
	otherFault     = Fault{Text: "other"}
)

func (f Fault) String() string {
	if f.Status == 0 {
		return f.Text
	}
	return strings.TrimSpace(strconv.Itoa(f.Status) + " " + f.Text)
}

// fault reads an attempt's error.
func (v *Verdict) fault(err error) Fault {
	switch {
	case err == nil:
		return Fault{}
	case v.Throttle != nil:
		return throttledFault
	}
	f := faultOf(err, otherFault)
	if v.Collision || v.Busy {
		f.cause = conflicts
	}
	return f
}

// FaultOfResponse reads the result of a plain HTTP request.
func FaultOfResponse(response *http.Response, err error) Fault {
	switch {
	case err != nil:
		return faultOf(err, networkFault)
	case response.StatusCode == http.StatusTooManyRequests:
		return throttledFault
	case response.StatusCode >= http.StatusBadRequest:
		return answerFault(response.StatusCode, "")
	}
	return Fault{}
}

func answerFault(status int, code string) Fault {
	const maxCodeBytes = 64
	f := Fault{Status: status, Text: shorten(code, maxCodeBytes)}
	if status >= http.StatusInternalServerError {
		f.cause = serverErrors
	}
	return f
}

// faultOf never takes an error's message, which may hold a key or a path.
func faultOf(err error, otherwise Fault) Fault {
	switch {
	case has[*smithy.OperationError](err): // another service's: see Step.judge
		return Fault{Text: "credentials"}
	case has[*adaptive.StalledError](err):
		return throttledFault
	case errors.Is(err, ErrStalled):
		return Fault{Text: "stalled", cause: missingAnswers}
	case errors.Is(err, context.Canceled):
		return Fault{Text: "canceled"}
	case heldPastDeadline(err) != nil:
		return Fault{Text: "deadline in the queue"}
	case errors.Is(err, context.DeadlineExceeded):
		return Fault{Text: "deadline", cause: missingAnswers}
	case has[*smithyhttp.RequestSendError](err):
		return networkFault
	}
	status := StatusOf(err)
	if status == 0 {
		return otherwise
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return answerFault(status, api.ErrorCode())
	}
	f := answerFault(status, "unreadable")
	if f.cause == nil {
		f.cause = missingAnswers
	}
	return f
}

// heldPastDeadline returns nil unless a wait cost the call its deadline. A call
// that came too late was not held back.
func heldPastDeadline(err error) *adaptive.WaitError {
	ended, ok := errors.AsType[*adaptive.WaitError](err)
	if ok && errors.Is(ended.Err, context.DeadlineExceeded) && (ended.Waited > 0 || ended.Needed > 0 || ended.Throttle != nil) {
		return ended
	}
	return nil
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// ResponseOf returns the server's response behind an error, or nil if none came.
func ResponseOf(err error) *http.Response {
	if r, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && r.Response != nil && r.Response.Response != nil && r.HTTPStatusCode() != 0 {
		return r.Response.Response
	}
	return nil
}

// StatusOf returns the HTTP status behind an error, or zero if no response came.
func StatusOf(err error) int {
	if response := ResponseOf(err); response != nil { //nolint:bodyclose // the SDK has closed it
		return response.StatusCode
	}
	return 0
}
