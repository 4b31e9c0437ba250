package nodeapi

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/edera-shim/edera/internal/durable"
)

// KeepCopy copies the credentials into dir, and again whenever they change, until
// ctx ends. This is how a Secret reaches edera-node, which does not run in a pod.
// It first tells edera-node the name of its Node object.
func (c Credentials) KeepCopy(ctx context.Context, dir, node string) error {
	if err := c.Check(); err != nil {
		return err
	}
	if err := durable.WriteFile(filepath.Join(dir, nameFile), []byte(node)); err != nil {
		return err
	}
	tick := time.Tick(30 * time.Second)
	for {
		for _, name := range []string{"ca.crt", "tls.key", "tls.crt"} {
			if err := copyIfChanged(filepath.Join(string(c), name), filepath.Join(dir, name)); err != nil {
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

func copyIfChanged(from, to string) error {
	want, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	have, _ := os.ReadFile(to) // A copy that cannot be read is written again.
	if bytes.Equal(have, want) {
		return nil
	}
	return durable.WriteFile(to, want)
}
