package s3client_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

var stalledUpload = sim.S3Fault{Upload: sim.BodyFault{At: 64 * kib, Stall: sim.Forever}}

// pipe hides every method of a reader but Read.
type pipe struct{ io.Reader }

func withLength(n int) func(*s3.PutObjectInput) {
	return func(in *s3.PutObjectInput) { in.ContentLength = aws.Int64(int64(n)) }
}

func assertCode(t *testing.T, err error, code string) {
	t.Helper()
	var refusal smithy.APIError
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, code, refusal.ErrorCode())
}

func TestStalledUploadIsCutAndSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigOn(t, sim.ServerOptions{Addresses: 4, FixedOrder: true})
		data := randomBytes(2 * mib)
		requests := r.script(stalledUpload)
		require.NoError(t, r.put(t.Context(), "k", bytes.NewReader(data)))
		r.requireStored(t, "k", data)
		require.Len(t, requests(), 2)
		assert.InDelta(t, 5*time.Second, offsets(requests())[1], float64(500*time.Millisecond))
		assertFreshAndElsewhere(t, r.server, requests())
		assert.EqualValues(t, 1, r.stats().UploadsCut)
	})
}

func TestUploadThatAlwaysStallsFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.setPlan(always(stalledUpload))
		require.ErrorIs(t, r.put(t.Context(), "k", bytes.NewReader(randomBytes(mib))), s3client.ErrStalled)
		assert.Equal(t, 3, r.faults.Requests())
		_, stored := r.store.Get(bucket, "k")
		assert.False(t, stored)
	})
}

type slowReader struct{ io.ReadSeeker }

func (s slowReader) Read(p []byte) (int, error) {
	time.Sleep(10 * time.Second)
	return s.ReadSeeker.Read(p)
}

func TestUploadsThatAreLeftAlone(t *testing.T) {
	data := randomBytes(mib)
	for name, tt := range map[string]struct {
		body  io.Reader
		fault sim.S3Fault
	}{
		"cannot be rewound":       {pipe{bytes.NewReader(data)}, sim.S3Fault{Upload: sim.BodyFault{At: kib, Stall: 2 * time.Minute}}},
		"fully sent":              {bytes.NewReader(data), sim.S3Fault{LateCommit: 2 * time.Minute}},
		"slow but healthy link":   {bytes.NewReader(data), sim.S3Fault{Upload: sim.BodyFault{Rate: 32 * kib}}},
		"caller's reader is slow": {slowReader{bytes.NewReader(data)}, sim.S3Fault{}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.script(tt.fault)
				require.NoError(t, r.put(t.Context(), "k", tt.body, withLength(mib)))
				r.requireStored(t, "k", data)
				assert.Equal(t, 1, r.faults.Requests())
			})
		})
	}
}

func TestOnlyTheCrawlingPartIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		b, key, data := aws.String(bucket), aws.String("k"), randomBytes(5*mib)
		upload, err := r.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: b, Key: key})
		require.NoError(t, err)
		send := func(i int) error {
			_, err := r.UploadPart(t.Context(), &s3.UploadPartInput{
				Bucket: b, Key: key, UploadId: upload.UploadId, PartNumber: aws.Int32(int32(i + 1)), Body: bytes.NewReader(data),
			})
			return err
		}
		fast, slow := sim.S3Fault{Upload: sim.BodyFault{Rate: 20 * mib}}, sim.S3Fault{Upload: sim.BodyFault{Rate: 100 * kib}}
		requests := r.script(fast, slow, fast, fast, fast, fast, fast)
		took := runJob(t, 4, 6, send)
		assert.Less(t, took.quantile(1), 2*time.Second, "the crawl would take 50 s")
		require.Len(t, requests(), 7)
		assert.Equal(t, requests()[1].Query.Get("partNumber"), requests()[6].Query.Get("partNumber"))

		requests = r.script(slow, slow, slow, slow)
		runJob(t, 4, 4, send)
		assert.Len(t, requests(), 4, "when every part is slow, the link is the cause")
	})
}

func TestBodyThatCannotBeRewoundShowsTheServersError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.script(sim.S3Fault{Error: sim.SlowDown})
		assertCode(t, r.put(t.Context(), "k", pipe{bytes.NewReader(randomBytes(kib))}, withLength(kib)), "SlowDown")
	})
}

func TestRefusalAfterALostAnswerIsAmbiguous(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		create := func() error {
			return r.put(t.Context(), "k", bytes.NewReader([]byte("v")), func(in *s3.PutObjectInput) { in.IfNoneMatch = aws.String("*") })
		}
		r.script(sim.S3Fault{DropReply: true})
		err := create()
		assert.ErrorAs(t, err, new(*s3client.AmbiguousWriteError))
		assertCode(t, err, "PreconditionFailed")

		r.script(sim.S3Fault{Error: sim.SlowDown})
		err = create()
		assert.NotErrorAs(t, err, new(*s3client.AmbiguousWriteError))
		assertCode(t, err, "PreconditionFailed")
	})
}

func TestPipeIsSentWholeAndARefusalDoesNotWaitForItsWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := sim.ServeInMemory(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/data/refused" {
				time.Sleep(time.Second)
				w.Header().Set("Connection", "close")
				w.WriteHeader(http.StatusForbidden)
				return
			}
			got, err := io.ReadAll(req.Body)
			assert.NoError(t, err)
			assert.Equal(t, "v", string(got))
			assert.Equal(t, []string{"chunked"}, req.TransferEncoding)
		}), sim.ServerOptions{})
		defer server.Close()
		r, cfg := newStoreRig(), server.Config()
		cfg.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired // a checksum would hide the pipe
		r.connect(t, cfg)

		body, writer := io.Pipe()
		go func() {
			_, _ = writer.Write([]byte("v"))
			_ = writer.Close()
		}()
		require.NoError(t, r.put(t.Context(), "k", body))

		idleBody, idleWriter := io.Pipe()
		defer func() { _ = idleWriter.Close() }()
		assertCode(t, r.put(t.Context(), "refused", idleBody), "Forbidden")
	})
}

func TestAFileThatMiddlewareHasReadIsSentFromItsStart(t *testing.T) {
	audit := middleware.FinalizeMiddlewareFunc("audit", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
		middleware.FinalizeOutput, middleware.Metadata, error,
	) {
		_, _ = io.Copy(io.Discard, in.Request.(*smithyhttp.Request).GetStream())
		return next.HandleFinalize(ctx, in)
	})
	synctest.Test(t, func(t *testing.T) {
		r, data := newRigOn(t, sim.ServerOptions{PlainHTTP: true}), randomBytes(kib)
		file := struct{ io.ReadSeeker }{bytes.NewReader(data)}
		_, err := r.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(bucket), Key: new("k"), Body: file},
			s3.WithAPIOptions(func(s *middleware.Stack) error { return s.Finalize.Add(audit, middleware.After) }))
		require.NoError(t, err)
		r.requireStored(t, "k", data)
	})
}
