package sim

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

// The access key ID and the region of every config that this package returns.
const (
	DefaultAccount = "AKIDSIMULATOR"
	DefaultRegion  = "us-east-1"
)

func newConfig(endpoint string, client aws.HTTPClient) aws.Config {
	return aws.Config{
		Region:       DefaultRegion,
		Credentials:  credentials.NewStaticCredentialsProvider(DefaultAccount, "secret", ""),
		BaseEndpoint: &endpoint,
		HTTPClient:   client,
		// config.LoadDefaultConfig turns these on; a bare aws.Config does not.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenSupported,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenSupported,
	}
}

// HandlerConfig returns an SDK config whose opaque HTTPClient runs h on the
// caller's goroutine and buffers the reply. A panic with http.ErrAbortHandler
// becomes a connection error.
func HandlerConfig(h http.Handler) aws.Config {
	return newConfig("https://"+hostName, &handlerClient{h})
}

type handlerClient struct{ handler http.Handler }

func (c *handlerClient) Do(sent *http.Request) (*http.Response, error) {
	r := sent.Clone(sent.Context())
	r.Host, r.RequestURI = cmp.Or(r.Host, r.URL.Host), r.URL.RequestURI()
	if r.Body == nil {
		r.Body = http.NoBody
	}
	defer func() { _ = r.Body.Close() }()
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	reply := httptest.NewRecorder()
	aborted := serveUntilAbort(c.handler, reply, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	if aborted {
		return nil, &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	}
	response := reply.Result()
	response.Request = sent
	if response.ContentLength < 0 {
		response.ContentLength = int64(reply.Body.Len())
	}
	return response, nil
}

func serveUntilAbort(h http.Handler, w http.ResponseWriter, r *http.Request) (aborted bool) {
	defer func() {
		cause := recover()
		if aborted = isAbort(cause); cause != nil && !aborted {
			panic(cause)
		}
	}()
	h.ServeHTTP(w, r)
	return false
}

func isAbort(recovered any) bool {
	err, _ := recovered.(error)
	return errors.Is(err, http.ErrAbortHandler)
}
