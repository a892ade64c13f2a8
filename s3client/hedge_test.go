package s3client_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/middleware"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func TestColdClientHedgesAtTwoAndSixSeconds(t *testing.T) {
	for _, policy := range []hedging.Policy{hedging.Learned, hedging.Documented} {
		t.Run(policy.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, withPolicy(policy))
				want := r.seed("k", kib)
				requests := r.script(hang, hang)

				out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String("k")})
				require.NoError(t, err)
				got, err := io.ReadAll(out.Body)
				require.NoError(t, err)
				requireBytes(t, want, got)

				assert.Equal(t, []time.Duration{0, 2 * time.Second, 6 * time.Second}, offsets(requests()))
				info, _ := middleware.GetCallInfo(out.ResultMetadata)
				assert.Equal(t, middleware.CallInfo{Hedges: 2, WinningLeg: 2}, info)
				assert.EqualValues(t, 2, r.stats().HedgesSent)
				assert.EqualValues(t, 1, r.stats().HedgesWon)
			})
		})
	}
}

func TestHeadsAndListingsAreHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.seed("k", kib)
		requests := r.script(hang)
		require.NoError(t, r.head(t.Context(), "k"))
		assert.Len(t, requests(), 2)

		for _, fault := range []sim.S3Fault{hang, stallAt(60), breakAt(60)} {
			requests = r.script(fault)
			out, err := r.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: aws.String(bucket)})
			require.NoError(t, err)
			assert.Len(t, out.Contents, 1, "two requests must not write into one output")
			require.Len(t, requests(), 2)
			assert.Equal(t, 1, requests()[1].Conn.Request)
		}
	})
}

func TestStalledListingIsRetriedWithHedgingOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, withPolicy(hedging.Off))
		r.seed("k", kib)
		requests := r.script(stallAt(60))
		out, err := r.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: aws.String(bucket)})
		require.NoError(t, err)
		assert.Len(t, out.Contents, 1)
		assert.InDelta(t, time.Minute, offsets(requests())[1], float64(time.Second))
	})
}

func TestCallsThatAreNotHedged(t *testing.T) {
	slow := sim.S3Fault{Delay: 20 * time.Second}
	synctest.Test(t, func(t *testing.T) {
		off := newRig(t, withPolicy(hedging.Off))
		off.seed("k", kib)
		requests := off.script(slow)
		require.NoError(t, off.head(t.Context(), "k"))
		assert.Len(t, requests(), 1)

		r := newRig(t)
		r.seed("k", kib)
		requests = r.script(slow)
		require.NoError(t, r.head(hedging.Exempt(t.Context()), "k"))
		assert.Len(t, requests(), 1)
	})
}

func TestFailureNeverBeatsARunningRequest(t *testing.T) {
	slow := sim.S3Fault{Delay: 3 * time.Second}
	forbidden := &sim.APIError{Status: 403, Code: "AccessDenied"}
	for name, faults := range map[string][]sim.S3Fault{
		"hedge gets 500":      {slow, {Error: sim.InternalError}},
		"hedge gets 403":      {slow, {Error: forbidden}},
		"hedge is dropped":    {slow, {Drop: true}},
		"original fails late": {{Delay: 2500 * time.Millisecond, Error: forbidden}, {Delay: time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				want := r.seed("k", kib)
				requests, start := r.script(faults...), time.Now()
				got, err := r.get(t.Context(), "k")
				require.NoError(t, err)
				requireBytes(t, want, got)
				assert.Equal(t, 3*time.Second, time.Since(start))
				assert.Len(t, requests(), 2)
			})
		})
	}
}

func TestHungHedgeDoesNotHoldBackARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.seed("k", kib)
		requests := r.script(sim.S3Fault{Delay: 3 * time.Second, Error: sim.SlowDown}, hang)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		_, err := r.get(ctx, "k")
		require.NoError(t, err)
		assert.Len(t, requests(), 3)
	})
}

func TestHungReadIsHedgedAgainAfterItsHedgeIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.seed("k", kib)
		requests := r.script(hang, sim.S3Fault{Error: &sim.APIError{Status: 503, Code: "ServiceUnavailable"}})
		_, err := r.get(t.Context(), "k")
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{0, 2 * time.Second, 12 * time.Second}, offsets(requests()))
	})
}

