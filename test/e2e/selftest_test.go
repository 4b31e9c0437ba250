package e2e

import (
	"encoding/json"
	"testing"

	"github.com/edera-shim/edera/node/checkup"
	"github.com/edera-shim/edera/node/doctor"
)

func TestSelftest(t *testing.T) {
	long(t)
	leavesNothing(t)
	text, err := tryHost("edera", "selftest", "-o", "json")
	t.Log(text)
	check(t, err)
	var report checkup.Report
	check(t, json.Unmarshal([]byte(text), &report))
	equal(t, "whether it has passed", report.Passed, true)
	for _, step := range report.Steps {
		equal(t, "the status of "+step.Name, step.Status, doctor.OK)
	}
	contains(t, "the report", text, "a zone with 2 vCPUs")
}
