package fresh

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

// idleTimeout is how long the detour keeps a connection that nobody uses.
const idleTimeout = 5 * time.Second

// host makes one transport's connections to one scheme, host and port.
type host struct {
	options  Options
	url      *url.URL
	address  string // name and port
	userDial dialFunc
	single   *http.Transport // makes single connections; its pool is unused
	detour   *http.Transport

	lookups lookups
	spares  spares
}

func newHost(t *Transport, endpoint *url.URL) *host {
	defaultPort := "443"
	if endpoint.Scheme == "http" {
		defaultPort = "80"
	}
	h := &host{
		options:  t.options,
		url:      &url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host, Path: "/"},
		address:  net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), defaultPort)),
		userDial: dialerOf(t.base, t.options.ReadTimeout),
	}
	h.detour, h.single = h.clone(t.base), h.clone(t.base)
	// With a limit, net/http panics when a connection from NewClientConn closes.
	h.single.MaxConnsPerHost = 0
	return h
}

func (h *host) clone(base *http.Transport) *http.Transport {
	t := base.Clone()
	t.DialContext, t.IdleConnTimeout = h.dial, idleTimeout
	if t.TLSClientConfig != nil && slices.Contains(t.TLSClientConfig.NextProtos, "h2") {
		// The clone must offer HTTP/2 as the original does, from a pool of its own.
		t.TLSNextProto, t.ForceAttemptHTTP2 = nil, true
	}
	if c := t.TLSClientConfig; c != nil && c.ClientSessionCache == nil && c.VerifyPeerCertificate == nil {
		// Resuming makes a burst of handshakes cheaper, but would skip that callback.
		c.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	}
	if proxy := t.Proxy; proxy != nil {
		t.Proxy = func(req *http.Request) (*url.URL, error) {
			// NewClientConn asks about a made-up request that has no port or path.
			if actual, ok := req.Context().Value(requestKey{}).(*http.Request); ok {
				req = actual
			}
			return proxy(req)
		}
	}
	return t
}

type requestKey struct{}

func (h *host) sendOnNewConnection(req *http.Request, route *Route) (*http.Response, error) {
	conn := h.takeSpare(route)
	if conn == nil {
		var err error
		if conn, err = h.connect(req, route); err != nil {
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, err
		}
	}
	route.reach(Connected, route.Addr())
	context.AfterFunc(req.Context(), func() { _ = conn.Close() })
	return conn.RoundTrip(req)
}

// connect dials on a goroutine of its own, as net/http's pool does, because the
// user's dialer may ignore the context.
func (h *host) connect(req *http.Request, route *Route) (*http.ClientConn, error) {
	type dialled struct {
		conn *http.ClientConn
		err  error
	}
	ctx := context.WithValue(req.Context(), requestKey{}, req)
	route.reach(Dialling, netip.Addr{})
	result := make(chan dialled)
	go func() {
		conn, err := h.single.NewClientConn(ctx, h.url.Scheme, h.address)
		select {
		case result <- dialled{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case r := <-result:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
