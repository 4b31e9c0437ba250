package pod

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	eventsapi "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/ocispec"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/stdio"
	"github.com/edera-shim/edera/shim/volume"
	"github.com/edera-shim/edera/shim/zone"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// oomPause separates a container's OOM events, so that a zone cannot flood containerd with them.
const oomPause = time.Second

// Container is a container from Create until Delete.
type Container struct {
	ID, Bundle string
	First      *Process
	pod        *Pod
	// restored is true if the container's processes come from a snapshot.
	restored bool
	// needs is what the container mounts, and volumes how it has that in the pod's present zone.
	needs   volume.Needs
	volumes volume.Attachment
	// root is zero if the root filesystem is another snapshotter's.
	root rootfs.Active

	stats reading[stats.Metrics]
	pids  reading[[]uint32]

	// record is what a snapshot saves about the container. pod.mu guards it and the fields below.
	record snapshot.Container
	// resources is what an update would set to give another cgroup the container's limits. It may be nil.
	resources *specs.LinuxResources
	execs     map[string]*Process
	oomKills  uint64
	// lastOOM is when oomKills last rose.
	lastOOM time.Time
}

// Process finds an exec, or the first process for an empty id.
func (c *Container) Process(execID string) (*Process, error) {
	if execID == "" {
		return c.First, nil
	}
	c.pod.mu.Lock()
	defer c.pod.mu.Unlock()
	if p, ok := c.execs[execID]; ok {
		return p, nil
	}
	return nil, fmt.Errorf("exec %s: %w", execID, errdefs.ErrNotFound)
}

func (c *Container) listExecs() []*Process {
	c.pod.mu.Lock()
	defer c.pod.mu.Unlock()
	return slices.Collect(maps.Values(c.execs))
}

// Exec adds a process, which runs at its Start.
func (c *Container) Exec(ctx context.Context, execID string, spec *specs.Process, config stdio.Config) error {
	if c.pod.Zone().Plan().Standby {
		return fmt.Errorf("cannot exec: %w", zone.ErrStandby)
	}
	if err := ocispec.RewriteProcess(spec); err != nil {
		return err
	}
	spec.Terminal = config.Terminal
	spec.Env = c.pod.Zone().Plan().Environment(spec.Env)
	streams, err := stdio.Open(ctx, config)
	if err != nil {
		return err
	}
	if err := c.addExec(execID, spec, streams); err != nil {
		streams.Close()
		return err
	}
	c.pod.publish(runtime.TaskExecAddedEventTopic, &eventsapi.TaskExecAdded{ContainerID: c.ID, ExecID: execID})
	return nil
}

// addExec registers an exec under a new handle.
func (c *Container) addExec(execID string, spec *specs.Process, streams *stdio.Streams) error {
	c.pod.mu.Lock()
	defer c.pod.mu.Unlock()
	if status := c.First.state.Status; status != Running && status != Created {
		return fmt.Errorf("cannot exec in a container that is %v: %w", status, errdefs.ErrFailedPrecondition)
	}
	if c.execs[execID] != nil || execID == "" {
		return fmt.Errorf("exec %q: %w", execID, errdefs.ErrAlreadyExists)
	}
	c.pod.handles++
	exec := c.newProcess(execID, c.pod.handles, streams)
	exec.spec = spec
	c.execs[execID] = exec
	c.pod.mu.Notify()
	return nil
}

// Pause freezes all processes of the container.
func (c *Container) Pause(ctx context.Context) error {
	return c.First.transition(Running, Paused, func() error {
		return c.setPaused(ctx, true, runtime.TaskPausedEventTopic, &eventsapi.TaskPaused{ContainerID: c.ID})
	})
}

// Resume undoes Pause.
func (c *Container) Resume(ctx context.Context) error {
	return c.First.transition(Paused, Running, func() error {
		return c.setPaused(ctx, false, runtime.TaskResumedEventTopic, &eventsapi.TaskResumed{ContainerID: c.ID})
	})
}

func (c *Container) setPaused(ctx context.Context, paused bool, topic string, event any) error {
	request := &agent.PauseRequest{Handle: c.First.handle(), Paused: paused}
	if _, err := channel.Call(ctx, c.First.agent(), agent.AgentService.Pause, request); err != nil {
		return err
	}
	c.pod.publish(topic, event)
	return nil
}

// Update changes the container's resources.
func (c *Container) Update(ctx context.Context, resources *specs.LinuxResources) error {
	if err := ocispec.RewriteResources(resources); err != nil {
		return err
	}
	at := c.First.place()
	before := at.zone.Budget().Container(at.handle)
	if after := plan.OCIResources(before, resources); after != before {
		if err := at.zone.ResizeContainer(ctx, at.handle, after); err != nil {
			return err
		}
		c.pod.update(func() { after.SaveIn(&c.record) })
	}
	// Without the digest, a restore of this container always applies its own resources.
	c.pod.update(func() { c.record.Resources = "" })
	if err := updateInZone(ctx, at.zone, at.handle, resources); err != nil {
		return err
	}
	c.pod.update(func() { c.resources = overlaid(c.resources, resources) })
	return nil
}

func updateInZone(ctx context.Context, z *zone.Zone, handle uint32, resources *specs.LinuxResources) error {
	text, err := json.Marshal(resources)
	if err != nil {
		return err
	}
	_, err = channel.Call(ctx, z.Agent, agent.AgentService.Update, &agent.UpdateRequest{Handle: handle, Resources: text})
	return err
}

// overlaid returns the resources that result from some updates, without the rules for devices,
// which no update can change.
func overlaid(updates ...*specs.LinuxResources) *specs.LinuxResources {
	var result *specs.LinuxResources
	for _, update := range updates {
		if update == nil {
			continue
		}
		// Decoding keeps the fields that the text lacks. Neither step can fail for this type.
		text, _ := json.Marshal(update)
		_ = json.Unmarshal(text, &result)
		result.Devices = nil
	}
	return result
}

// watchOOM publishes OOM kills until ctx ends. awaitExit publishes the kills that
// arrive together with the exit.
func (c *Container) watchOOM(ctx context.Context, at place) {
	var seen uint64
	for {
		request := &agent.OOMKills{Handle: at.handle, Count: seen}
		kills, err := channel.Poll(ctx, at.zone.Agent, agent.AgentService.WaitOOM, request)
		if err != nil {
			return
		}
		seen = kills.GetCount()
		c.reportOOM(seen)
		select {
		case <-time.After(oomPause):
		case <-ctx.Done():
		}
	}
}

// reportOOM publishes an event if the container's count of OOM kills has risen.
//
// After one such event, CRI gives OOMKilled as the reason for any later exit. A workspace
// outlives the commands that run out of memory, so it gets the event only from reportFatalOOM.
func (c *Container) reportOOM(kills uint64) {
	var publish bool
	c.pod.update(func() {
		if kills > c.oomKills {
			c.oomKills = kills
			c.lastOOM = time.Now()
			publish = !c.isWorkspace()
		}
	})
	if publish {
		c.pod.publish(runtime.TaskOOMEventTopic, &eventsapi.TaskOOM{ContainerID: c.ID})
	}
}

// reportFatalOOM publishes an event for a workspace that has itself been OOM-killed.
func (c *Container) reportFatalOOM(status uint32) {
	c.pod.mu.Lock()
	publish := c.isWorkspace() && c.diedOfOOM(status)
	c.pod.mu.Unlock()
	if publish {
		c.pod.publish(runtime.TaskOOMEventTopic, &eventsapi.TaskOOM{ContainerID: c.ID})
	}
}

// isWorkspace reports whether the container runs the workspace program. The caller holds pod.mu.
func (c *Container) isWorkspace() bool {
	args := c.record.Process.Args
	return len(args) > 0 && args[0] == workspace.Path
}
