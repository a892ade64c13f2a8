package s3client_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

// editResponses gives the rig an HTTP client that changes each response's body, and leaves its length alone.
func (r *rig) editResponses(t *testing.T, edit func(*http.Response) io.Reader) {
	cfg := r.server.Config()
	cfg.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired // or the SDK would object
	inner := cfg.HTTPClient
	cfg.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
		response, err := inner.Do(req)
		if err == nil {
			response.Body = struct {
				io.Reader
				io.Closer
			}{edit(response), response.Body}
		}
		return response, err
	})
	r.connect(t, cfg)
}

func TestADownloadEndsWhereTheUsersTransportEndsIt(t *testing.T) {
	for name, edit := range map[string]func(io.Reader) io.Reader{
		"longer":            func(body io.Reader) io.Reader { return io.MultiReader(body, strings.NewReader("more")) },
		"shorter":           func(body io.Reader) io.Reader { return io.LimitReader(body, kib) },
		"failed at its end": func(body io.Reader) io.Reader { return io.MultiReader(body, iotest.ErrReader(assert.AnError)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				want, wantErr := io.ReadAll(edit(bytes.NewReader(r.seed("k", 64*kib))))
				r.editResponses(t, func(response *http.Response) io.Reader { return edit(response.Body) })
				got, err := r.get(t.Context(), "k")
				assert.Equal(t, wantErr, err)
				requireBytes(t, want, got)
				assert.EqualValues(t, 1, r.faults.Requests())
			})
		})
	}
}

func TestABodyThatTheUsersTransportMayDecodeIsNotResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.seed("k", 64*kib)
		requests := r.script(breakAt(kib))
		r.editResponses(t, func(response *http.Response) io.Reader {
			response.Header.Set("Content-Encoding", "gzip")
			return response.Body
		})
		_, err := r.get(t.Context(), "k")
		require.Error(t, err)
		assert.Len(t, requests(), 1)
	})
}

func TestAWriteWhoseAnswerBreaksIsLeftToTheSDK(t *testing.T) {
	for status, mayStand := range map[int]bool{http.StatusOK: true, http.StatusPreconditionFailed: false} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			requests := r.script(sim.S3Fault{})
			r.editResponses(t, func(response *http.Response) io.Reader {
				response.StatusCode = status
				return iotest.ErrReader(io.ErrUnexpectedEOF)
			})
			err := r.put(t.Context(), "k", strings.NewReader("v"))
			var answer *smithyhttp.ResponseError
			require.ErrorAs(t, err, &answer)
			assert.Equal(t, status, answer.HTTPStatusCode())
			assert.Equal(t, mayStand, errors.As(err, new(*s3client.AmbiguousWriteError)))
			assert.Len(t, requests(), 1)
		})
	}
}
