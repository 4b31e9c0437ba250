package nodeapi

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/edera-shim/edera/internal/problem"
)

// nameFile lies beside a node's credentials, and has the name of its Node object.
const nameFile = "node-name"

// checkAddressee refuses a call that is meant for another node. A kubelet chooses the address in
// its Node object, so it could otherwise have the calls for its node carried out on this one.
// Nothing is refused if the node does not know its name, or the caller has given none.
func (c Credentials) checkAddressee(ctx context.Context) error {
	text, err := os.ReadFile(filepath.Join(string(c), nameFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return problem.Unavailable.Errorf("%w", err)
	}
	own := strings.TrimSpace(string(text))
	meant := strings.Join(metadata.ValueFromIncomingContext(ctx, ":authority"), "")
	if own == "" || meant == own || meant == ServerName {
		return nil
	}
	return problem.Unavailable.Errorf("the address of the node %.253q leads to the node %q", meant, own)
}
