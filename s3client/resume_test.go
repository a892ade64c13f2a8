package s3client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func (r *rig) open(t *testing.T, key string) *s3.GetObjectOutput {
	t.Helper()
	out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: aws.String(bucket), Key: &key})
	require.NoError(t, err)
	t.Cleanup(func() { _ = out.Body.Close() })
	return out
}

func TestStalledBodyResumesOnAFreshConnection(t *testing.T) {
	for policy, after := range map[hedging.Policy]time.Duration{
		hedging.Learned: 2 * time.Second, hedging.Documented: 2 * time.Second, hedging.Off: 5 * time.Second,
	} {
		t.Run(policy.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRigOn(t, sim.ServerOptions{Addresses: 4, FixedOrder: true}, withPolicy(policy))
				want := r.seed("k", 8*mib)
				requests := r.script(stallAt(mib))
				out := r.open(t, "k")
				got, err := io.ReadAll(out.Body)
				require.NoError(t, err)
				requireBytes(t, want, got)

				assert.Equal(t, []time.Duration{0, after}, offsets(requests()))
				assertFreshAndElsewhere(t, r.server, requests())
				assert.Equal(t, "bytes=1048576-8388607", requests()[1].Header.Get("Range"))
				assert.Equal(t, *out.ETag, requests()[1].Header.Get("If-Match"))
				assert.EqualValues(t, 8*mib, *out.ContentLength, "the resume must not change the caller's output")
				assert.EqualValues(t, 1, r.stats().Resumes)
			})
		})
	}
}

func TestPausingConsumerIsNotAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.seed("k", 4*mib)
		r.getJob(t, 1, 5, "k")
		requests := r.script()
		body := r.open(t, "k").Body
		for range 4 {
			time.Sleep(3 * time.Minute)
			_, err := io.CopyN(io.Discard, body, mib)
			require.NoError(t, err)
		}
		assert.Len(t, requests(), 1)
	})
}

func TestStallThatEndsFirstKeepsItsConnection(t *testing.T) {
	for name, resume := range map[string]sim.S3Fault{"resume hangs": hang, "resume is refused": {Error: &sim.APIError{Status: 412, Code: "PreconditionFailed"}}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				want := r.seed("k", mib)
				requests := r.script(sim.S3Fault{Reply: sim.BodyFault{At: kib, Stall: 3 * time.Second}}, resume)
				got, err := r.get(t.Context(), "k")
				require.NoError(t, err)
				requireBytes(t, want, got)
				assert.Len(t, requests(), 2)
				assert.Zero(t, r.stats().Resumes)
			})
		})
	}
}

func TestBodyThatBreaksAfterEveryMebibyteCompletes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := r.seed("k", 20*mib)
		r.setPlan(always(breakAt(mib)))
		got, err := r.get(t.Context(), "k")
		require.NoError(t, err)
		requireBytes(t, want, got)
		assert.Equal(t, 20, r.faults.Requests())
	})
}

func TestFaultAtOneOffsetFailsInTheEnd(t *testing.T) {
	for name, fault := range map[string]func(int64) sim.S3Fault{"break": breakAt, "stall": stallAt} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				want := r.seed("k", mib)
				r.setPlan(func(req sim.S3Request) sim.S3Fault {
					if req.Seq == 1 {
						return fault(kib)
					}
					return fault(0)
				})
				body := r.open(t, "k").Body
				got, err := io.ReadAll(body)
				requireBytes(t, want[:kib], got)
				var failed *s3client.ResumeError
				require.ErrorAs(t, err, &failed)
				assert.EqualValues(t, kib, failed.Delivered)
				assert.NotErrorIs(t, err, io.EOF)
				assert.Equal(t, name == "stall", errors.Is(err, s3client.ErrStalled))
				assert.LessOrEqual(t, r.faults.Requests(), 5)

				_, again := body.Read(make([]byte, 1))
				assert.Equal(t, err, again)
			})
		})
	}
}

func TestResumeKeepsWhatTheCallerAskedFor(t *testing.T) {
	for header, span := range map[string][2]int{"bytes=100-899": {100, 900}, "bytes=700-": {700, 1000}, "bytes=-300": {700, 1000}, "bytes=500-5000": {500, 1000}} {
		t.Run(header, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				want := r.seed("k", 1000)
				version := r.open(t, "k").VersionId
				r.seed("k", 1000)
				requests := r.script(breakAt(50))
				got, err := r.get(t.Context(), "k", func(in *s3.GetObjectInput) {
					in.Range, in.VersionId, in.IfNoneMatch = &header, version, aws.String(`"other"`)
					in.SSECustomerAlgorithm, in.SSECustomerKey = aws.String("AES256"), aws.String("c2VjcmV0")
				})
				require.NoError(t, err)
				requireBytes(t, want[span[0]:span[1]], got)
				resume := requests()[1]
				assert.Equal(t, "c2VjcmV0", resume.Header.Get("X-Amz-Server-Side-Encryption-Customer-Key"))
				assert.Contains(t, resume.Header.Get("Authorization"), ";if-match;range;", "a resume is signed anew")
			})
		})
	}
}

func TestPartResumesByItsRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		b, key := aws.String(bucket), aws.String("k")
		upload, err := r.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: b, Key: key})
		require.NoError(t, err)
		parts := [][]byte{randomBytes(5 * mib), randomBytes(kib)}
		var done []types.CompletedPart
		for i, data := range parts {
			number := aws.Int32(int32(i + 1))
			part, err := r.UploadPart(t.Context(), &s3.UploadPartInput{Bucket: b, Key: key, UploadId: upload.UploadId, PartNumber: number, Body: bytes.NewReader(data)})
			require.NoError(t, err)
			done = append(done, types.CompletedPart{ETag: part.ETag, PartNumber: number})
		}
		_, err = r.CompleteMultipartUpload(t.Context(), &s3.CompleteMultipartUploadInput{
			Bucket: b, Key: key, UploadId: upload.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: done},
		})
		require.NoError(t, err)

		requests := r.script(breakAt(24))
		got, err := r.get(t.Context(), "k", func(in *s3.GetObjectInput) { in.PartNumber = aws.Int32(2) })
		require.NoError(t, err)
		requireBytes(t, parts[1], got)
		assert.False(t, requests()[1].Query.Has("partNumber"))
		assert.Equal(t, fmt.Sprintf("bytes=%d-%d", 5*mib+24, 5*mib+kib-1), requests()[1].Header.Get("Range"))
	})
}

func TestOverwriteIsATypedErrorNeverASplice(t *testing.T) {
	for name, fault := range map[string]sim.S3Fault{"break": breakAt(kib), "stall": stallAt(kib)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				old := r.seed("k", mib)
				r.script(fault)
				body := r.open(t, "k").Body
				r.seed("k", mib)
				got, err := io.ReadAll(body)
				requireBytes(t, old[:kib], got)
				assert.ErrorAs(t, err, new(*s3client.ObjectChangedError))
				var refusal smithy.APIError
				require.ErrorAs(t, err, &refusal)
				assert.Equal(t, "PreconditionFailed", refusal.ErrorCode())
			})
		})
	}
}

func TestServerThatResumesWronglyIsCaught(t *testing.T) {
	for name, tt := range map[string]struct {
		request func(*rig, http.Header)
		body    func([]byte)
		want    string
	}{
		"ignores the range":     {request: func(_ *rig, h http.Header) { h.Del("Range") }, want: "got status 200"},
		"sends another range":   {request: func(_ *rig, h http.Header) { h.Set("Range", "bytes=501-999") }, want: `"bytes 501-999/1000"`},
		"ignores If-Match":      {request: func(r *rig, h http.Header) { r.seed("k", 1000); h.Del("If-Match") }, want: "changed"},
		"corrupts the new part": {body: func(data []byte) { data[0]++ }, want: "checksum did not match"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.seed("k", 1000)
				cfg := r.server.Config()
				inner := cfg.HTTPClient
				cfg.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
					resume := req.Header.Get("Range") != ""
					if resume && tt.request != nil {
						tt.request(r, req.Header)
					}
					resp, err := inner.Do(req)
					if err == nil && resume && tt.body != nil {
						data, _ := io.ReadAll(resp.Body)
						tt.body(data)
						resp.Body = io.NopCloser(bytes.NewReader(data))
					}
					return resp, err
				})
				r.connect(t, cfg)
				r.script(breakAt(500))
				_, err := r.get(t.Context(), "k", func(in *s3.GetObjectInput) { in.ChecksumMode = types.ChecksumModeEnabled })
				assert.ErrorContains(t, err, tt.want)
			})
		})
	}
}

func TestCloseAndCancelEndAResume(t *testing.T) {
	for _, how := range []string{"close", "cancel", "cancel with a cause"} {
		for name, fault := range map[string]sim.S3Fault{"break": breakAt(kib), "stall": stallAt(kib)} {
			t.Run(how+" after a "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(t)
					r.seed("k", mib)
					r.script(fault, hang, hang)
					ctx, cancel := context.WithCancelCause(t.Context())
					defer cancel(nil)
					out, err := r.GetObject(ctx, &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String("k")})
					require.NoError(t, err)
					want, end := context.Canceled, func() { cancel(nil) }
					switch how {
					case "close":
						want, end = http.ErrBodyReadAfterClose, func() { _ = out.Body.Close() }
					case "cancel with a cause":
						want, end = assert.AnError, func() { cancel(assert.AnError) }
					}
					time.AfterFunc(3*time.Second, end)
					_, err = io.ReadAll(out.Body)
					require.ErrorIs(t, err, want)
					synctest.Wait()
					assert.Zero(t, r.server.OpenConns())
					assert.Empty(t, r.middleware.Report().Operations[0].Failures)
				})
			})
		}
	}
}

func TestCrawlingDownloadMovesAndASlowLinkIsLeftAlone(t *testing.T) {
	const size, rate = 8 * mib, 8 * mib
	for _, callers := range []int{1, 4} {
		t.Run(fmt.Sprint(callers, " callers"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRigOn(t, sim.ServerOptions{Addresses: 4, PlainHTTP: true})
				want := r.seed("k", size)
				fast := sim.S3Fault{Delay: 200 * time.Millisecond, Reply: sim.BodyFault{Rate: rate}}
				r.setPlan(func(req sim.S3Request) sim.S3Fault {
					fault := fast
					if req.Seq == 6 {
						fault.Reply.At, fault.Reply.RateAfter = size/2, rate/16
					}
					return fault
				})
				took := runJob(t, callers, 12, func(int) error {
					got, err := r.get(t.Context(), "k")
					assert.True(t, bytes.Equal(want, got))
					return err
				})
				assert.Less(t, took.quantile(1), 2*took.quantile(0.5))
				assert.Equal(t, 13, r.faults.Requests())
				assert.Less(t, r.faults.BytesSent(), int64(12*size+mib), "only the remainder is fetched again")

				fast.Reply.Rate /= 16
				r.getJob(t, callers, 4, "k")
				// A lone transfer has to request one other connection to find out.
				assert.Equal(t, 17+1/callers, r.faults.Requests())
			})
		})
	}
}
