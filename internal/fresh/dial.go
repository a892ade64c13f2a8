package fresh

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// mostAddressesDialled bounds the addresses tried before the host name itself.
const mostAddressesDialled = 2

func dialerOf(t *http.Transport, readTimeout time.Duration) dialFunc {
	dial := dialFunc(t.DialContext)
	if old := t.Dial; dial == nil && old != nil { //nolint:staticcheck // users may still set it
		dial = func(_ context.Context, network, address string) (net.Conn, error) { return old(network, address) }
	} else if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	if readTimeout <= 0 {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &timedConn{conn, readTimeout}, nil
	}
}

// dial connects through the user's dialer, to the best address of a new look-up.
func (h *host) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	route, routed := ctx.Value(routeKey{}).(*Route)
	if routed && route.Via == NewConnection {
		defer func() { route.setSocket(conn) }()
	}
	name, port, _ := net.SplitHostPort(address)
	if _, err := netip.ParseAddr(name); err == nil || address != h.address || !routed || route.ByName {
		return h.userDial(ctx, network, address) // an address already, or a proxy
	}

	addrs, conn, err := h.lookUp(ctx, network, name)
	route.Health.offered(addrs)
	if conn != nil || err != nil {
		return conn, err
	}
	avoid := slices.Clone(route.Avoid)
	for range min(len(addrs), mostAddressesDialled) {
		addr := route.Health.choose(addrs, avoid)
		route.reach(Dialling, addr)
		conn, err := h.userDial(ctx, network, net.JoinHostPort(addr.String(), port))
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		route.Health.Failed(addr, time.Now())
		avoid = append(avoid, addr)
	}
	// The dialer may accept only names, or reach only the other IP family.
	route.reach(Dialling, netip.Addr{})
	return h.userDial(ctx, network, address)
}

// timedConn applies the SDK's read timeout, which its client adds too late for
// a clone of the transport to inherit.
type timedConn struct {
	net.Conn
	timeout time.Duration
}

func (c *timedConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.timeout)) // a failure shows in the read
	return c.Conn.Read(p)
}

func (c *timedConn) Write(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.timeout)) // an upload that moves is not silence
	return c.Conn.Write(p)
}
