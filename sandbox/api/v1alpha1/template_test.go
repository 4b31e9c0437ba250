package v1alpha1

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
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

func TestSizesAreKubernetesQuantities(t *testing.T) {
	for text, want := range map[Size]quantity.Bytes{
		"512Mi": 512 << 20, "1.5Gi": 3 << 29, ".5Gi": 1 << 29, "1Ti": 1 << 40, "524288Ki": 1 << 29, "1Ei": 1 << 60,
		"2G": 2e9, "500000k": 5e8, "1e9": 1e9, "1.5E9": 15e8, "+1Gi": 1 << 30, "1073741824": 1 << 30, "999999Gi": 999999 << 30,
		"1.1Gi": 1181116007, "1181116006400m": 1181116007,
	} {
		spec, err := readSpec(fmt.Sprintf("image: a, memory: {request: 0, limit: %s}", text))
		if request, limit := spec.Memory.Bytes(); err != nil || request != 0 || limit != want {
			t.Errorf("%s gives %d and %d, %v; want 0 and %d", text, request, limit, err, want)
		}
	}
	for _, text := range []string{"512m", "-1Gi", "1GB", "1gi", "1 Gi", "1K", "Gi", "1..5Gi", "2Ei", "9Ei", "1e99", "1e999999999"} {
		if _, err := readSpec("image: a, memory: {limit: " + text + "}"); err == nil || !strings.Contains(err.Error(), "is not a size") {
			t.Errorf("%s gives %v", text, err)
		}
	}
	for _, text := range []string{"0", "512", "1Mi", "1M"} {
		if _, err := readSpec("image: a, memory: {limit: " + text + "}"); err == nil || !strings.Contains(err.Error(), "cannot run in less") {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestStoredSizesAlwaysDecode(t *testing.T) {
	var sizes []Size
	assert.Check(t, json.Unmarshal([]byte(`["1Mi", 1073741824, "nonsense", null, true]`), &sizes))
	assert.Equal(t, "the sizes", sizes, []Size{"1Mi", "1073741824", "nonsense", "", "true"})
}

func TestImageNames(t *testing.T) {
	digest := strings.Repeat("ab", 32)
	for name, valid := range map[string]bool{
		"python": true, "python:3.13-slim": true, "Registry.test:5000/a/b__c.d:V1": true, "[::1]:5000/a": true,
		"a.test/b:c@sha256:" + digest: true, "sha256:" + digest: true, digest: true,
		"my image": false, " python": false, "Python": false, "python:": false, "a//b": false, "https://a.test/b": false,
		"a:b:c": false, "a@sha256:abc": false, "a/": false, "pythön": false,
	} {
		if fault := (&SandboxTemplateSpec{Machine: Machine{Image: name}}).Check(); (fault == nil) != valid {
			t.Errorf("%q gives %v", name, fault)
		}
	}
}
