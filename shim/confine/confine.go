// Package confine runs the code that parses a zone's bytes in processes that have no authority over
// the node. A shim has Xen's devices open, so no filter on its own system calls could protect the node.
//
// Such a helper is the shim's own program in another Role. It gets a user of its own, namespaces of its
// own, and a root directory with nothing but dom0's libraries. All that it can use beyond that are
// the descriptors that it is handed. It starts when the zone first sends it something.
package confine

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
)

// A Role is one kind of helper.
type Role struct {
	// Name is the name of its process.
	Name string
	// Number sets its user apart from those of the pod's other helpers. It is below maxRoles.
	Number uint32
	// Capabilities are the ones that it keeps.
	Capabilities []uintptr
	// Paths are the files and directories of dom0 that it may read, if they exist.
	Paths []string
	// Variables are those of the shim's environment that it gets. They hold further such paths.
	Variables []string
	// Blocking is set if it uses package blocking.
	Blocking bool
	// Run is the helper's work. It returns when control, which leads to the shim, is closed.
	Run func(ctx context.Context, control *net.UnixConn, sockets []*os.File) error
}

// A Socket is one on which a zone reaches a helper.
type Socket interface {
	syscall.Conn
	io.Closer
}

// The descriptors that a helper starts with, after the standard three.
const (
	programFD = 3 + iota
	controlFD
	firstSocketFD
)

// Main runs the role that this process was started for, and exits. It returns if the process is no helper.
func Main(roles ...Role) {
	for _, role := range roles {
		if len(os.Args) != 2 || os.Args[0] != role.Name {
			continue
		}
		if err := role.run(os.Args[1]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func (r Role) run(socketCount string) error {
	count, err := strconv.Atoi(socketCount)
	if err != nil {
		return err
	}
	// Linux has named the process after the descriptor of its program. The name is only for ps.
	_ = os.WriteFile("/proc/self/comm", []byte(r.Name), 0)
	control, err := unixConn(os.NewFile(controlFD, "control"))
	if err != nil {
		return err
	}
	sockets := make([]*os.File, count)
	for i := range sockets {
		sockets[i] = os.NewFile(uintptr(firstSocketFD+i), "socket")
	}
	return r.Run(context.Background(), control, sockets)
}

// unixConn turns a file into a connection, and closes the file.
func unixConn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
