package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"
)

// request takes "METHOD,URL" and then, to dial another address than the URL's, ",ADDRESS".
func request(argument string) (*http.Response, error) {
	method, rest, _ := strings.Cut(argument, ",")
	target, address, _ := strings.Cut(rest, ",")
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, named string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(named)
		return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, net.JoinHostPort(cmp.Or(address, host), port))
	}}
	return transport.RoundTrip(&http.Request{Method: method, URL: must(url.Parse(target)), Header: http.Header{}})
}

func fetch(argument string) any {
	resp, err := request(argument)
	if err != nil {
		return fmt.Sprint("failed: ", err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

// downloads has how each has ended, by its request.
var downloads sync.Map

// download reads a body in the background.
func download(argument string) any {
	resp, err := request(argument) //nolint:bodyclose // Below.
	if err != nil {
		return err
	}
	downloads.Store(argument, "running")
	go func() {
		defer resp.Body.Close()
		_, err := io.Copy(io.Discard, resp.Body)
		downloads.Store(argument, map[bool]string{true: "done", false: "cut"}[err == nil])
	}()
	return resp.StatusCode
}

func downloaded(argument string) any {
	state, _ := downloads.Load(argument)
	return state
}

// drain returns the bytes that it has read in two seconds.
func drain(address string) any {
	conn := must(new(net.Dialer).DialContext(context.Background(), "tcp", address))
	defer conn.Close()
	must(0, conn.SetReadDeadline(time.Now().Add(2*time.Second)))
	for total, buf := 0, make([]byte, mib); ; {
		n, err := conn.Read(buf)
		if total += n; err != nil {
			return total
		}
	}
}

// lookup takes a name and then, to ask another server than the pod's, ",ADDRESS".
func lookup(argument string) any {
	name, server, _ := strings.Cut(argument, ",")
	resolver := net.Resolver{PreferGo: true}
	if server != "" {
		resolver.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(server, "53"))
		}
	}
	addresses, err := resolver.LookupNetIP(context.Background(), "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		return failure.Err
	}
	return len(addresses)
}

// smuggle takes "TEXT,ADDRESS", and sends the text there in packets of its own making.
func smuggle(argument string) any {
	text, address, _ := strings.Cut(argument, ",")
	to := netip.MustParseAddr(address)
	family, echo, icmp := "ip6:", []byte{128, 129}, syscall.IPPROTO_ICMPV6
	if to.Is4() {
		family, echo, icmp = "ip4:", []byte{8, 0}, syscall.IPPROTO_ICMP
	}
	send := func(protocol int, header ...byte) {
		conn := must(net.DialIP(fmt.Sprint(family, protocol), nil, &net.IPAddr{IP: to.AsSlice()}))
		defer conn.Close()
		packet := append(header, text...)
		pseudo := append(must(netip.ParseAddr(conn.LocalAddr().String())).AsSlice(), to.AsSlice()...)
		pseudo = append(pseudo, 0, byte(protocol), 0, byte(len(packet)))
		switch protocol {
		case syscall.IPPROTO_TCP:
			binary.BigEndian.PutUint16(packet[16:], checksum(append(pseudo, packet...)))
		case syscall.IPPROTO_UDP:
			binary.BigEndian.PutUint16(packet[6:], checksum(append(pseudo, packet...)))
		case syscall.IPPROTO_ICMP:
			binary.BigEndian.PutUint16(packet[2:], checksum(packet))
		}
		must(conn.Write(packet))
	}
	const syn, rst, ack, gre = 2, 4, 16, 47
	for _, port := range []byte{22, 53, 80} {
		for _, flags := range []byte{syn, syn | ack, ack, rst} {
			send(syscall.IPPROTO_TCP, 0x80, flags, 0, port, 0, 0, 0, 1, 0, 0, 0, 1, 5<<4, flags, 1, 0, 0, 0, 0, 0)
		}
		send(syscall.IPPROTO_UDP, 0x80, 0, 0, port, 0, byte(8+len(text)), 0, 0)
	}
	for _, kind := range echo {
		send(icmp, kind, 0, 0, 0, 0, 1, 0, 1)
	}
	send(gre, 0, 0, 8, 0)
	return "sent"
}

func checksum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	sum = sum&0xffff + sum>>16
	return ^uint16(sum + sum>>16)
}

// chatter sends datagrams to an address for as long as the zone runs.
func chatter(address string) any {
	to, conn := must(net.ResolveUDPAddr("udp", address)), must(net.ListenUDP("udp", nil))
	go func() {
		for range time.Tick(50 * time.Millisecond) {
			_, _ = conn.WriteTo([]byte("chatter"), to)
		}
	}()
	return "started"
}
