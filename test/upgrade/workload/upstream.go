package main

import (
	"fmt"
	"net"
	"net/http"

	"github.com/miekg/dns"
)

// upstreamAddress is the one that testdata/upstream.sh gives to the servers.
var upstreamAddress = net.IPv4(192, 168, 77, 2)

// serveUpstream resolves every name to its own address, and answers every request
// with the credential that came with it. So only the runtime can refuse a pod.
func serveUpstream() error {
	web := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "credential %q", r.Header.Get("Authorization"))
	})
	failed := make(chan error)
	go func() { failed <- dns.ListenAndServe(upstreamAddress.String()+":53", "udp", dns.HandlerFunc(resolve)) }()
	for _, port := range []string{":80", ":81"} {
		go func() { failed <- http.ListenAndServe(upstreamAddress.String()+port, web) }()
	}
	return <-failed
}

func resolve(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	if question := query.Question[0]; question.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: upstreamAddress}}
	}
	_ = w.WriteMsg(reply) // The client asks again.
}
