package main

import (
	"context"
	"crypto/x509"
	"math"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/internal/sim/loopback"
)

const (
	medianLatency  = 26 * time.Millisecond
	latencySigma   = 0.38
	usualHandshake = 4 * time.Millisecond
	addresses      = 8

	// idleConnections is enough that no contestant's pool closes a healthy connection.
	idleConnections = 256
	// patientAttempts is what peers get in place of the SDK's three.
	patientAttempts = 20
)

// healthyLatency is the latency that lies z standard deviations above the median.
func healthyLatency(z float64) time.Duration { return lognormal(medianLatency, latencySigma, z) }

func lognormal(median time.Duration, sigma, z float64) time.Duration {
	return seconds(median.Seconds() * math.Exp(sigma*z))
}

func healthyLatencies(seed uint64) func() time.Duration {
	random := sim.NewRand(seed)
	return func() time.Duration { return random.Lognormal(medianLatency, latencySigma) }
}

// An endpoint is all that a client needs to reach a server, from any process.
type endpoint struct {
	URL string
	CA  []byte
	DNS netip.AddrPort
}

type server struct {
	*sim.Server
	endpoint endpoint
}

func serve(ctx context.Context, h http.Handler, handshake time.Duration) (server, error) {
	s, err := loopback.Serve(h, sim.ServerOptions{Addresses: addresses, Handshake: handshake})
	if err != nil {
		return server{}, err
	}
	// The server's resolver dials its own DNS, whatever address it is given.
	dns, err := s.Resolver().Dial(ctx, "udp", "")
	if err != nil {
		s.Close()
		return server{}, err
	}
	defer func() { _ = dns.Close() }()
	return server{s, endpoint{URL: s.URL, CA: s.CAPEM(), DNS: dns.RemoteAddr().(*net.UDPAddr).AddrPort()}}, nil
}

// httpClient is where every contestant's HTTP settings come from.
func (e endpoint) httpClient() *awshttp.BuildableClient {
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(e.DNS))
	}}
	return awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.Proxy = nil
		t.MaxIdleConns, t.MaxIdleConnsPerHost = idleConnections, idleConnections
		t.TLSClientConfig.RootCAs = x509.NewCertPool()
		t.TLSClientConfig.RootCAs.AppendCertsFromPEM(e.CA)
	}).WithDialerOptions(func(d *net.Dialer) { d.Resolver = resolver })
}

func (e endpoint) config() aws.Config {
	cfg := sim.HandlerConfig(nil) // for its credentials, region and checksum settings
	cfg.BaseEndpoint, cfg.HTTPClient = &e.URL, e.httpClient()
	return cfg
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func patient(o *retry.StandardOptions) {
	o.MaxAttempts, o.RateLimiter = patientAttempts, ratelimit.None
}

func patientAdaptiveRetryer() aws.Retryer {
	return retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) {
		o.StandardOptions = append(o.StandardOptions, patient)
	})
}
