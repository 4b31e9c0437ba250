package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/edera-shim/edera/capability/policy"
)

// The names of the protocols in a TLS handshake.
const http1, http2 = "http/1.1", "h2"

// read serves a connection whose requests are checked, until it ends. It terminates TLS if the target has it.
func (p *proxy) read(
	ctx context.Context, conn net.Conn, dialled netip.AddrPort, g greeting, target policy.Target,
) error {
	zone := newLeg(conn, io.MultiReader(bytes.NewReader(g.read), conn))
	if !target.TLS {
		p.converse(ctx, zone, dialled, target)
		return nil
	}
	leaf, err := p.leaves.get(target.Name)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	beneath := &zoneConn{socket: zone.socket, dialled: dialled, target: target, end: end}
	secure := tls.Server(beneath, &tls.Config{
		Certificates:           []tls.Certificate{leaf},
		NextProtos:             []string{http2, http1},
		SessionTicketsDisabled: true,
	})
	zone.stream = secure
	if err := conn.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return err
	}
	err = secure.HandshakeContext(ctx)
	_ = conn.SetDeadline(time.Time{}) // If the connection is closed, its next use fails too.
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return p.denials.add(ctx, "tls", describe(target.Name, dialled), tooSlow)
	case err != nil:
		// The zone has ended the handshake, or has been sent an alert that a reset could overtake.
	case secure.ConnectionState().NegotiatedProtocol == http2:
		p.streams.serve(ctx, secure)
	default:
		p.converse(ctx, zone, dialled, target)
	}
	return nil
}
