package v1alpha1

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func readSpec(fields string) (SandboxTemplateSpec, error) {
	return readTemplate(fmt.Sprintf("{apiVersion: %v, kind: SandboxTemplate, metadata: {name: t}, spec: {%s}}", GroupVersion, fields))
}

func TestKeepSuspended(t *testing.T) {
	for fields, want := range map[string]time.Duration{
		"image: a":                       0,
		"image: a, keepSuspended: 90m":   90 * time.Minute,
		"image: a, keepSuspended: 1h30m": 90 * time.Minute,
		"image: a, keepSuspended: 72h":   72 * time.Hour,
	} {
		if spec, err := readSpec(fields); err != nil || spec.SuspendedLimit() != want {
			t.Errorf("{%s} gives %v, %v, want %v", fields, spec.SuspendedLimit(), err, want)
		}
	}
	for _, bad := range []Duration{"0", "0s", "-1h", "3d", "72", "soon", "9999999999h"} {
		if _, err := readSpec("image: a, keepSuspended: " + string(bad)); err == nil || !strings.Contains(err.Error(), "spec.keepSuspended") {
			t.Errorf("%s gives %v", bad, err)
		}
		if stored := (SandboxTemplateSpec{KeepSuspended: bad}); stored.SuspendedLimit() != 0 {
			t.Errorf("the stored value %s gives the limit %v", bad, stored.SuspendedLimit())
		}
	}
}
