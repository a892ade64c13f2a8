// Package fresh sends requests on connections that have never been used, from
// new DNS look-ups, and away from addresses that have been slow. It keeps the
// settings of the HTTP client that it is derived from.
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

// Template is the user's HTTP client, taken apart.
type Template struct {
	// Client gives the timeout, the cookies and the rules for redirects.
	Client http.Client

	// Transport is cloned, never used.
	Transport *http.Transport

	// Resolver returns the resolver behind the transport's dialer. It is nil if
	// that is not known for certain; look-ups then go through the dialer.
	Resolver func() *net.Resolver

	// ReadTimeout, if positive, bounds each read of a connection.
	ReadTimeout time.Duration

	// ByName hands the dialer the host name every time, never an address.
	ByName bool
}

// idleTimeout is how long the pool of [Host.Detour] keeps a connection that nobody uses.
const idleTimeout = 5 * time.Second

// Host makes connections to one scheme, host and port. It is safe for
// concurrent use, and what it opens closes by itself within seconds.
type Host struct {
	template  *Template
	url       *url.URL
	address   string // name and port
	userDial  dialFunc
	transport *http.Transport // makes single connections; its pool is unused
	detour    http.Client

	lookups lookups
	health
	spares spares
}

// NewHost derives a Host from the template for the URL's endpoint.
func NewHost(template *Template, endpoint *url.URL) *Host {
	defaultPort := "443"
	if endpoint.Scheme == "http" {
		defaultPort = "80"
	}
	h := &Host{
		template: template,
		url:      &url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host, Path: "/"},
		address:  net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), defaultPort)),
		userDial: dialerOf(template.Transport, template.ReadTimeout),
		detour:   template.Client,
		health:   health{byAddr: map[netip.Addr]addressRecord{}, late: map[netip.Addr]int{}},
	}
	h.detour.Transport, h.transport = h.cloneTransport(), h.cloneTransport()
	// With a limit, net/http panics when a connection from NewClientConn closes.
	h.transport.MaxConnsPerHost = 0
	return h
}

func (h *Host) cloneTransport() *http.Transport {
	t := h.template.Transport.Clone()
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
			if plan, ok := req.Context().Value(dialPlanKey{}).(*dialPlan); ok {
				req = plan.request
			}
			return proxy(req)
		}
	}
	return t
}

// dialPlan is what a dial needs to know about the connection that is wanted.
type dialPlan struct {
	request *http.Request
	avoid   []netip.Addr
	watch   *Watch
}

type dialPlanKey struct{}

// Client returns a client for one request, which goes out on a connection that
// has never been used, and not to an address in avoid if there is another. The
// request's context must be cancelled in the end: that closes the connection.
func (h *Host) Client(watch *Watch, avoid []netip.Addr) *http.Client {
	client := h.template.Client
	client.Transport = &singleUse{host: h, watch: watch, avoid: avoid}
	return &client
}

type singleUse struct {
	host  *Host
	watch *Watch
	avoid []netip.Addr
}

func (s *singleUse) RoundTrip(req *http.Request) (*http.Response, error) {
	h := s.host
	if req.URL.Host != h.url.Host || req.URL.Scheme != h.url.Scheme { // a redirect
		return h.detour.Transport.RoundTrip(req)
	}
	conn, addr := h.takeSpare(s.avoid)
	if conn == nil {
		var err error
		if conn, err = h.connect(req.Context(), &dialPlan{request: req, avoid: s.avoid, watch: s.watch}); err != nil {
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, err
		}
		addr = s.watch.Addr()
	}
	s.watch.reach(Connected, addr)
	context.AfterFunc(req.Context(), func() { _ = conn.Close() })
	return conn.RoundTrip(req)
}

// connect dials on a goroutine of its own, as net/http's pool does, because the
// user's dialer may ignore the context.
func (h *Host) connect(ctx context.Context, plan *dialPlan) (*http.ClientConn, error) {
	type dialled struct {
		conn *http.ClientConn
		err  error
	}
	plan.watch.reach(Dialling, netip.Addr{})
	result := make(chan dialled)
	go func() {
		conn, err := h.transport.NewClientConn(context.WithValue(ctx, dialPlanKey{}, plan), h.url.Scheme, h.address)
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

// Detour returns a pooling client that avoids the slow addresses, for as long
// as there are any and DNS offers others. Otherwise, and on a nil Host, it returns nil.
// The user's
// own pool would keep dialling whichever address DNS lists first.
func (h *Host) Detour() *http.Client {
	if h == nil || !h.anySlow() || !slices.ContainsFunc(h.lookups.latest(), func(a netip.Addr) bool { return !h.isSlow(a) }) {
		return nil
	}
	return &h.detour
}

// Silent tells whether an address has stopped answering since a request began at
// started, while DNS offers others.
func (h *Host) Silent(addr netip.Addr, started time.Time) bool {
	return len(h.lookups.latest()) > 1 && h.silentSince(addr, started)
}
