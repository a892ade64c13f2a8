package s3client_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func TestResumeThatGetsNoAnswerIsNotAnEOF(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.seed("k", 64*kib)
		r.script(append([]sim.S3Fault{breakAt(kib)}, slices.Repeat([]sim.S3Fault{{Drop: true}}, 1000)...)...)
		_, err := r.get(t.Context(), "k")
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.NotErrorIs(t, err, io.EOF)
	})
}

func TestBreakAfterAFailedResumeAsksAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := r.seed("k", 64*kib)
		requests := r.script(
			sim.S3Fault{Reply: sim.BodyFault{At: kib, Stall: 4 * time.Second, Break: true}},
			sim.S3Fault{Error: &sim.APIError{Status: 403, Code: "AccessDenied"}})
		got, err := r.get(t.Context(), "k")
		require.NoError(t, err)
		requireBytes(t, want, got)
		assert.Len(t, requests(), 3)
	})
}

// Half the usual speed is no crawl to the learned policy, but is in AWS's slowest 5%.
func TestOnlyTheDocumentedPolicyRetriesTheSlowestTwentieth(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	const size, rate, peers = 130 * mib, 10 * mib, 19
	data := make([]byte, size)
	for policy, resumes := range map[hedging.Policy]int{hedging.Documented: 1, hedging.Learned: 0} {
		synctest.Test(t, func(t *testing.T) {
			r := newRigOn(t, sim.ServerOptions{Addresses: 4, PlainHTTP: true}, withPolicy(policy))
			r.store.Put(bucket, "k", data)
			r.setPlan(func(req sim.S3Request) sim.S3Fault {
				if req.Seq == peers+1 {
					return sim.S3Fault{Reply: sim.BodyFault{Rate: rate / 2}}
				}
				return sim.S3Fault{Reply: sim.BodyFault{Rate: rate}}
			})
			for range peers + 1 {
				body := r.open(t, "k").Body
				n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, body, make([]byte, mib))
				require.NoError(t, err)
				require.EqualValues(t, size, n)
				require.NoError(t, body.Close())
			}
			assert.EqualValues(t, resumes, r.stats().Resumes, policy)
		})
	}
}

func TestResumeOutlastsANetworkThatIsAway(t *testing.T) {
	for away, wantErr := range map[time.Duration]error{20 * time.Second: nil, time.Hour: s3client.ErrStalled} {
		for _, answers503 := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				want, start := r.seed("k", 64*kib), time.Now()
				isAway := func() bool { return r.faults.Requests() > 0 && time.Since(start) < away }
				cfg := r.server.Config()
				cfg.HTTPClient = r.server.HTTPClient().WithTransportOptions(func(tr *http.Transport) {
					tr.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
						if isAway() && !answers503 {
							return nil, &net.OpError{Op: "dial", Err: syscall.ENETUNREACH}
						}
						return r.server.DialContext(ctx, network, address)
					}
				})
				r.connect(t, cfg)
				r.setPlan(func(req sim.S3Request) (fault sim.S3Fault) {
					if req.Seq == 1 {
						return breakAt(kib)
					} else if isAway() {
						return unavailable
					}
					return fault
				})
				got, err := r.get(t.Context(), "k")
				require.ErrorIs(t, err, wantErr)
				assert.InDelta(t, min(away, time.Minute), time.Since(start), float64(5*time.Second))
				if err == nil {
					requireBytes(t, want, got)
				} else if !answers503 {
					assert.ErrorIs(t, err, syscall.ENETUNREACH)
				}
			})
		}
	}
}

func TestPauseIsWaitedOutThoughTheObjectHasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := r.seed("k", 64*kib)
		r.script(sim.S3Fault{Reply: sim.BodyFault{At: kib, Stall: 30 * time.Second}})
		body := r.open(t, "k").Body
		r.seed("k", 64*kib)
		got, err := io.ReadAll(body)
		require.NoError(t, err)
		requireBytes(t, want, got)
	})
}

func TestObjectLambdaIsNeverResumed(t *testing.T) {
	const alias = "lambda-1a2b--ol-s3"
	for fault, wantErr := range map[sim.S3Fault]error{breakAt(kib): io.ErrUnexpectedEOF, stallAt(kib): s3client.ErrStalled} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.store.Put(alias, "k", randomBytes(64*kib))
			r.script(fault)
			_, err := r.get(t.Context(), "k", func(in *s3.GetObjectInput) { in.Bucket = aws.String(alias) })
			require.ErrorIs(t, err, wantErr)
			assert.Equal(t, 1, r.faults.Requests())
		})
	}
}