func TestUnansweredReadIsRetriedWhenItCannotBeHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, withPolicy(hedging.Off))
		r.seed("k", kib)
		requests := r.script(hang)
		require.NoError(t, r.head(t.Context(), "k"))
		require.Len(t, requests(), 2)
		assert.InDelta(t, time.Minute, offsets(requests())[1], float64(time.Second))
	})
}

func TestReadThatIsNeverAnsweredFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.setPlan(always(hang))
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
		defer cancel()
		_, err := r.get(ctx, "k")
		require.ErrorIs(t, err, s3client.ErrStalled)
		assert.NotErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestListingThatKeepsMovingIsNotAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, withPolicy(hedging.Off), func(o *s3client.Options) { o.StallTimeout = 2 * time.Second })
		for i := range 500 {
			r.seed(strconv.Itoa(i), 1)
		}
		r.setPlan(always(sim.S3Fault{Reply: sim.BodyFault{Rate: 20 * kib}}))
		start := time.Now()
		out, err := r.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: aws.String(bucket)})
		require.NoError(t, err)
		assert.Len(t, out.Contents, 500)
		assert.Greater(t, time.Since(start), 3*time.Second)
	})
}

func TestCancellingEndsEveryRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.setPlan(always(hang))
		ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
		defer cancel()
		_, err := r.get(ctx, "k")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		synctest.Wait()
		assert.Equal(t, 3, r.faults.Requests())
		assert.Zero(t, r.server.OpenConns())
	})
}

func TestWinnersBodyStreamsToItsEnd(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		for winner := range 3 {
			t.Run(fmt.Sprintf("http2=%v/request %d wins", http2, winner), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRigOn(t, sim.ServerOptions{Addresses: 4, HTTP2: http2})
					want := r.seed("k", 8*mib)
					faults := []sim.S3Fault{hang, hang, hang}
					faults[winner] = sim.S3Fault{Delay: 7 * time.Second, Reply: sim.BodyFault{Rate: mib}}
					requests := r.script(faults...)

					got, err := r.get(t.Context(), "k")
					require.NoError(t, err)
					requireBytes(t, want, got)
					require.Len(t, requests(), 3)
					for _, hedge := range requests()[1:] {
						assert.Equal(t, 1, hedge.Conn.Request)
					}
				})
			})
		}
	}
}

// healthy gives requests S3's usual latency, times slowdown, and makes some straggle.
func healthy(random *sim.Rand, slowdown time.Duration, straggles func(sim.S3Request) bool) plan {
	return func(req sim.S3Request) sim.S3Fault {
		delay := slowdown * random.Lognormal(26*time.Millisecond, 0.38)
		if straggles != nil && straggles(req) {
			delay += 3 * time.Second
		}
		return sim.S3Fault{Delay: delay}
	}
}

// warmRig has learned a healthy service's latencies.
func warmRig(t *testing.T, fixedOrder bool, optFns ...func(*s3client.Options)) (*rig, *sim.Rand) {
	r := newRigOn(t, sim.ServerOptions{Addresses: 4, FixedOrder: fixedOrder, PlainHTTP: true, Handshake: 4 * time.Millisecond}, optFns...)
	r.seed("k", kib)
	random := sim.NewRand(1)
	r.setPlan(healthy(random, 1, nil))
	r.getJob(t, 16, 600, "k")
	return r, random
}

func TestStragglersAreHedgedWithinTheBudget(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	synctest.Test(t, func(t *testing.T) {
		r, random := warmRig(t, false)
		r.setPlan(healthy(random, 1, func(sim.S3Request) bool { return random.Chance(0.02) }))
		before := r.faults.Requests()
		took := r.getJob(t, 16, 2000, "k")
		assert.Less(t, took.quantile(0.998), 200*time.Millisecond)
		assert.Less(t, r.faults.Requests()-before, 2100)
	})
}

