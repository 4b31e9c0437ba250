// Package conformance says which cases of critest and shimtest run, and how many
// must pass. test/e2e checks these numbers on Xen, and this package's test
// checks them against docs/compatibility.md, which gives the reason for each skip.
package conformance

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
)

const (
	// Specs is the number of critest's specs, including those that are skipped.
	Specs = 142
	// ShimCases is the number of shimtest's cases that pass.
	ShimCases = 17
)

// A Group is one run of critest. Groups with the same handler share no spec.
type Group struct {
	Handler string
	// Focus and Skip are regular expressions for the full text of a spec.
	Focus  string
	Skip   []string
	Passes int
}

const (
	containerSpecs = `\[k8s\.io\] (Container|Multiple Containers) `
	securitySpecs  = `\[k8s\.io\] Security Context `
)

var (
	skippedByAll   = []string{"AppArmor", "SELinux", "NRI", "public image with digest"}
	skippedInZones = slices.Concat(skippedByAll, []string{
		"HostPID", "HostIpc is true", "HostNetwork is true", "portforward in host network",
		"with 'rshared'", "with 'rslave'", "support (non-)?recursive readonly mounts", "UserNamespaces",
	})
)

// The first three groups together are all that runs in zones.
var (
	Containers = Group{"edera", containerSpecs, skippedInZones, 26}
	Security   = Group{"edera", securitySpecs, skippedInZones, 30}
	Others     = Group{"edera", "", slices.Concat(skippedInZones, []string{containerSpecs, securitySpecs}), 43}
	Runc       = Group{"runc", "", skippedByAll, 107}
)

// Counts is the outcome of a run of critest.
type Counts struct{ Passed, Failed, Skipped int }

var (
	critestSummary = regexp.MustCompile(`\d+ Passed \| \d+ Failed \| 0 Pending \| \d+ Skipped`)
	shimtestPass   = regexp.MustCompile(`(?m)^\s*--- PASS: TestShim/[^/\s]+/[^/\s]+ `)
)

// CritestCounts reads the summary in critest's output.
func CritestCounts(output string) (Counts, error) {
	summary := critestSummary.FindString(output)
	if summary == "" {
		return Counts{}, errors.New("critest's output has no summary")
	}
	var c Counts
	_, err := fmt.Sscanf(summary, "%d Passed | %d Failed | 0 Pending | %d Skipped", &c.Passed, &c.Failed, &c.Skipped)
	return c, err
}

// ShimtestPasses counts the cases that have passed in shimtest's verbose output, without their subtests.
func ShimtestPasses(output string) int { return len(shimtestPass.FindAllString(output, -1)) }
