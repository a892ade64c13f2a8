package apigwclient_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/apigwclient"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// keyOfTheMinute stands for credentials that rotate.
var keyOfTheMinute = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
	return aws.Credentials{AccessKeyID: time.Now().Format("AKID1504"), SecretAccessKey: "secret", SessionToken: "token"}, nil
})

func signing(o *apigwclient.Options) { o.Credentials = keyOfTheMinute }

// assertSignedNow signs what the server received, with the present time and key.
func assertSignedNow(t *testing.T, call sim.GatewayCall, region string) {
	want := newRequest(t, call.Request.Method, "https://"+call.Request.Host+call.Request.RequestURI, strings.NewReader(string(call.Body)))
	credentials, _ := keyOfTheMinute(t.Context())
	assert.NoError(t, v4.NewSigner().SignHTTP(t.Context(), credentials, want, fmt.Sprintf("%x", sha256.Sum256(call.Body)), "execute-api", region, call.Time))
	assert.Equal(t, want.Header.Get("Authorization"), call.Request.Header.Get("Authorization"))
}

func TestEachAttemptIsSignedAfterItsWait(t *testing.T) {
	for name, body := range map[string]func() io.Reader{
		"":         func() io.Reader { return nil },
		"replayed": func() io.Reader { return strings.NewReader("replayed") },
		"streamed": func() io.Reader { return io.MultiReader(strings.NewReader("streamed")) },
	} {
		synctest.Test(t, func(t *testing.T) {
			gateway, start := openGateway(), time.Now()
			gateway.Fault = failFirst(1, sim.TooManyRequests)
			gateway.Observe = func(call sim.GatewayCall, _ bool) {
				assert.Equal(t, name, string(call.Body))
				assertSignedNow(t, call, "eu-west-1")
			}
			server := sim.ServeInMemory(gateway, sim.ServerOptions{})
			defer server.Close()
			transport := newTransport(t, server.HTTPClient().GetTransport(), apigwclient.Limits{Default: throttle(1, 1.0/360)},
				signing, func(o *apigwclient.Options) { o.Region = "eu-west-1" })

			for range 2 {
				code, err := status(transport, newRequest(t, "POST", server.URL+"/a%20b?q=x+y", body()))
				require.NoError(t, err)
				assert.Equal(t, http.StatusOK, code)
			}
			assert.Greater(t, time.Since(start), 5*time.Minute, "the first signature has expired")
		})
	}
}

func TestDisabledOnlySigns(t *testing.T) {
	t.Setenv("EVENKEEL_DISABLED", "true")
	synctest.Test(t, func(t *testing.T) {
		gateway := openGateway()
		gateway.Fault = failFirst(1, sim.TooManyRequests)
		gateway.Observe = func(call sim.GatewayCall, _ bool) { assertSignedNow(t, call, "us-east-1") }
		transport := newTransport(t, gateway.Transport(), apigwclient.Limits{Default: throttle(0, 0)}, signing)
		code, err := status(transport, newRequest(t, "GET", api+"/a", nil))
		require.NoError(t, err)
		assert.Equal(t, http.StatusTooManyRequests, code)
		assert.Empty(t, transport.Report().Buckets)
	})
}

func TestObserveCountsAndChangesNothing(t *testing.T) {
	t.Setenv("EVENKEEL_OBSERVE", "on")
	for name, limit := range map[string]apigwclient.RouteLimit{"slow": throttle(1, 1), "blocked": throttle(0, 0)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gateway, requests := openGateway(), 0
				gateway.Fault = failFirst(3, sim.TooManyRequests)
				gateway.Observe = func(call sim.GatewayCall, _ bool) { requests++; assertSignedNow(t, call, "us-east-1") }
				transport := newTransport(t, gateway.Transport(), apigwclient.Limits{Default: limit}, signing)
				codes := map[int]int{}
				took := batch(1, 10, func(int) {
					code, err := status(transport, newRequest(t, "GET", api+"/a", nil))
					assert.NoError(t, err)
					codes[code]++
				})
				assert.Zero(t, took)
				assert.Equal(t, 10, requests)
				assert.Equal(t, map[int]int{http.StatusTooManyRequests: 3, http.StatusOK: 7}, codes)

				report := transport.Report()
				require.NotNil(t, report.Bottleneck, report)
				assert.EqualValues(t, 10, report.Bottleneck.Calls)
				assert.EqualValues(t, 3, report.Bottleneck.Throttles)
				assert.Equal(t, map[string]int64{"throttled": 3}, report.Operations[0].Failures)
			})
		})
	}
}

func TestRedirectsAreSignedOnlyOnTheSameHost(t *testing.T) {
	for location, signed := range map[string]bool{api + "/b": true, "https://files.example/b": false, "http://" + apiHost + "/b": false} {
		gateway := openGateway()
		gateway.Backend = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/a" {
				http.Redirect(w, r, location, http.StatusFound)
				return
			}
			assert.Equal(t, signed, r.Header.Get("Authorization") != "", location)
			assert.Equal(t, signed, r.Header.Get("X-Amz-Security-Token") != "", location)
		})
		succeed(t, newTransport(t, gateway.Transport(), apigwclient.Limits{}, signing), "GET", api+"/a")
		assert.Equal(t, 2, gateway.Admitted())
	}
}

func TestWhatCannotBeSignedIsNotSent(t *testing.T) {
	noCredentials := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{}, errors.New("no role")
	})
	for want, tc := range map[string]struct {
		url         string
		size        int
		credentials aws.CredentialsProvider
	}{
		"set option Region":  {"https://orders.example", 1, keyOfTheMinute},
		"part of the query":  {api + "?a=1;b=2", 1, keyOfTheMinute},
		"larger than 10 MiB": {api, 10<<20 + 1, keyOfTheMinute},
		"no role":            {api, 1, noCredentials},
	} {
		var sent bodies
		transport := newTransport(t, openGateway().Transport(), apigwclient.Limits{}, func(o *apigwclient.Options) { o.Credentials = tc.credentials })
		_, err := status(transport, newRequest(t, "PUT", tc.url, sent.of(strings.Repeat("x", tc.size))))
		assert.ErrorContains(t, err, want)
		assert.Zero(t, sent.open.Load())
		assert.Empty(t, transport.Report().Buckets, "no token is spent")
	}
}

func TestDeadlineEndsTheReadOfAStalledBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		stalled, _ := io.Pipe()
		transport := newTransport(t, openGateway().Transport(), apigwclient.Limits{}, signing)
		_, err := status(transport, newRequest(t, "PUT", api, stalled).WithContext(ctx))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
