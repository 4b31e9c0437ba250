package gateway

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// maxSocketTable bounds what is read of a table of sockets. Linux lists the listening ones first.
const maxSocketTable = 256 << 10

var errEnough = problem.Exhausted.Errorf("the table of sockets is too long")

type portView struct {
	Port   uint16 `json:"port"`
	Public bool   `json:"public"`
}

// listPorts answers with the TCP ports on which something listens. It does not resume the sandbox or renew its timeout.
func listPorts(c call) (any, error) {
	views := []portView{}
	s, err := c.get(c.Context(), c.id())
	if err != nil || !running(s) {
		return views, err
	}
	template, err := engine.TemplateOf(c.Context(), c.backend, c.namespace, s.Status.Origin)
	if err != nil {
		return nil, err
	}
	ports, err := c.listening(c.Context(), s)
	for _, port := range ports {
		views = append(views, portView{port, s.Spec.Public && slices.Contains(template.Spec.PublicPorts, int32(port))})
	}
	return views, err
}

func (t *tenant) listening(ctx context.Context, s *api.Sandbox) (ports []uint16, _ error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		var table bytes.Buffer
		read := func(chunk *wire.Chunk) error {
			if table.Write(chunk.GetData()); table.Len() > maxSocketTable {
				return errEnough
			}
			return nil
		}
		err := workspace.Stream(ctx, engine.Workspace(t.backend.Node, s), wire.Download, &wire.PathRequest{Path: path}, read)
		if problem.NotFound.Ignore(problem.Exhausted.Ignore(err)) != nil {
			return nil, err
		}
		ports = append(ports, parseListening(table.String())...)
	}
	slices.Sort(ports)
	return slices.Compact(ports), nil
}

// parseListening finds the ports that a preview may have in a table such as /proc/net/tcp.
func parseListening(table string) (ports []uint16) {
	const local, state, listens = 1, 3, "0A"
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) <= state || fields[state] != listens {
			continue
		}
		_, digits, _ := strings.Cut(fields[local], ":")
		if port, err := strconv.ParseUint(digits, 16, 16); err == nil && api.MayShow(int32(port)) {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}
