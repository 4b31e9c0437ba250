// Package doctor checks that a node can run zones, and says how to mend what it cannot.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/edera-shim/edera/host/config"
)

// checkTimeout bounds each check's wait for a daemon.
const checkTimeout = 30 * time.Second

// Status is the outcome of a check.
type Status string

// The outcomes. Pods run in spite of a warning.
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

// checks are in an order in which each follows the one that it needs.
var checks = []struct {
	name, needs string
	run         func(context.Context, config.Config) Finding
}{
	{"xen", "", checkXen},
	{"libxl", "xen", checkLibxl},
	{"xen services", "xen", checkXenServices},
	{"memory", "libxl", checkMemory},
	{"mitigations", "xen", checkMitigations},
	{"kernel", "", checkKernel},
	{"programs", "", checkPrograms},
	{"edera-node", "", checkNode},
	{"store", "", checkStore},
	{"containerd", "", checkContainerd},
	{"containerd configuration", "containerd", checkContainerdConfig},
	{"network", "containerd configuration", checkNetwork},
}

// Examine runs all checks. With a faulty configuration, the others go by the defaults.
func Examine(ctx context.Context) ([]Finding, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("only root can see what there is to check")
	}
	c, err := config.Load()
	findings := []Finding{ok("valid")}
	if err != nil {
		c, findings[0] = config.Default(), fault(err, "Correct or remove what is named. Every key is optional.")
	}
	findings[0].Check = "configuration"
	broken := map[string]bool{}
	for _, check := range checks {
		f := Finding{Status: Skipped, Detail: "it needs " + check.needs}
		if !broken[check.needs] {
			ctx, cancel := context.WithTimeout(ctx, checkTimeout)
			f = check.run(ctx, c)
			cancel()
		}
		f.Check, broken[check.name] = check.name, f.Status == Fault || f.Status == Skipped
		findings = append(findings, f)
	}
	return findings, nil
}
