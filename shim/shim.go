// Package shim is containerd-shim-edera-v2: containerd's Sandbox and Task APIs,
// for one pod in one zone.
package shim

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/containerd/v2/plugins"
	containerdversion "github.com/containerd/containerd/v2/version"
	"github.com/containerd/log"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"golang.org/x/time/rate"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/internal/timerslack"
	"github.com/edera-shim/edera/internal/version"
	"github.com/edera-shim/edera/shim/confine"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/share"
	"github.com/edera-shim/edera/shim/zone"
)

// Runtime is the name by which containerd finds the shim.
const Runtime = "io.containerd.edera.v2"

// Run runs the shim's program. It exits the process after a failure.
func Run(ctx context.Context, machine host.Machine) {
	confine.Main(egress.Role, share.Role, identity.Role)
	containerdversion.Version = version.Version // For --version.
	registry.Register(&plugin.Registration{
		Type:     plugins.TTRPCPlugin,
		ID:       "edera",
		Requires: []plugin.Type{plugins.EventPlugin, plugins.InternalPlugin},
		InitFn: func(ic *plugin.InitContext) (any, error) {
			publisher, err := ic.GetByID(plugins.EventPlugin, "publisher")
			if err != nil {
				return nil, err
			}
			exit, err := ic.GetByID(plugins.InternalPlugin, "shutdown")
			if err != nil {
				return nil, err
			}
			timerslack.Widen()
			// ttrpc logs each stray message, and a zone can send any number.
			log.L.Logger.SetOutput(throttled{log.L.Logger.Out, rate.NewLimiter(20, 200)})
			service := NewService(ic.Context, Options{
				Machine:   machine,
				Links:     zone.NativeLinks{},
				Socket:    ownSocket,
				Publisher: publisher.(shim.Publisher),
				Shutdown:  exit.(shutdown.Service).Shutdown,
			})
			time.AfterFunc(startPatience, service.exitIfAbandoned)
			return service, nil
		},
	})
	// libxl waits for its own children, and dies if one is taken from it.
	shim.RunShim(ctx, manager{machine}, func(c *shim.Config) {
		c.NoReaper = true
		c.NoSubreaper = true
	})
}

// ownSocket returns the path that manager.Start has left in the bundle.
func ownSocket() (string, error) {
	address, err := shim.ReadAddress(addressFile)
	return strings.TrimPrefix(address, "unix://"), err
}

// throttled drops the lines that exceed a rate.
type throttled struct {
	io.Writer
	limiter *rate.Limiter
}

func (t throttled) Write(line []byte) (int, error) {
	if !t.limiter.Allow() {
		return len(line), nil
	}
	return t.Writer.Write(line)
}
