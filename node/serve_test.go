package node

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/assert"
)

func TestAFailingPartIsRetriedAndReported(t *testing.T) {
	var logged strings.Builder
	defer log.L.Logger.SetOutput(log.L.Logger.Out)
	log.L.Logger.SetOutput(&logged)
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		persist(t.Context(), "serve node_api.listen", func() error {
			if time.Since(start) < 12*time.Minute {
				return errors.New("address already in use")
			}
			return nil
		})
		assert.Equal(t, "when it has succeeded", time.Since(start), 12*time.Minute)
		assert.Contains(t, "the log", logged.String(), "cannot serve node_api.listen", "address already in use")
		assert.Equal(t, "the number of its lines", strings.Count(logged.String(), "\n"), 3)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		persist(ctx, "fail", func() error { return errors.ErrUnsupported })
		assert.Equal(t, "when it has given up", time.Since(start), 13*time.Minute)
	})
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "s")
	first := assert.Must(listenUnix(t.Context(), path))(t)
	_, err := listenUnix(t.Context(), path)
	assert.Fails(t, err, "another program serves")

	first.(*net.UnixListener).SetUnlinkOnClose(false)
	assert.Check(t, first.Close())
	assert.Check(t, assert.Must(listenUnix(t.Context(), path))(t).Close())

	assert.Check(t, os.WriteFile(path, []byte("precious"), 0o600))
	_, err = listenUnix(t.Context(), path)
	assert.Fails(t, err, "not a socket")
	assert.Equal(t, "the file", string(assert.Must(os.ReadFile(path))(t)), "precious")
}
