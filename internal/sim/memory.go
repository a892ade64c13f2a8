package sim

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"sync"
	"syscall"
)

const memoryPort = 8443

// ServeInMemory is [ServeOnSockets] without sockets, for use inside a testing/synctest
// bubble. Clients reach it only through its DialContext.
func ServeInMemory(h http.Handler, options ServerOptions) *Server {
	s := newServer(h, options, loopbackAddresses(options.Addresses), memoryPort)
	closed := make(chan struct{})
	s.memory = &memoryListener{
		conns:  make(chan net.Conn),
		closed: closed,
		close:  sync.OnceFunc(func() { close(closed) }),
	}
	s.serve(s.memory)
	return s
}

// dialMemory calls the httptrace hooks as net.Dialer does. A zero ip stands for
// the host name.
func (s *Server) dialMemory(ctx context.Context, network string, ip netip.Addr) (net.Conn, error) {
	trace := httptrace.ContextClientTrace(ctx)
	if trace == nil {
		trace = &httptrace.ClientTrace{}
	}
	if !ip.IsValid() {
		ip = s.tracedLookup(trace)[0]
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	remote := netip.AddrPortFrom(ip, s.port)
	if trace.ConnectStart != nil {
		trace.ConnectStart(network, remote.String())
	}
	conn, err := s.connectMemory(remote)
	if trace.ConnectDone != nil {
		trace.ConnectDone(network, remote.String(), err)
	}
	return conn, err
}

func (s *Server) tracedLookup(trace *httptrace.ClientTrace) []netip.Addr {
	if trace.DNSStart != nil {
		trace.DNSStart(httptrace.DNSStartInfo{Host: s.Host})
	}
	answer := s.lookup()
	if trace.DNSDone != nil {
		var info httptrace.DNSDoneInfo
		for _, address := range answer {
			info.Addrs = append(info.Addrs, net.IPAddr{IP: address.AsSlice()})
		}
		trace.DNSDone(info)
	}
	return answer
}

func (s *Server) connectMemory(remote netip.AddrPort) (net.Conn, error) {
	client, server := newPipe(&net.TCPAddr{IP: firstAddress.AsSlice()}, net.TCPAddrFromAddrPort(remote), s.options.Link)
	if accepted, err := s.accept(server); err == nil {
		// net/http notices a departed client only once the request body is read.
		client.onClose = accepted.cancel
		select {
		case s.memory.conns <- accepted:
			return client, nil
		case <-s.memory.closed:
		}
	}
	return nil, client.opError("dial", syscall.ECONNREFUSED)
}

type memoryListener struct {
	conns  chan net.Conn
	closed <-chan struct{}
	close  func()
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.close()
	return nil
}

func (l *memoryListener) Addr() net.Addr {
	return &net.TCPAddr{IP: firstAddress.AsSlice(), Port: memoryPort}
}
