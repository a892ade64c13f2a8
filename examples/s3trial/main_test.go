package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	smithytime "github.com/aws/smithy-go/time"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestVerdicts(t *testing.T) {
	random := sim.NewRand(1)
	sample := func(n int, stragglers float64) figures {
		latencies := make([]time.Duration, n)
		for i := range latencies {
			if latencies[i] = random.Lognormal(25*time.Millisecond, 0.4); random.Chance(stragglers) {
				latencies[i] += time.Second
			}
		}
		return newFigures(latencies)
	}
	assert.Contains(t, result{sample(5000, 0.01), sample(5000, 0)}.verdict(), "helps")
	assert.Contains(t, result{sample(5000, 0), sample(5000, 0.01)}.verdict(), "harm")
	assert.Contains(t, result{sample(50, 0.02), sample(50, 0)}.verdict(), "Too few")
	broken, denied := sample(4750, 0), sample(10, 0)
	broken.Requests, broken.Failed, denied.Requests, denied.Failed = 5000, 250, 1000, 990
	assert.Contains(t, result{broken, sample(5000, 0.05)}.verdict(), "helps here: 250 reads failed")
	assert.Contains(t, result{denied, denied}.verdict(), "Too few")
	wrong := 0
	for range 100 {
		if !strings.Contains(result{sample(2000, 0.01), sample(2000, 0.01)}.verdict(), "no gain") {
			wrong++
		}
	}
	assert.LessOrEqual(t, wrong, 3, "of 100 trials between equals")
}

func TestVerdictsOnHardServers(t *testing.T) {
	for name, tt := range map[string]struct {
		requests, oneIn int // of the GETs, which meets the fault
		delay           time.Duration
		status          int
		code, want      string
	}{
		"reads hang":             {requests: 2000, oneIn: 67, delay: time.Hour, want: "Hedging helps"},
		"few reads are slow":     {requests: 2000, oneIn: 500, delay: 3 * time.Second, want: "Too few requests"},
		"S3 throttles":           {requests: 1000, oneIn: 5, status: 503, code: "SlowDown", want: "S3 throttled"},
		"some reads are refused": {requests: 1000, oneIn: 5, status: 403, code: "AccessDenied", want: "AccessDenied"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("EVENKEEL_HEDGING", "off")
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var stocks, evenkeels int
				cfg := sim.HandlerConfig(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Query().Has("list-type") {
						_, _ = fmt.Fprintf(w, listing, 1)
						return
					}
					// Each side meets the fault equally often. Only the stock one states a limit on attempts.
					mu.Lock()
					count := &evenkeels
					if strings.Contains(r.Header.Get("Amz-Sdk-Request"), "max=") {
						count = &stocks
					}
					*count++
					isFaulty := *count%tt.oneIn == 0
					mu.Unlock()
					if time.Sleep(25 * time.Millisecond); isFaulty && tt.status != 0 {
						refuse(w, tt.status, tt.code)
					} else if isFaulty {
						_ = smithytime.SleepWithContext(r.Context(), tt.delay)
					}
				}))
				var out strings.Builder
				require.NoError(t, command{bucket: "data", requests: tt.requests}.run(t.Context(), cfg, &out, io.Discard))
				assert.Contains(t, out.String(), tt.want)
				time.Sleep(2 * time.Hour) // for the requests that lost
			})
		})
	}
}

func TestOddAndUnreadableKeysEndNoTrial(t *testing.T) {
	cfg := sim.HandlerConfig(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("encoding-type") == "url" {
			_, _ = io.WriteString(w, `<ListBucketResult><EncodingType>url</EncodingType><Contents><Key>archived</Key><Size>1</Size></Contents>
				<Contents><Key>a+b%2B%01</Key><Size>1</Size></Contents></ListBucketResult>`)
		} else if !strings.HasSuffix(r.URL.Path, "/a b+\x01") {
			refuse(w, http.StatusForbidden, "InvalidObjectState")
		}
	}))
	var out strings.Builder
	require.NoError(t, command{bucket: "data", requests: 10, json: true}.run(t.Context(), cfg, &out, io.Discard))
	assert.Equal(t, 2, strings.Count(out.String(), `"failed":5`), out.String())
}

func TestALastingSlowDownEndsTheTrialEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := sim.HandlerConfig(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("list-type") {
				_, _ = fmt.Fprintf(w, listing, 1)
			} else {
				refuse(w, http.StatusServiceUnavailable, "SlowDown")
			}
		}))
		start := time.Now()
		assert.ErrorContains(t, command{bucket: "data", requests: 5000}.run(t.Context(), cfg, io.Discard, io.Discard), "failed in a row")
		assert.Less(t, time.Since(start), 10*time.Minute)
	})
}

const listing = `<ListBucketResult><Contents><Key>k</Key><Size>%d</Size></Contents></ListBucketResult>`

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func TestErrorsNameTheCause(t *testing.T) {
	for want, server := range map[string]http.HandlerFunc{
		`"data" does not exist`: func(w http.ResponseWriter, _ *http.Request) { refuse(w, 404, "NoSuchBucket") },
		"need s3:ListBucket":    func(w http.ResponseWriter, _ *http.Request) { refuse(w, 403, "AccessDenied") },
		"no objects":            func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, listing, 0) },
		"need s3:GetObject": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("list-type") {
				_, _ = fmt.Fprintf(w, listing, 1)
			} else {
				refuse(w, 403, "AccessDenied")
			}
		},
		"no credentials": nil,
	} {
		cfg := sim.HandlerConfig(server)
		if server == nil {
			cfg.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				return aws.Credentials{}, errors.New("none")
			})
		}
		assert.ErrorContains(t, command{bucket: "data", requests: 1}.run(t.Context(), cfg, io.Discard, io.Discard), want)
	}
}

func TestArguments(t *testing.T) {
	c, err := parse(strings.Fields("-json s3://data/a/b -requests 7"), io.Discard)
	require.NoError(t, err)
	assert.Equal(t, command{"data", "a/b", 7, true}, c)
	for _, args := range []string{"", "data", "s3://", "s3://a s3://b", "-requests 0 s3://a"} {
		_, err := parse(strings.Fields(args), io.Discard)
		assert.Error(t, err, args)
	}
}
