package sim

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

const hostName = "aws.evenkeel.test"

var (
	firstAddress = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	// Clients that hang up are routine here, and net/http would log each one.
	silentLog = log.New(io.Discard, "", 0)
)

// ServerOptions describes the network in front of a handler.
type ServerOptions struct {
	// Addresses is how many addresses the host name has. The default is 1.
	Addresses int
	// FixedOrder keeps every DNS answer in one order. Otherwise each answer
	// starts one address further on.
	FixedOrder bool
	// Handshake delays each new connection before its TLS handshake ends, so a
	// connection dialled ahead has already paid it.
	Handshake time.Duration
	// HTTP2 offers HTTP/2 beside HTTP/1.1. It needs TLS.
	HTTP2 bool
	// PlainHTTP turns TLS off.
	PlainHTTP bool
	// Link, if set, limits a server in memory.
	Link *Link
}

// Server serves one handler at several addresses behind one host name.
type Server struct {
	// URL is the endpoint: scheme, host name and port.
	URL string
	// Host is the host name, without the port.
	Host string

	options    ServerOptions
	addresses  []netip.Addr
	port       uint16
	ca         *x509.Certificate
	http       *http.Server
	memory     *memoryListener // nil on real sockets
	dnsAddress *net.UDPAddr    // nil in memory
	stopDNS    func()          // nil in memory
	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	running    sync.WaitGroup

	mu      sync.Mutex
	lookups []time.Time
	answers int
	dials   int
	conns   map[*serverConn]struct{}
}

func newServer(h http.Handler, options ServerOptions, addresses []netip.Addr, port uint16) *Server {
	ca, leaf := newCertificates(hostName)
	scheme := "https"
	if options.PlainHTTP {
		scheme = "http"
	}
	s := &Server{
		URL:       fmt.Sprintf("%s://%s:%d", scheme, hostName, port),
		Host:      hostName,
		options:   options,
		addresses: addresses,
		port:      port,
		ca:        ca,
		conns:     map[*serverConn]struct{}{},
	}
	s.http = &http.Server{
		Handler:     s.withConnInfo(h),
		ConnContext: connContext,
		ConnState:   s.countRunning,
		TLSConfig:   &tls.Config{Certificates: []tls.Certificate{leaf}},
		Protocols:   new(http.Protocols),
		ErrorLog:    silentLog,
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetHTTP2(options.HTTP2)
	s.ctx, s.cancel = context.WithCancel(context.WithValue(context.Background(), http.ServerContextKey, s.http))
	return s
}

func loopbackAddresses(n int) []netip.Addr {
	addresses := []netip.Addr{firstAddress}
	for len(addresses) < n {
		addresses = append(addresses, addresses[len(addresses)-1].Next())
	}
	return addresses
}

func (s *Server) serve(l net.Listener) {
	s.running.Go(func() {
		if s.options.PlainHTTP {
			_ = s.http.Serve(l)
		} else {
			_ = s.http.ServeTLS(l, "", "")
		}
	})
}

func (s *Server) countRunning(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.running.Add(1)
	case http.StateClosed, http.StateHijacked:
		s.running.Done()
	default:
	}
}

// lookup records one look-up and returns its answer.
func (s *Server) lookup() []netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := 0
	if !s.options.FixedOrder {
		first = s.answers % len(s.addresses)
	}
	s.answers++
	s.lookups = append(s.lookups, time.Now())
	return slices.Concat(s.addresses[first:], s.addresses[:first])
}

// Addresses returns the addresses that the server listens on.
func (s *Server) Addresses() []netip.Addr { return slices.Clone(s.addresses) }

// CAPEM returns the certificate of the server's private CA.
func (s *Server) CAPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.ca.Raw})
}

// DialContext connects to host:port or ip:port. It refuses any address that is
// not this server's.
func (s *Server) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	ip = ip.Unmap()
	if port != strconv.Itoa(int(s.port)) || host != s.Host && !slices.Contains(s.addresses, ip) {
		return nil, &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("sim: %q is not an address of %s", address, s.URL)}
	}
	if s.memory != nil {
		return s.dialMemory(ctx, network, ip)
	}
	return (&net.Dialer{Resolver: s.Resolver()}).DialContext(ctx, network, address)
}

// HTTPClient returns a new client with the SDK's defaults that finds and trusts
// this server, and uses no proxy.
func (s *Server) HTTPClient() *awshttp.BuildableClient {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.Proxy = nil
		t.TLSClientConfig.RootCAs = x509.NewCertPool()
		t.TLSClientConfig.RootCAs.AddCert(s.ca)
		t.DialContext = s.DialContext
	})
	if s.memory != nil {
		return client
	}
	return client.WithDialerOptions(func(d *net.Dialer) { d.Resolver = s.Resolver() })
}

// Config returns an SDK config for this server, with a new HTTPClient. S3
// clients must set UsePathStyle.
func (s *Server) Config() aws.Config { return newConfig(s.URL, s.HTTPClient()) }

// Lookups returns the time of each A query for Host.
func (s *Server) Lookups() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.lookups)
}

// ForgetLookups empties the list of look-ups, which otherwise only grows.
func (s *Server) ForgetLookups() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookups = nil
}

// Dials counts the connections accepted so far.
func (s *Server) Dials() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dials
}

// OpenConns counts the connections that the server has not yet closed.
func (s *Server) OpenConns() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// Close cancels every request's context, closes every connection and waits for
// the handlers to return. It may be called more than once.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	open := s.conns
	s.conns = nil
	s.mu.Unlock()
	// Close below TLS, whose goodbye can block on a client that is not reading.
	for conn := range open {
		_ = conn.Close()
	}
	_ = s.http.Close()
	if s.stopDNS != nil {
		s.stopDNS()
	}
	s.running.Wait()
}
