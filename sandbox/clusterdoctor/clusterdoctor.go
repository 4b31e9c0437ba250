// Package clusterdoctor checks that a Kubernetes cluster fits zones and sandboxes, and suggests a
// remedy for each problem. It changes nothing: its only writes are dry runs.
package clusterdoctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/client-go/rest"

	"github.com/edera-shim/edera/node/doctor"
)

// parallel is how many nodes or templates are asked about at a time.
const parallel = 16

// An examination holds what earlier checks have learned, for the later ones.
type examination struct {
	server
	className string
	class     nodev1.RuntimeClass
	// nodes has those that the RuntimeClass selects.
	nodes []corev1.Node
	// namespace is that of the chart, and version that of its controller's image. Each is empty if unknown.
	namespace, version string
	// credentials has the usable Secrets of the chart, by the name in their certificate.
	credentials map[string]doctor.Credentials
}

// checks run in this order. A check is skipped unless the one that it needs has learned what it looks for.
var checks = []struct {
	name, needs string
	run         func(*examination, context.Context, *report) error
}{
	{"kubernetes", "", (*examination).checkServer},
	{"runtime class", "kubernetes", (*examination).checkRuntimeClass},
	{"nodes", "runtime class", (*examination).checkNodes},
	{"node versions", "nodes", (*examination).checkNodeVersions},
	{"node restriction", "nodes", (*examination).checkNodeRestriction},
	{"cni", "kubernetes", (*examination).checkCNI},
	{"mesh", "kubernetes", (*examination).checkMesh},
	{"controller", "kubernetes", (*examination).checkController},
	{"certificates", "controller", (*examination).checkCertificates},
	{"node api", "certificates", (*examination).checkNodeAPI},
	{"admission", "nodes", (*examination).checkAdmission},
}

// Examine runs all checks, for the RuntimeClass of that name. A check has one finding for each
// problem, or else one that says what it has seen.
func Examine(ctx context.Context, config *rest.Config, runtimeClass string) ([]doctor.Finding, error) {
	s, err := newServer(config)
	if err != nil {
		return nil, fmt.Errorf("use the kubeconfig: %w", err)
	}
	defer s.client.CloseIdleConnections()
	e := &examination{server: s, className: runtimeClass, credentials: map[string]doctor.Credentials{}}
	var findings []doctor.Finding
	stopped := map[string]bool{}
	for _, check := range checks {
		var r report
		if stopped[check.needs] {
			r.stop(doctor.Skipped, "this check needs the results of "+check.needs, "")
		} else if err := check.run(e, ctx, &r); lacksRight(err) {
			r.stop(doctor.Skipped, err.Error(), "Use the kubeconfig of a cluster's admin.")
		} else if err != nil {
			r.stop(doctor.Fault, err.Error(), "Check that kubectl can reach the cluster with the same kubeconfig.")
		}
		stopped[check.name] = r.stopped
		findings = append(findings, r.findings(check.name)...)
	}
	return findings, context.Cause(ctx)
}

// A report collects the results of one check. It is safe for concurrent use.
type report struct {
	mu sync.Mutex
	// problems has the objects that share each finding.
	problems map[doctor.Finding][]string
	summary  string
	// stopped is set if the checks that need this one cannot run.
	stopped bool
}

// ok says what the check has seen. That is shown if it finds no problem.
func (r *report) ok(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.summary = fmt.Sprintf(format, args...)
}

// add records a problem of an object. The object is empty if the detail names it.
func (r *report) add(status doctor.Status, object, detail, remedy string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.problems == nil {
		r.problems = map[doctor.Finding][]string{}
	}
	f := doctor.Finding{Status: status, Detail: detail, Remedy: remedy}
	r.problems[f] = append(r.problems[f], object)
}

func (r *report) stop(status doctor.Status, detail, remedy string) {
	r.add(status, "", detail, remedy)
	r.stopped = true
}

func (r *report) findings(check string) []doctor.Finding {
	if len(r.problems) == 0 {
		return []doctor.Finding{{Check: check, Status: doctor.OK, Detail: r.summary}}
	}
	var all []doctor.Finding
	for f, objects := range r.problems {
		f.Check = check
		if names := enumerate(objects); names != "" {
			f.Detail = names + ": " + f.Detail
		}
		all = append(all, f)
	}
	slices.SortFunc(all, func(a, b doctor.Finding) int { return strings.Compare(a.Detail, b.Detail) })
	return all
}

// enumerate names the first few of a list, so that a large cluster gives a short report.
func enumerate(names []string) string {
	const most = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// each calls visit for all items, some at a time.
func each[T any](items []T, visit func(*T)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, parallel)
	for i := range items {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			visit(&items[i])
		})
	}
	running.Wait()
}
