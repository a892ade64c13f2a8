package apigwclient_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/evenkeel-go/evenkeel/apigwclient"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/report"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// No test dials this host: every base transport is in memory.
const (
	apiHost = "a1b2c3.execute-api.us-east-1.amazonaws.com"
	api     = "https://" + apiHost
)

type (
	buckets   = map[string]*sim.Bucket
	throttles = map[string]apigwclient.RouteLimit
)

func throttle(burst int, rate float64) apigwclient.RouteLimit {
	return apigwclient.RouteLimit{Burst: &burst, Rate: &rate}
}

func newTransport(t *testing.T, base http.RoundTripper, limits apigwclient.Limits, optFns ...func(*apigwclient.Options)) *apigwclient.Transport {
	t.Helper()
	transport, err := apigwclient.NewTransport(base, limits, optFns...)
	require.NoError(t, err)
	return transport
}

// openGateway admits every path.
func openGateway() *sim.APIGateway { return sim.NewAPIGateway("", buckets{"$default": nil}) }

// failFirst answers the first n calls with the error.
func failFirst(n int64, failure *sim.APIError) func(sim.GatewayCall) *sim.APIError {
	var calls atomic.Int64
	return func(sim.GatewayCall) *sim.APIError {
		if calls.Add(1) <= n {
			return failure
		}
		return nil
	}
}

// failEachOnce refuses the first attempt of each of n calls that come one after another.
func failEachOnce(n int64, failure *sim.APIError) func(sim.GatewayCall) *sim.APIError {
	var calls atomic.Int64
	return func(sim.GatewayCall) *sim.APIError {
		if nth := calls.Add(1); nth <= 2*n && nth%2 == 1 {
			return failure
		}
		return nil
	}
}

func latency(median time.Duration) func() time.Duration {
	random := sim.NewRand(1)
	return func() time.Duration { return random.Lognormal(median, 0.3) }
}

func newRequest(t *testing.T, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	assert.NoError(t, err)
	return req
}

// status sends the request through an http.Client.
func status(transport http.RoundTripper, req *http.Request) (int, error) {
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, err
}

// succeed may be called from any goroutine.
func succeed(t *testing.T, transport http.RoundTripper, method, url string) {
	code, err := status(transport, newRequest(t, method, url, nil))
	if assert.NoError(t, err) {
		assert.Equal(t, http.StatusOK, code)
	}
}

// batch makes n calls from some callers, and returns the time taken.
func batch(callers, n int, call func(i int)) time.Duration {
	start := time.Now()
	var next atomic.Int64
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				call(i)
			}
		})
	}
	running.Wait()
	return time.Since(start)
}

func rowsByName(r report.Report) map[string]report.Bucket {
	rows := map[string]report.Bucket{}
	for _, row := range r.Buckets {
		rows[row.Name] = row
	}
	return rows
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// bodies counts how many of its bodies are open. Closing one twice makes it negative.
type bodies struct{ open atomic.Int64 }

func (b *bodies) of(text string) io.ReadCloser {
	b.open.Add(1)
	return countedBody{strings.NewReader(text), b}
}

type countedBody struct {
	io.Reader
	owner *bodies
}

func (c countedBody) Close() error {
	c.owner.open.Add(-1)
	return nil
}
