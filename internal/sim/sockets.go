package sim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"
)

const (
	maxAddresses = 64 // as many as fit in one UDP answer to Go's resolver
	bindAttempts = 10
)

// StartDNS answers the queries that reach socket, with lookup's addresses for
// host. stop closes the socket, and is set even after an error.
type StartDNS func(socket net.PacketConn, host string, lookup func() []netip.Addr) (stop func(), err error)

// ServeOnSockets serves h on one port of 127.0.0.1, 127.0.0.2 and so on, up to 64.
// Where only the first address can be bound, as on macOS, it uses that one. Call
// it through loopback.Serve, which brings the DNS server.
func ServeOnSockets(h http.Handler, options ServerOptions, startDNS StartDNS) (*Server, error) {
	if options.Addresses < 0 || options.Addresses > maxAddresses {
		return nil, fmt.Errorf("sim: Addresses is %d, want 0 to %d", options.Addresses, maxAddresses)
	}
	addresses := loopbackAddresses(options.Addresses)
	listeners, err := listenOnOnePort(addresses)
	for attempt := 1; attempt < bindAttempts && errors.Is(err, syscall.EADDRINUSE); attempt++ {
		listeners, err = listenOnOnePort(addresses)
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		addresses = addresses[:1]
		listeners, err = listenOnOnePort(addresses)
	}
	if err != nil {
		return nil, fmt.Errorf("sim: %w", err)
	}
	s := newServer(h, options, addresses, portOf(listeners[0]))
	for _, l := range listeners {
		s.serve(socketListener{l, s})
	}
	if err := s.startDNS(startDNS); err != nil {
		s.Close()
		return nil, fmt.Errorf("sim: start DNS: %w", err)
	}
	return s, nil
}

func listenOnOnePort(addresses []netip.Addr) ([]net.Listener, error) {
	var listeners []net.Listener
	var port uint16
	for _, address := range addresses {
		l, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, port)))
		if err != nil {
			for _, opened := range listeners {
				_ = opened.Close()
			}
			return nil, err
		}
		listeners, port = append(listeners, l), portOf(l)
	}
	return listeners, nil
}

func portOf(l net.Listener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }

type socketListener struct {
	net.Listener
	server *Server
}

func (l socketListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.server.accept(raw)
}

func (s *Server) startDNS(start StartDNS) error {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: firstAddress.AsSlice()})
	if err != nil {
		return err
	}
	s.dnsAddress = socket.LocalAddr().(*net.UDPAddr)
	s.stopDNS, err = start(socket, s.Host, s.lookup)
	return err
}

// Resolver returns a new resolver that asks only this server's DNS. It is nil
// for a server in memory, whose DialContext does the look-up.
func (s *Server) Resolver() *net.Resolver {
	if s.dnsAddress == nil {
		return nil
	}
	return &net.Resolver{
		PreferGo: true,
		Dial: func(context.Context, string, string) (net.Conn, error) {
			return net.DialUDP("udp4", nil, s.dnsAddress)
		},
	}
}
