// Package doctor checks that a node can run zones, and suggests a remedy for each problem.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/edera-shim/edera/host/config"
)

// checkTimeout limits how long one check waits for a daemon.
const checkTimeout = 30 * time.Second

// Status is the outcome of a check.
type Status string

// The outcomes of a check. A warning does not stop pods from running.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Fault   Status = "fault"
	Skipped Status = "skipped"
)

// Finding is the result of one check. Programs rely on its JSON.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

func ok(format string, args ...any) Finding {
	return Finding{Status: OK, Detail: fmt.Sprintf(format, args...)}
}

func fault(detail any, remedy string, args ...any) Finding {
	return Finding{Status: Fault, Detail: fmt.Sprint(detail), Remedy: fmt.Sprintf(remedy, args...)}
}

func (f Finding) asWarning() Finding {
	f.Status = Warning
	return f
}

// checks run in this order. A check is skipped if the one that it needs has failed or was
// skipped, so it must come after that one.
var checks = []struct {
	name, needs string
	run         func(context.Context, config.Config) Finding
}{
	{"xen", "", checkXen},
	{"libxl", "xen", checkLibxl},
	{"xen services", "xen", checkXenServices},
	{"memory", "libxl", checkMemory},
	{"scheduler", "libxl", checkScheduler},
	{"backends", "xen services", checkBackends},
	{"mitigations", "xen", checkMitigations},
	{"kernel", "", checkKernel},
	{"programs", "", checkPrograms},
	{"edera-node", "", checkNode},
	{"certificate", "edera-node", checkCertificate},
	{"store", "", checkStore},
	{"containerd", "", checkContainerd},
	{"containerd configuration", "containerd", checkContainerdConfig},
	{"network", "containerd configuration", checkNetwork},
}

// Examine runs all checks. If the configuration is invalid, it reports that and runs the
// other checks with the default configuration.
func Examine(ctx context.Context) ([]Finding, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the doctor must run as root")
	}
	c, err := config.Load()
	findings := []Finding{ok("valid")}
	if err != nil {
		findings[0] = fault(err, "Correct or remove the setting that the error names. Every key is optional.")
		c = config.Default()
	}
	findings[0].Check = "configuration"
	return append(findings, runChecks(ctx, c)...), nil
}

func runChecks(ctx context.Context, c config.Config) []Finding {
	var findings []Finding
	broken := map[string]bool{}
	for _, check := range checks {
		f := Finding{Status: Skipped, Detail: "this check needs " + check.needs + " to pass"}
		if !broken[check.needs] {
			ctx, cancel := context.WithTimeout(ctx, checkTimeout)
			f = check.run(ctx, c)
			cancel()
		}
		f.Check = check.name
		broken[check.name] = f.Status == Fault || f.Status == Skipped
		findings = append(findings, f)
	}
	return findings
}
