package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
)

// The checks in this file find what would let one zone harm another.

// wantedMappings is what the package and the image give dom0.
const wantedMappings = 1 << 24

func xl(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "xl", args...).Output()
	if err != nil {
		return "", fmt.Errorf("xl %s: %w", strings.Join(args, " "), err)
	}
	return string(out), nil
}

// xenInfo returns one value of "xl info".
func xenInfo(info, key string) string {
	for line := range strings.Lines(info) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func checkScheduler(ctx context.Context, _ config.Config) Finding {
	info, err := xl(ctx, "info")
	if err != nil {
		return fault(err, "Install xen-utils, and put xl on PATH.").asWarning()
	}
	scheduler := xenInfo(info, "xen_scheduler")
	if scheduler != "credit2" && scheduler != "credit" {
		return fault("Xen's scheduler "+scheduler+" has no weights and no caps, so CPU requests and limits do not hold",
			"Remove the option sched "+grubHint)
	}
	// The last line has the name, the id, the weight and the cap.
	table, err := xl(ctx, "sched-"+scheduler, "-d", "0")
	words := strings.Fields(table)
	if err != nil || len(words) < 2 {
		return fault(fmt.Errorf("read dom0's weight: %w", err), "Fix the libxl fault first.").asWarning()
	}
	weight, _ := strconv.Atoi(words[len(words)-2])
	if weight < hypervisor.Dom0Weight {
		return fault(fmt.Sprintf("dom0's weight is %d, so busy zones can slow down the disks and links of all", weight),
			"Run: systemctl restart edera-node").asWarning()
	}
	return ok("%s, and dom0's weight is %d", scheduler, weight)
}

// backendLimits are the settings of the package's file in modprobe.d.
var backendLimits = []struct{ module, parameter, most string }{
	{"xen_blkback", "max_queues", "1"},
	{"xen_blkback", "max_ring_page_order", "0"},
	{"xen_netback", "max_queues", "1"},
}

func checkBackends(context.Context, config.Config) Finding {
	for _, limit := range backendLimits {
		text, _ := os.ReadFile("/sys/module/" + limit.module + "/parameters/" + limit.parameter)
		if value := strings.TrimSpace(string(text)); value != limit.most {
			return fault(fmt.Sprintf("%s has %s=%s, so a hostile zone can use up dom0's memory and grant mappings",
				limit.module, limit.parameter, value),
				"Reboot, so that the package's edera.conf in modprobe.d sets it to %s.", limit.most).asWarning()
		}
	}
	host, err := describeHost()
	if err != nil {
		return fault(err, "Fix the libxl fault first.")
	}
	if host.Mappings < wantedMappings {
		return fault(fmt.Sprintf("dom0 has %d grant mappings, which a few hostile zones can use up", host.Mappings),
			"Reboot, so that the package's option for Xen applies. If this stays, put "+
				"gnttab_max_maptrack_frames=65536 "+grubHint).asWarning()
	}
	return ok("one queue for each device, and %d grant mappings", host.Mappings)
}

var (
	// At boot, Xen prints a row of stars before, between and after its warnings.
	starRow   = regexp.MustCompile(`\*{40,}`)
	xenPrefix = regexp.MustCompile(`(?m)^\(XEN\)( \[[^]]*\])?`)
	// unmitigated matches the options with which Xen leaves a known flaw of the CPU open.
	unmitigated = regexp.MustCompile(`^(no-(spec.ctrl|xpti|pv.l1tf)|(spec.ctrl|xpti|pv.l1tf)=(no|off|false|disable|0)(,.*)?)$`)
)

func checkMitigations(ctx context.Context, c config.Config) Finding {
	// What cannot be read shows nothing wrong. The check of the scheduler reports a missing xl.
	cmdline, _ := os.ReadFile("/proc/cmdline")
	info, _ := xl(ctx, "info")
	xenLog, _ := xl(ctx, "dmesg")
	problems := weaknesses(string(cmdline), c.Zone.KernelArgs, info, xenLog)
	if len(problems) > 0 {
		return fault(strings.Join(problems, "; "), "Unless this node is only for tests, remove those options, "+
			"install the CPU's microcode package, and put smt=0 ucode=scan "+grubHint).asWarning()
	}
	return ok("no mitigation is turned off, SMT is off, and Xen has given no warning")
}

// weaknesses lists what leaves zones open to flaws of the CPU.
func weaknesses(dom0Args, zoneArgs, info, xenLog string) (problems []string) {
	if slices.Contains(strings.Fields(dom0Args), "mitigations=off") {
		problems = append(problems, "dom0's command line has mitigations=off")
	}
	if slices.Contains(strings.Fields(zoneArgs), "mitigations=off") {
		problems = append(problems, "zone.kernel_args has mitigations=off")
	}
	for option := range strings.FieldsSeq(xenInfo(info, "xen_commandline")) {
		if unmitigated.MatchString(option) {
			problems = append(problems, "Xen's command line has "+option)
		}
	}
	threads, _ := strconv.Atoi(xenInfo(info, "threads_per_core"))
	if threads > 1 && !strings.Contains(xenInfo(info, "xen_commandline"), "sched-gran=") {
		problems = append(problems, "SMT is on, so two zones can share a core")
	}
	blocks := starRow.Split(xenPrefix.ReplaceAllString(xenLog, ""), -1)
	for i := 1; i < len(blocks)-1; i++ {
		text := strings.Join(strings.Fields(blocks[i]), " ")
		problems = append(problems, fmt.Sprintf("Xen warns: %.300s", text))
	}
	return problems
}
