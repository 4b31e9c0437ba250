package ocispec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"
)

func criSpec() *specs.Spec {
	return &specs.Spec{
		Root:        &specs.Root{Path: "/run/containerd/x/rootfs", Readonly: true},
		Process:     &specs.Process{Args: []string{"true"}, ApparmorProfile: defaultAppArmor},
		Mounts:      []specs.Mount{{Type: "proc", Destination: "/proc"}, {Type: "tmpfs", Destination: "/dev/shm"}},
		Annotations: map[string]string{"run.oci.handler": "wasm"},
		Linux: &specs.Linux{
			CgroupsPath: "kubepods.slice:cri-containerd:x",
			Resources:   &specs.LinuxResources{CPU: &specs.LinuxCPU{Cpus: "8-9"}, HugepageLimits: []specs.LinuxHugepageLimit{{Pagesize: "2MB"}}},
			Namespaces: []specs.LinuxNamespace{
				{Type: "mount"}, {Type: "pid"}, {Type: "network", Path: "pod"}, {Type: "ipc", Path: "pod"}, {Type: "uts", Path: "pod"},
			},
		},
	}
}

var zone = Placement{
	Handle: 7, InCRIPod: true, Files: map[string][]byte{"hosts": nil},
	Namespace: func(path, kind string) (string, bool) { return "/zone/" + kind, path == "pod" },
}

func TestRewrite(t *testing.T) {
	spec := criSpec()
	if err := Rewrite(spec, zone); err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(spec.Root.Path, spec.Linux.CgroupsPath, spec.Linux.Namespaces[2], spec.Annotations, spec.Linux.Resources.HugepageLimits,
		spec.Linux.Resources.CPU.Cpus+spec.Process.ApparmorProfile == "")
	for _, m := range spec.Mounts[1:] {
		got += fmt.Sprintln(m.Source, m.Destination, m.Options)
	}
	const want = `rootfs /pod/7 {network /zone/net} map[] [] true
/run/pod/shm /dev/shm [rbind rprivate]
/run/pod/files/hosts /etc/hosts [rbind rprivate ro]
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestRefusals(t *testing.T) {
	for want, change := range map[string]func(*specs.Spec){
		`type "nfs" (srv at /data)`: func(s *specs.Spec) { s.Mounts[0] = specs.Mount{Type: "nfs", Source: "srv", Destination: "/data"} },
		"ID-mapped mount at /proc":  func(s *specs.Spec) { s.Mounts[0].UIDMappings = []specs.LinuxIDMapping{{}} },
		"hook":                      func(s *specs.Spec) { s.Hooks = &specs.Hooks{Poststop: []specs.Hook{{}}} },
		"AppArmor profile own":      func(s *specs.Spec) { s.Process.ApparmorProfile = "own" },
		"huge pages":                func(s *specs.Spec) { s.Linux.Resources.HugepageLimits[0].Limit = 1 },
		"user namespace":            func(s *specs.Spec) { s.Linux.Namespaces[0].Type = "user" },
		"/proc/1/ns/pid":            func(s *specs.Spec) { s.Linux.Namespaces[1].Path = "/proc/1/ns/pid" },
		"host's uts namespace":      func(s *specs.Spec) { s.Linux.Namespaces = s.Linux.Namespaces[:4] },
		"no command":                func(s *specs.Spec) { s.Process.Args = nil },
	} {
		spec := criSpec()
		change(spec)
		if err := Rewrite(spec, zone); !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid argument with %q", err, want)
		}
	}
}

func TestPodMountsGiveWayToVolumes(t *testing.T) {
	z := zone
	z.Files = map[string][]byte{"hosts": nil, "restored": nil}
	for volume, want := range map[string]string{
		"/dev/shm":     "/proc /dev/shm /etc/hosts /run/edera/restored",
		"/dev/shm/sub": "/proc /dev/shm /dev/shm/sub /etc/hosts /run/edera/restored",
		"/etc/hosts":   "/proc /etc/hosts /dev/shm /run/edera/restored",
		"/var/run":     "/proc /var/run /dev/shm /etc/hosts",
	} {
		spec := criSpec()
		spec.Mounts, z.HostDirs = []specs.Mount{spec.Mounts[0], {Type: "bind", Source: "/srv", Destination: volume}}, []string{volume}
		if err := Rewrite(spec, z); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, m := range spec.Mounts {
			got = append(got, m.Destination)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("with a volume at %s the mounts are %q, want %s", volume, got, want)
		}
	}
}
