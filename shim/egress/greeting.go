package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/edera-shim/edera/capability"
)

const (
	// greetingTimeout bounds the wait for a handshake, or for the head of a request.
	greetingTimeout = 30 * time.Second
	maxGreeting     = 32 << 10
	tlsHandshake    = 0x16
)

// A greeting is the start of a connection: a TLS ClientHello, the head of an HTTP request, or other bytes.
type greeting struct {
	// kind is tls or http, or tcp for anything else.
	kind string
	// name is empty if the client has given no host name.
	name string
	// read has all bytes that were read from the connection.
	read []byte
	// err is set if a read from the connection has failed.
	err error
}

// readGreeting leaves the parsing to the standard library, and sends nothing.
func readGreeting(r io.Reader) greeting {
	var read bytes.Buffer
	source := &tee{from: r, to: &read}
	input := bufio.NewReader(io.LimitReader(source, maxGreeting))
	g := greeting{kind: "tcp"}
	switch first, _ := input.Peek(1); {
	case len(first) == 0:
	case first[0] == tlsHandshake:
		config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			g.kind, g.name = "tls", hostName(hello.ServerName)
			return nil, io.EOF
		}}
		_ = tls.Server(mute{input: input}, config).HandshakeContext(context.Background())
	case 'A' <= first[0] && first[0] <= 'Z':
		if request, err := http.ReadRequest(input); err == nil {
			g.kind, g.name = "http", hostOf(request)
		}
	}
	g.read = read.Bytes()
	g.err = source.err
	return g
}

func hostName(text string) string {
	if name, ok := capability.HostName(text); ok {
		return name
	}
	return ""
}

func hostOf(r *http.Request) string { return hostName((&url.URL{Host: r.Host}).Hostname()) }

// mute is a connection that cannot write, which is enough to parse a ClientHello.
type mute struct {
	net.Conn
	input io.Reader
}

func (m mute) Read(p []byte) (int, error) { return m.input.Read(p) }
func (mute) Write([]byte) (int, error)    { return 0, errors.ErrUnsupported }
