package nodeapi

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/edera-shim/edera/internal/durable"
)

// KeepCopy keeps a directory equal to the credentials until ctx ends. It is how
// a Secret reaches edera-node, which is no pod.
func (c Credentials) KeepCopy(ctx context.Context, dir string) error {
	if err := c.Check(); err != nil {
		return err
	}
	for tick := time.Tick(30 * time.Second); ; {
		for _, name := range []string{"ca.crt", "tls.key", "tls.crt"} {
			want, err := os.ReadFile(filepath.Join(string(c), name))
			if have, _ := os.ReadFile(filepath.Join(dir, name)); err == nil && !bytes.Equal(have, want) {
				err = durable.WriteFile(filepath.Join(dir, name), want)
			}
			if err != nil {
				return err
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}
