package e2e

import (
	"net"
	"testing"

	"github.com/edera-shim/edera/internal/relay"
)

// shim/egress tests the limits, and each way in which a connection can end.
func TestKeptConnectingToAHostThatNeverCloses(t *testing.T) {
	long(t)
	leavesNothing(t)
	o := newOutside(t)
	o.define(t, "database", "egress: [{hosts: [a.test], ports: [5432], opaque: true}, {hosts: [b.test]}]")
	go relay.Serve(t.Context(), o.listen(t, ":5432"), 1000, func(conn net.Conn) {
		_, _ = conn.Write([]byte("+")) // The client reports a failure.
		<-t.Context().Done()
	})
	p, _ := runWorkload(t, restricted("database"))
	equal(t, "the result", p.ask(t, "hangup", siteA, ":5432"), "all have connected")
	p.gets(t, "http://b.test", "200")
	equal(t, "the number of denials", len(must(p.shim(t).Denials(ctx))(t).GetDenials()), 0)

	contains(t, "the result of leaving them open", p.ask(t, "hoard", siteA, ":5432"), "connection 256: ", "reset")
	p.wasDenied(t, "tcp "+siteA+":5432")
	p.gets(t, "http://b.test", "200")
}
