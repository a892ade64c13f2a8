package s3client_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestResumeThatGetsNoAnswerIsNotAnEOF(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.seed("k", 64*kib)
		drop := sim.S3Fault{Drop: true}
		r.script(breakAt(kib), drop, drop, drop)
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
