package checkup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/ociarchive"
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/doctor"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	// Namespace holds the pods, snapshots and capabilities of a run. Each run empties it.
	Namespace = "edera-selftest"
	// podLabel marks the pods, because CRI cannot list those of a namespace.
	podLabel = "dev.edera/selftest"

	imageName = "edera.invalid/selftest:latest"
	// layerFile has busybox. The package installs it.
	layerFile = "/usr/lib/edera/selftest.tar"
)

// The names of the run's snapshots.
const (
	forkSnapshot    = "fork"
	suspendSnapshot = "suspend"
)

// A run has what the steps share.
type run struct {
	machine    host.Machine
	config     config.Config
	hypervisor hypervisor.Hypervisor
	host       hypervisor.Host
	cri        *criclient.Client
	resources  undo.Stack

	// timed is set by a step that reports the time of only a part of itself.
	timed time.Duration
	// parent and child are the ids of the pods, and digest that of the parent's state.
	parent, child, digest string
}

func newRun(m host.Machine, c config.Config) (_ *run, err error) {
	r := &run{machine: m, config: c}
	defer r.resources.RunIf(&err)
	if doctor.Running("kubelet") {
		return nil, fmt.Errorf("a kubelet runs on this node, and would remove the test's pods: "+
			"stop it for the test, which leaves its own pods running: %w", errdefs.ErrFailedPrecondition)
	}
	if r.hypervisor, err = m.OpenHypervisor(); err != nil {
		return nil, err
	}
	r.resources.Push(r.hypervisor.Close)
	if r.host, err = r.hypervisor.Host(); err != nil {
		return nil, err
	}
	dir := filepath.Join(c.StateDir, "selftest")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Try(dir)
	if errors.Is(err, flock.ErrHeld) {
		return nil, fmt.Errorf("another selftest is running: %w", errdefs.ErrFailedPrecondition)
	}
	if err != nil {
		return nil, err
	}
	r.resources.Push(lock.Close)
	if r.cri, err = criclient.Connect(m, c.ContainerdAddress); err != nil {
		return nil, err
	}
	r.resources.Push(r.cri.Close)
	return r, nil
}

func (r *run) close() {
	_ = r.resources.Run() // They are connections and a lock, which hold no data.
}

func (r *run) snapshots() (snapshot.Catalog, error) {
	return ledger.Space{Config: r.config, Disks: r.machine.Disks}.Catalog()
}

func (r *run) capabilities() capability.Catalog {
	return capability.Catalog{Dir: r.config.CapabilityDir()}
}

// prepare removes what a run that was killed has left, and imports the image.
func (r *run) prepare(ctx context.Context) (string, error) {
	if _, err := r.cleanUp(ctx); err != nil {
		return "", err
	}
	layer, err := os.ReadFile(layerFile)
	if err != nil {
		return "", err
	}
	image := ociarchive.Image{
		Name:   imageName,
		Config: ocispec.ImageConfig{Env: []string{"PATH=/usr/bin"}},
		Layers: [][]byte{layer},
	}
	return "imported busybox", r.time(func() error { return r.cri.Import(ctx, image) })
}

// cleanUp attempts every removal, and reports all failures.
func (r *run) cleanUp(ctx context.Context) (string, error) {
	podsErr := r.removePods(ctx)
	snapshotsErr := r.removeSnapshots()
	capabilitiesErr := r.removeCapabilities()
	imageErr := r.cri.RemoveImage(ctx, imageName)
	return "nothing is left", errors.Join(podsErr, snapshotsErr, capabilitiesErr, imageErr)
}

func (r *run) removePods(ctx context.Context) error {
	filter := &cri.PodSandboxFilter{LabelSelector: map[string]string{podLabel: "true"}}
	pods, err := r.cri.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: filter})
	for _, pod := range pods.GetItems() {
		err = errors.Join(err, r.cri.Remove(ctx, pod.GetId()))
	}
	// The pattern is valid.
	logs, _ := filepath.Glob(r.cri.LogDirectory(&cri.PodSandboxMetadata{Namespace: Namespace, Name: "*", Uid: "*"}))
	for _, dir := range logs {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}

func (r *run) removeSnapshots() error {
	catalog, err := r.snapshots()
	if err != nil {
		return err
	}
	for _, name := range []string{forkSnapshot, suspendSnapshot} {
		if failure := catalog.Remove(Namespace, name); !errdefs.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (r *run) removeCapabilities() error {
	n, err := r.capabilities().Load(Namespace)
	if err != nil || len(n.Capabilities) == 0 {
		return err
	}
	return r.capabilities().Remove(Namespace, slices.Collect(maps.Keys(n.Capabilities)), nil)
}

// shim returns a client of a pod's shim, whose Pod is the pod's record.
func (r *run) shim(pod string) (client.Client, error) {
	records, err := record.List(r.config)
	if err != nil {
		return client.Client{}, err
	}
	found, err := record.Find(records, pod)
	return client.On(r.machine, r.config).Client(found), err
}

// sh runs a script in a pod, and returns its output. It fails unless the script succeeds.
func (r *run) sh(ctx context.Context, pod, script string) (string, error) {
	var stdout, stderr strings.Builder
	command := criclient.Command{Pod: pod, Args: []string{"sh", "-c", script}, Stdout: &stdout, Stderr: &stderr}
	status, err := r.cri.Run(ctx, command)
	if err == nil && status != 0 {
		err = fmt.Errorf("%q has exited with %d: %.200q", script, status, stderr.String())
	}
	return strings.TrimSpace(stdout.String()), err
}

// expect fails unless a script prints want.
func (r *run) expect(ctx context.Context, pod, what, script, want string) error {
	got, err := r.sh(ctx, pod, script)
	if err == nil && got != want {
		err = fmt.Errorf("%s is %.200q, and should be %q", what, got, want)
	}
	return err
}
