package apigwclient

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing/iotest"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
)

const (
	tooManyRequestsCode = "TooManyRequestsException"
	limitExceededCode   = "LimitExceededException"

	// maxRefusalSize is how much of a 429's body is read. API Gateway's own are
	// some 30 bytes, and reading to the end keeps the connection.
	maxRefusalSize = 4 << 10
)

func isThrottleCode(code string) bool {
	_, found := retry.DefaultThrottleErrorCodes[code]
	return found
}

// readRefusal tells which kind of 429 resp is, and whether API Gateway made it,
// before any backend saw the request. Its body still reads as it would have.
func readRefusal(resp *http.Response) (_ *smithy.GenericAPIError, byGateway bool) {
	var body map[string]any
	if json.Unmarshal(peek(resp), &body) != nil || len(body) != 1 { // API Gateway's own has only a message
		body = nil
	}
	refusal := &smithy.GenericAPIError{
		Code: tooManyRequestsCode, Message: "HTTP 429 Too Many Requests", Fault: smithy.FaultClient,
	}
	for name := range resp.Header {
		if strings.HasPrefix(name, "X-Amzn-Remapped-") { // what a REST API makes of a backend's headers
			return refusal, false
		}
	}
	// The header decides, because an API's owner can change the body. HTTP APIs send no header.
	code, _, _ := strings.Cut(resp.Header.Get("X-Amzn-Errortype"), ":")
	if code == limitExceededCode || code == "" && body["message"] == "Limit Exceeded" {
		refusal.Code, refusal.Message = limitExceededCode, "HTTP 429 Limit Exceeded"
		return refusal, true
	}
	return refusal, isThrottleCode(code) || code == "" && body["message"] == "Too Many Requests"
}

// isRepeatable is net/http's own rule. A second PUT or DELETE could be refused for the first's effect.
func isRepeatable(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	_, hasKey := req.Header["Idempotency-Key"]
	_, hasOlderKey := req.Header["X-Idempotency-Key"]
	return hasKey || hasOlderKey
}

func peek(resp *http.Response) []byte {
	if resp.Body == nil { // http.Client forgives this in a RoundTripper
		resp.Body = http.NoBody
	}
	start, err := io.ReadAll(io.LimitReader(resp.Body, maxRefusalSize))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = iotest.ErrReader(err)
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), rest), resp.Body}
	return start
}
