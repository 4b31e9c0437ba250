package shim

import (
	"context"
	"fmt"
	"path"
	"sync/atomic"
	"time"

	sandboxapi "github.com/containerd/containerd/api/runtime/sandbox/v1"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"
	"github.com/containerd/ttrpc"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/telemetry"
	capabilityapi "github.com/edera-shim/edera/proto/capability/v1"
	snapshotapi "github.com/edera-shim/edera/proto/snapshot/v1"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/shim/zone"
)

// Options holds what a Service needs from the process that runs it.
type Options struct {
	Machine host.Machine
	Links   zone.Links
	// Socket returns the path at which the Service is served.
	Socket func() (string, error)
	// Publisher sends events to containerd.
	Publisher events.Publisher
	// Shutdown ends the process.
	Shutdown func()
}

// Service is the state that the APIs of one shim have in common.
type Service struct {
	// ctx has containerd's namespace and the logger.
	ctx     context.Context
	options Options

	// lifecycle is held while the zone is planned, booted or removed.
	lifecycle broadcast.LongMutex
	// criPod is set by CreateSandbox. It stays nil if the zone runs a single
	// container outside CRI.
	criPod atomic.Pointer[criPod]
	// pod is set once the zone has booted, and stays set after the zone has ended.
	pod atomic.Pointer[pod.Pod]
	// config is what the pod has started with, so that no later mistake in the file affects
	// the pod. It is set before pod.
	config config.Config
}

// NewService returns a shim that has no pod yet. ctx has containerd's namespace
// and the logger. Serve it with RegisterTTRPC and UnaryServerInterceptor.
func NewService(ctx context.Context, options Options) *Service {
	return &Service{ctx: ctx, options: options}
}

// RegisterTTRPC implements shim.TTRPCService.
func (s *Service) RegisterTTRPC(server *ttrpc.Server) error {
	taskapi.RegisterTTRPCTaskService(server, taskService{s})
	sandboxapi.RegisterTTRPCSandboxService(server, podService{s})
	snapshotapi.RegisterSnapshotsService(server, snapshotService{s})
	capabilityapi.RegisterCapabilitiesService(server, capabilityService{s})
	return nil
}

// changesContainer holds the methods of the Task API that change a container. It lacks
// Kill, which decides for itself whether to wait for a snapshot.
var changesContainer = map[string]bool{
	"Create": true, "Start": true, "Exec": true, "Delete": true, "Pause": true, "Resume": true, "Update": true,
}

// UnaryServerInterceptor holds changes back while a snapshot or a load has the pod
// frozen, and gives every error its gRPC code.
func (s *Service) UnaryServerInterceptor() ttrpc.UnaryServerInterceptor {
	return func(
		ctx context.Context, decode ttrpc.Unmarshaler, info *ttrpc.UnaryServerInfo, method ttrpc.Method,
	) (any, error) {
		if p := s.pod.Load(); p != nil && changesContainer[path.Base(info.FullMethod)] {
			release := p.Admit()
			defer release()
		}
		resp, err := method(ctx, decode)
		return resp, errgrpc.ToGRPC(err)
	}
}

// podRef returns containerd's namespace and id for a pod.
func (s *Service) podRef(id string) record.PodRef {
	namespace, _ := namespaces.Namespace(s.ctx)
	return record.PodRef{ContainerdNamespace: namespace, ID: id}
}

// boot boots the pod's zone. The caller holds lifecycle.
func (s *Service) boot(ctx context.Context, c config.Config, p plan.Plan) error {
	if s.pod.Load() != nil {
		return fmt.Errorf("the zone of this shim: %w", errdefs.ErrAlreadyExists)
	}
	socket, err := s.options.Socket()
	if err != nil {
		return err
	}
	h, err := s.options.Machine.OpenHypervisor()
	if err != nil {
		return err
	}
	logger := log.G(s.ctx).WithField("pod", p.Pod.ID).WithField("domain", p.Domain)
	start := time.Now()
	machine := s.options.Machine
	node := zone.Node{Config: c, Hypervisor: h, Disks: machine.Disks, Sockets: machine.Sockets, Links: s.options.Links}
	z, err := zone.Boot(log.WithLogger(ctx, logger), node, p, socket)
	if err != nil {
		h.Close()
		c.Telemetry().Send(telemetry.StartFailure, p.Origin(), 1)
		return err
	}
	origin := p.Origin()
	if z.Adopted && !p.Standby {
		origin = "pool"
	}
	c.Telemetry().Send(telemetry.Start, origin, time.Since(start).Seconds())
	logger.Infof("started a %s zone in %v: %v", z.Plan().Mode, time.Since(start).Round(time.Millisecond), z.Phases)
	s.config = c
	s.pod.Store(pod.New(log.WithLogger(s.ctx, logger), z, pod.Options{
		Publisher: s.options.Publisher,
		Suspend:   s.suspend,
		NoteEnding: func(ending record.Ending) {
			if err := record.NoteEnding(c, s.pod.Load().Zone().Plan().Pod, ending); err != nil {
				logger.WithError(err).Warn("note how the pod has ended")
			}
		},
	}))
	return nil
}

// livePod returns the pod once its zone has booted, even if that zone has ended since.
func (s *Service) livePod() (*pod.Pod, error) {
	if p := s.pod.Load(); p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("the zone has not been started: %w", errdefs.ErrNotFound)
}

// remove removes the zone, if there is one.
func (s *Service) remove() error {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if p := s.pod.Load(); p != nil {
		return p.Zone().Remove()
	}
	return nil
}

// exit ends the process after a delay, so that the current call can still be answered.
func (s *Service) exit() { time.AfterFunc(2*time.Second, s.options.Shutdown) }
