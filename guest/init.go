// Package guest is edera-init: PID 1 of a zone, and the agent that its shim
// talks to. Nothing below this directory imports the host's code.
package guest

import (
	"context"
	"errors"
	"log"
	"os"

	ttrpclog "github.com/containerd/log"
	"github.com/containerd/ttrpc"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/container"
	"github.com/edera-shim/edera/guest/memory"
	"github.com/edera-shim/edera/guest/pod"
	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/guest/session"
	"github.com/edera-shim/edera/guest/volume"
	"github.com/edera-shim/edera/guest/workspace"
	"github.com/edera-shim/edera/internal/version"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	workspaceapi "github.com/edera-shim/edera/proto/workspace/v1"
)

// Init boots the zone and serves its shim. It returns only when that fails.
func Init(ctx context.Context) error {
	if len(os.Args) == 2 && os.Args[1] == pod.PauseName {
		pod.Pause()
	}
	if len(os.Args) == 2 && os.Args[1] == volume.ShareName {
		return volume.ServeShares()
	}
	if os.Args[0] == workspaceapi.Path {
		return workspace.Main(ctx)
	}
	if os.Getpid() != 1 {
		return errors.New("this program runs only as PID 1 of a zone")
	}
	for _, step := range []func() error{leaveRootfs, mountSystem, loadModules, liftLimits, memory.Prepare, pod.Prepare} {
		if err := step(); err != nil {
			return err
		}
	}
	events, err := cgroup.Watch(pod.Cgroup)
	if err != nil {
		return err
	}
	listener, err := pod.ListenForHost(ctx)
	if err != nil {
		return err
	}
	forwarder, err := pod.Forward(ctx)
	if err != nil {
		return err
	}
	children, frames := reaper.New(), &memory.FrameSharing{}
	containers, err := container.NewManager(children, events)
	if err != nil {
		return err
	}
	balloon := memory.NewBalloon(ctx, pod.Cgroup, frames, events)
	s := &service{
		Manager: containers, Volumes: volume.New(children), forwarder: forwarder,
		balloon: balloon, layer: memory.Layer{Group: pod.Cgroup, Frames: frames, Balloon: balloon},
	}
	// ttrpc would report each connection that a restore has broken, and the console is slow.
	ttrpclog.L.Logger.SetLevel(ttrpclog.FatalLevel)
	server, err := ttrpc.NewServer(ttrpc.WithUnaryServerInterceptor(s.session.Intercept))
	if err != nil {
		return err
	}
	agent.RegisterAgentService(server, s)
	log.Printf("%s is ready, with protocol version %d", version.Version, agent.Version)
	return server.Serve(ctx, session.Newest(listener))
}
