package sim_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/internal/sim/loopback"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type serveFunc func(*testing.T, http.Handler, sim.ServerOptions) *sim.Server

func onSockets(t *testing.T, h http.Handler, options sim.ServerOptions) *sim.Server {
	server, err := loopback.Serve(h, options)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server
}

func inMemory(t *testing.T, h http.Handler, options sim.ServerOptions) *sim.Server {
	server := sim.ServeInMemory(h, options)
	t.Cleanup(server.Close)
	return server
}

func onEachNetwork(t *testing.T, test func(*testing.T, serveFunc)) {
	t.Run("sockets", func(t *testing.T) { test(t, onSockets) })
	t.Run("memory", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, inMemory) }) })
}

func newS3(cfg aws.Config) *s3.Client {
	return s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle, o.Retryer = true, aws.NopRetryer{} })
}

func TestServerSeesConnectionsAndLookups(t *testing.T) {
	for name, options := range map[string]sim.ServerOptions{
		"rotating": {Addresses: 3},
		"fixed":    {Addresses: 3, FixedOrder: true},
		"http2":    {HTTP2: true},
		"plain":    {PlainHTTP: true},
	} {
		t.Run(name, func(t *testing.T) {
			onEachNetwork(t, func(t *testing.T, serve serveFunc) {
				seen := make(chan *http.Request, 1)
				server := serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen <- r }), options)
				addresses := server.Addresses()
				for i := range 4 {
					client := newS3(server.Config())
					for request := 1; request <= 2; request++ {
						_, err := client.HeadBucket(t.Context(), &s3.HeadBucketInput{Bucket: new("b")})
						require.NoError(t, err)
						r := <-seen
						got := sim.ConnOf(r)
						want := sim.ConnInfo{ID: i + 1, Addr: addresses[i%len(addresses)], Request: request, Opened: got.Opened}
						if options.FixedOrder {
							want.Addr = addresses[0]
						}
						if !options.PlainHTTP {
							want.ServerName = server.Host
						}
						require.Equal(t, want, got)
						require.Equal(t, options.HTTP2, r.ProtoMajor == 2)
					}
				}
				require.Len(t, server.Lookups(), 4)
				require.Equal(t, 4, server.Dials())
				require.Equal(t, 4, server.OpenConns())
				server.Close()
				require.Zero(t, server.OpenConns())
			})
		})
	}
}

func TestDialCanBeStoppedAfterTheLookup(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, serve serveFunc) {
		server := serve(t, http.NotFoundHandler(), sim.ServerOptions{Addresses: 2})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var answer []net.IPAddr
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{DNSDone: func(info httptrace.DNSDoneInfo) {
			answer = info.Addrs
			cancel()
		}})
		_, err := server.DialContext(ctx, "tcp", strings.TrimPrefix(server.URL, "https://"))
		require.ErrorIs(t, err, context.Canceled)
		require.Len(t, answer, len(server.Addresses()))
		require.Zero(t, server.Dials())
	})
}

func TestMemoryConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := inMemory(t, http.NotFoundHandler(), sim.ServerOptions{Handshake: time.Minute})
		endpoint, err := url.Parse(server.URL)
		require.NoError(t, err)
		_, err = server.DialContext(t.Context(), "tcp", "other.test:"+endpoint.Port())
		require.ErrorContains(t, err, "is not an address of")

		conn, err := server.DialContext(t.Context(), "tcp", "127.0.0.1:"+endpoint.Port())
		require.NoError(t, err)
		require.Empty(t, server.Lookups())
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Second)))
		n, err := conn.Write(make([]byte, 1<<20))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Equal(t, 256<<10, n)
		_, err = conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		server.Close()
		require.NoError(t, conn.SetDeadline(time.Time{}))
		_, err = conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	})
}

func TestHandshakeIsPaidOncePerConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newS3(inMemory(t, sim.NewS3Store(), sim.ServerOptions{Handshake: time.Second}).Config())
		start := time.Now()
		var shaken time.Duration
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			GotConn: func(httptrace.GotConnInfo) { shaken = time.Since(start) },
		})
		require.NoError(t, put(ctx, client, nil))
		require.Equal(t, time.Second, shaken)
		require.NoError(t, put(ctx, client, nil))
		require.Equal(t, time.Second, time.Since(start))
	})
}

func TestCloseEndsHangingRequests(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, serve serveFunc) {
		for _, fault := range []sim.S3Fault{
			{Delay: sim.Forever}, {LateCommit: sim.Forever}, {Upload: sim.BodyFault{Stall: sim.Forever}},
		} {
			for _, http2 := range []bool{false, true} {
				arrived, result := make(chan struct{}), make(chan error)
				server := serve(t, sim.NewS3Faults(sim.NewS3Store(), func(sim.S3Request) sim.S3Fault {
					close(arrived)
					return fault
				}), sim.ServerOptions{HTTP2: http2})
				go func() { result <- put(t.Context(), newS3(server.Config()), pattern(1_500_000)) }()
				<-arrived
				server.Close()
				require.Error(t, <-result)
			}
		}
	})
}

func TestProxyKeepsWhatIsSigned(t *testing.T) {
	store := sim.NewS3Store()
	seen := make(chan *http.Request, 2)
	record := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			seen <- r.Clone(r.Context())
			next.ServeHTTP(w, r)
		})
	}
	back := onSockets(t, record(store), sim.ServerOptions{PlainHTTP: true})
	target, err := url.Parse(back.URL)
	require.NoError(t, err)
	front := onSockets(t, record(sim.NewProxy(target, back.HTTPClient().GetTransport())), sim.ServerOptions{})

	key, data := "a//b/../c +%2F=é", pattern(3<<20)
	_, err = newS3(front.Config()).PutObject(t.Context(),
		&s3.PutObjectInput{Bucket: new("b"), Key: &key, Body: strings.NewReader(string(data))})
	require.NoError(t, err)
	sent, received := <-seen, <-seen
	require.Equal(t, sent.Host, received.Host)
	require.Equal(t, sent.RequestURI, received.RequestURI)
	require.NotContains(t, sent.Header.Get("Authorization"), "expect")
	sent.Header.Del("Expect")
	require.Equal(t, sent.Header, received.Header)
	stored, _ := store.Get("b", key)
	require.Equal(t, data, stored)
}
