package apigwclient

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/aws/smithy-go"
)

const (
	tooManyRequestsCode = "TooManyRequestsException"
	limitExceededCode   = "LimitExceededException"

	// maxRefusalSize is how much of a 429's body is read. API Gateway's own are
	// some 30 bytes, and reading to the end keeps the connection.
	maxRefusalSize = 4 << 10
)

// readRefusal tells which kind of 429 resp is. Its body still reads as it would have.
func readRefusal(resp *http.Response) *smithy.GenericAPIError {
	var body struct{ Message string }
	_ = json.Unmarshal(peek(resp), &body) // any other body is an ordinary throttle

	// The header decides, because an API's owner can change the body.
	code, _, _ := strings.Cut(resp.Header.Get("X-Amzn-Errortype"), ":")
	if code == limitExceededCode || code == "" && body.Message == "Limit Exceeded" {
		return &smithy.GenericAPIError{Code: limitExceededCode, Message: "HTTP 429 Limit Exceeded", Fault: smithy.FaultClient}
	}
	return &smithy.GenericAPIError{Code: tooManyRequestsCode, Message: "HTTP 429 Too Many Requests", Fault: smithy.FaultClient}
}

func peek(resp *http.Response) []byte {
	if resp.Body == nil { // http.Client forgives this in a RoundTripper
		resp.Body = http.NoBody
	}
	start, err := io.ReadAll(io.LimitReader(resp.Body, maxRefusalSize))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = failedReader{err}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), rest), resp.Body}
	return start
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }
