// Package checkup runs real pods on a node, to show that the runtime works there and how long
// each operation takes. It needs no registry, and its traffic stays between its own pods.
package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/native"
	"github.com/edera-shim/edera/internal/version"
	"github.com/edera-shim/edera/node/doctor"
)

// ReportVersion is the version of a Report's JSON.
const ReportVersion = 1

// stepTimeout only tells a hang from a slow machine.
const stepTimeout = 15 * time.Minute

// Report is the result of a run. It names no host, address or pod, unless an error does.
type Report struct {
	Version int     `json:"version"`
	Passed  bool    `json:"passed"`
	Machine Machine `json:"machine"`
	Steps   []Step  `json:"steps"`
}

// Machine describes the node.
type Machine struct {
	Release     string          `json:"release"`
	Xen         string          `json:"xen"`
	CPU         string          `json:"cpu"`
	CPUs        int             `json:"cpus"`
	Dom0CPUs    int             `json:"dom0Cpus"`
	MemoryBytes uint64          `json:"memoryBytes"`
	VirtBackend hypervisor.Mode `json:"virtBackend"`
	Kernel      string          `json:"kernelVariant"`
}

// Step is the result of one step.
type Step struct {
	Name   string        `json:"name"`
	Status doctor.Status `json:"status"`
	// Seconds is the time of the operation that the step is named after, without its checks.
	Seconds float64 `json:"seconds"`
	Detail  string  `json:"detail"`
}

// steps run in this order. After a fault, only the last one runs.
var steps = []struct {
	name string
	run  func(*run, context.Context) (detail string, err error)
}{
	{"doctor", (*run).doctor},
	{"image", (*run).prepare},
	{"start", (*run).start},
	{"memory limit", (*run).memoryLimit},
	{"CPU limit", (*run).cpuLimit},
	{"snapshot", (*run).snapshot},
	{"fork", (*run).fork},
	{"egress", (*run).egress},
	{"suspend", (*run).suspend},
	{"resume", (*run).resume},
	{"clock", (*run).clock},
	{"clean up", (*run).cleanUp},
}

// Run runs all steps, and calls progress with the name of each as it begins. It removes all
// that it has made, even if ctx ends. An error means that it could not begin.
func Run(ctx context.Context, m host.Machine, c config.Config, progress func(step string)) (Report, error) {
	r, err := newRun(m, c)
	if err != nil {
		return Report{}, err
	}
	defer r.close()
	report := Report{Version: ReportVersion, Passed: true, Machine: r.describeMachine()}
	for i, step := range steps {
		result := Step{Name: step.name, Status: doctor.Skipped}
		last := i == len(steps)-1
		if last {
			ctx = context.WithoutCancel(ctx)
		}
		if report.Passed || last {
			progress(step.name)
			result = r.take(ctx, step.name, step.run)
		}
		report.Passed = report.Passed && result.Status != doctor.Fault
		report.Steps = append(report.Steps, result)
	}
	return report, nil
}

func (r *run) take(ctx context.Context, name string, step func(*run, context.Context) (string, error)) Step {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	r.timed = 0
	began := time.Now()
	detail, err := step(r, ctx)
	took := cmp.Or(r.timed, time.Since(began)).Round(time.Millisecond)
	result := Step{Name: name, Status: doctor.OK, Seconds: took.Seconds(), Detail: detail}
	if err != nil {
		result.Status = doctor.Fault
		result.Detail = err.Error()
	}
	return result
}

// time runs the operation whose time the step reports.
func (r *run) time(operation func() error) error {
	began := time.Now()
	err := operation()
	r.timed = time.Since(began)
	return err
}

var cpuModel = regexp.MustCompile(`(?m)^model name\s*: (.*)$`)

func (r *run) describeMachine() Machine {
	m := Machine{
		Release:     version.Version,
		Xen:         native.Release,
		CPUs:        r.host.CPUs,
		Dom0CPUs:    r.host.Dom0CPUs,
		MemoryBytes: uint64(r.host.Memory),
		VirtBackend: r.config.Zone.Mode,
		Kernel:      r.config.Zone.Kernel,
	}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // Without it, the report names no CPU.
	if match := cpuModel.FindSubmatch(cpuinfo); match != nil {
		m.CPU = string(match[1])
	}
	return m
}

func (*run) doctor(ctx context.Context) (string, error) {
	findings, err := doctor.Examine(ctx)
	var warnings []string
	for _, f := range findings {
		if f.Status == doctor.Fault {
			err = errors.Join(err, fmt.Errorf("%s: %s", f.Check, f.Detail))
		}
		if f.Status == doctor.Warning {
			warnings = append(warnings, f.Check)
		}
	}
	if len(warnings) > 0 {
		return `"edera doctor" warns about: ` + strings.Join(warnings, ", "), err
	}
	return "no fault and no warning", err
}
