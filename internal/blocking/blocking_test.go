package blocking

import (
	"io"
	"net"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

func TestCloseEndsAReadThatWaits(t *testing.T) {
	listener := Listener{assert.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)}
	defer listener.Close()
	peer := assert.Must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()))(t)
	defer peer.Close()
	conn := assert.Must(listener.Accept())(t)

	echoed := make(chan struct{})
	go func() {
		defer close(echoed)
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) // It ends with the close.
	}()
	assert.Must(peer.Write([]byte("text")))(t)
	echo := make([]byte, 4)
	assert.Must(io.ReadFull(peer, echo))(t)
	assert.Equal(t, "the echo", string(echo), "text")

	assert.Check(t, conn.Close())
	<-echoed
	assert.Equal(t, "what follows it", len(assert.Must(io.ReadAll(peer))(t)), 0)
}