func TestGeneralSlowdownStaysWithinTheBudget(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	synctest.Test(t, func(t *testing.T) {
		r, random := warmRig(t, false)
		r.setPlan(healthy(random, 10, nil))
		before := r.faults.Requests()
		r.getJob(t, 32, 1500, "k")
		assert.LessOrEqual(t, r.faults.Requests()-before, 1575)
		assert.Positive(t, r.stats().HedgesDenied)
		assert.Greater(t, r.stats().Delays[0].Delay, 400*time.Millisecond)
	})
}

// DNS lists the slow address first, so the client's own pool would dial nothing else.
func TestOrdinaryRequestsLeaveASlowAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, random := warmRig(t, true)
		slow := r.server.Addresses()[:2]
		r.setPlan(healthy(random, 1, func(req sim.S3Request) bool { return slices.Contains(slow, req.Conn.Addr) }))
		before, dials := r.faults.Requests(), r.server.Dials()
		took := r.getJob(t, 16, 2000, "k")
		assert.Less(t, took.quantile(1), 400*time.Millisecond)
		assert.Less(t, r.faults.Requests()-before, 2060)
		assert.Less(t, r.server.Dials()-dials, 200, "the detour must pool its connections")
	})
}

func TestRequestsToASilentAddressAreHedgedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, random := warmRig(t, true)
		silent, delay := r.server.Addresses()[0], r.stats().Delays[0].Delay
		r.setPlan(healthy(random, 1, func(req sim.S3Request) bool { return req.Conn.Addr == silent }))
		before, start := r.faults.Requests(), time.Now()
		r.getJob(t, 16, 16, "k")

		hedges := r.log.Requests()[before+16:]
		require.GreaterOrEqual(t, len(hedges), 8)
		assert.Less(t, hedges[len(hedges)/2].Time.Sub(start), delay)
	})
}

func TestDocumentedPolicyHedgesTheSlowestPercentOfFixedSizes(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	synctest.Test(t, func(t *testing.T) {
		r, _ := warmRig(t, false, withPolicy(hedging.Documented))
		assert.Zero(t, r.stats().HedgesSent, "whole objects have no fixed size")
		runJob(t, 16, 1500, func(int) error {
			_, err := r.get(t.Context(), "k", func(in *s3.GetObjectInput) { in.Range = aws.String("bytes=0-511") })
			return err
		})
		assert.InDelta(t, 15, r.stats().HedgesSent, 12)
	})
}

func TestWaitingForAPooledConnectionIsNotSlowness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigOn(t, sim.ServerOptions{PlainHTTP: true})
		cfg := r.server.Config()
		cfg.HTTPClient = r.server.HTTPClient().WithTransportOptions(func(tr *http.Transport) { tr.MaxConnsPerHost = 1 })
		r.connect(t, cfg)
		r.seed("k", kib)
		r.setPlan(always(sim.S3Fault{Delay: 20 * time.Millisecond}))
		r.getJob(t, 1, 200, "k")
		r.getJob(t, 20, 200, "k")
		assert.Zero(t, r.stats().HedgesSent)
	})
}

func TestWaitingForAPooledConnectionIsNotAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigOn(t, sim.ServerOptions{PlainHTTP: true})
		cfg := r.server.Config()
		cfg.HTTPClient = r.server.HTTPClient().WithTransportOptions(func(tr *http.Transport) { tr.MaxConnsPerHost = 1 })
		r.connect(t, cfg, withPolicy(hedging.Off))
		r.seed("k", kib)
		r.setPlan(always(sim.S3Fault{Delay: 25 * time.Second}))
		r.getJob(t, 20, 20, "k")
		assert.Equal(t, 20, r.faults.Requests())
	})
}

func TestDialAfterALongQueueIsNotAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigOn(t, sim.ServerOptions{Handshake: time.Second})
		cfg := r.server.Config()
		cfg.HTTPClient = r.server.HTTPClient().WithTransportOptions(func(tr *http.Transport) { tr.MaxConnsPerHost = 1 })
		cfg.RetryMaxAttempts = 1
		r.connect(t, cfg, withPolicy(hedging.Off))
		r.seed("k", mib)
		out, err := r.GetObject(t.Context(), &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String("k")})
		require.NoError(t, err)
		time.AfterFunc(time.Minute-time.Millisecond, func() { _ = out.Body.Close() })
		assert.NoError(t, r.head(t.Context(), "k"))
	})
}
