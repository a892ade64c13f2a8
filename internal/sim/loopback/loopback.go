// Package loopback puts the simulator on real sockets, behind a DNS server. It is
// apart from package sim so that users of evenkeeltest link no DNS library.
package loopback

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

const ttl = 5 // seconds, as seen from S3

// Serve is [sim.ServeOnSockets] with a DNS server.
func Serve(h http.Handler, options sim.ServerOptions) (*sim.Server, error) {
	return sim.ServeOnSockets(h, options, startDNS)
}

func startDNS(socket net.PacketConn, host string, lookup func() []netip.Addr) (stop func(), err error) {
	started, ended := make(chan error, 2), make(chan struct{})
	server := &dns.Server{
		PacketConn:        socket,
		Handler:           zone{host, lookup},
		NotifyStartedFunc: func() { started <- nil },
	}
	go func() {
		defer close(ended)
		started <- server.ActivateAndServe()
	}()
	return func() {
		_ = server.Shutdown()
		<-ended
	}, <-started
}

// zone knows one host name.
type zone struct {
	host   string
	lookup func() []netip.Addr
}

func (z zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative, reply.RecursionAvailable, reply.Compress = true, true, true
	for _, question := range query.Question {
		if !strings.EqualFold(question.Name, dns.Fqdn(z.host)) {
			reply.Rcode = dns.RcodeNameError
		} else if question.Qtype == dns.TypeA {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
			for _, address := range z.lookup() {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
			}
		}
	}
	_ = w.WriteMsg(reply)
}
