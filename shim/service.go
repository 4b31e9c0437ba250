package shim

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	sandboxapi "github.com/containerd/containerd/api/runtime/sandbox/v1"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"
	"github.com/containerd/ttrpc"
	"golang.org/x/time/rate"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor/native"
	"github.com/edera-shim/edera/internal/telemetry"
	capabilityapi "github.com/edera-shim/edera/proto/capability/v1"
	snapshotapi "github.com/edera-shim/edera/proto/snapshot/v1"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/shim/zone"
)

// service is the state that the APIs of a shim have in common.
type service struct {
	// ctx has containerd's namespace and the logger.
	ctx       context.Context
	publisher events.Publisher
	shutdown  shutdown.Service

	// lifecycle is held while the zone is planned, booted or removed.
	lifecycle sync.Mutex
	// criPod is set by CreateSandbox. Without one, the zone is that of the
	// only container.
	criPod atomic.Pointer[criPod]
	pod    atomic.Pointer[pod.Pod]
}

func newService(ctx context.Context, publisher events.Publisher, exit shutdown.Service) *service {
	// ttrpc logs each stray message, and a zone can send any number.
	log.L.Logger.SetOutput(throttled{log.L.Logger.Out, rate.NewLimiter(20, 200)})
	return &service{ctx: ctx, publisher: publisher, shutdown: exit}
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

// RegisterTTRPC implements shim.TTRPCService.
func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	taskapi.RegisterTTRPCTaskService(server, taskService{s})
	sandboxapi.RegisterTTRPCSandboxService(server, sandboxService{s})
	snapshotapi.RegisterSnapshotsService(server, snapshotService{s})
	capabilityapi.RegisterCapabilitiesService(server, capabilityService{s})
	return nil
}

// changing has the calls of the Task API that change a container.
var changing = map[string]bool{
	"Create": true, "Start": true, "Exec": true, "Kill": true, "Delete": true, "Pause": true, "Resume": true, "Update": true,
}

// UnaryServerInterceptor holds changes back while a snapshot has the pod
// frozen, and gives every error its gRPC code.
func (s *service) UnaryServerInterceptor() ttrpc.UnaryServerInterceptor {
	return func(ctx context.Context, decode ttrpc.Unmarshaler, info *ttrpc.UnaryServerInfo, method ttrpc.Method) (any, error) {
		if p := s.pod.Load(); p != nil && changing[path.Base(info.FullMethod)] {
			defer p.Admit()()
		}
		resp, err := method(ctx, decode)
		return resp, errgrpc.ToGRPC(err)
	}
}

// name returns containerd's names for a pod.
func (s *service) name(id string) record.PodRef {
	namespace, _ := namespaces.Namespace(s.ctx)
	return record.PodRef{ContainerdNamespace: namespace, ID: id}
}

// boot boots the pod's zone. The caller holds lifecycle.
func (s *service) boot(ctx context.Context, c config.Config, p plan.Plan) error {
	if s.pod.Load() != nil {
		return fmt.Errorf("the zone of this shim: %w", errdefs.ErrAlreadyExists)
	}
	address, err := shim.ReadAddress(addressFile)
	if err != nil {
		return err
	}
	h, err := native.Open()
	if err != nil {
		return err
	}
	logger := log.G(s.ctx).WithField("pod", p.Pod.ID).WithField("domain", p.Domain)
	start := time.Now()
	z, err := zone.Boot(log.WithLogger(ctx, logger), h, c, p, strings.TrimPrefix(address, "unix://"))
	if err != nil {
		h.Close()
		c.Telemetry().Send(telemetry.StartFailure, p.Origin(), 1)
		return err
	}
	origin := p.Origin()
	if z.Adopted {
		origin = "pool"
	}
	c.Telemetry().Send(telemetry.Start, origin, time.Since(start).Seconds())
	logger.Infof("started a %s zone in %v: %v", z.Plan.Mode, time.Since(start).Round(time.Millisecond), z.Phases)
	s.pod.Store(pod.New(log.WithLogger(s.ctx, logger), z, s.publisher))
	return nil
}

func (s *service) livePod() (*pod.Pod, error) {
	if p := s.pod.Load(); p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("the zone has not been started: %w", errdefs.ErrNotFound)
}

// remove removes the zone, if there is one.
func (s *service) remove() error {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if p := s.pod.Load(); p != nil {
		return p.Zone.Remove()
	}
	return nil
}

// exit ends the process, leaving time for the answer to the present call.
func (s *service) exit() { time.AfterFunc(2*time.Second, s.shutdown.Shutdown) }
