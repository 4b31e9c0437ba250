package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestWhatARestoredPodInherits(t *testing.T) {
	parent := annotated("capabilities", "a,b", "identity", "spiffe").GetAnnotations()
	for _, test := range []struct {
		saved map[string]string
		pairs []string
		want  string
	}{
		{parent, []string{"restore-from", "s"}, "true [] true"},
		{parent, []string{"restore-from", "s", "capabilities", " c, ,c"}, "true [c] true"},
		{parent, []string{"resume-from", "s"}, "true [a b] true"},
		{parent, []string{"resume-from", "s", "capabilities", ""}, "true [] true"},
		{nil, []string{"restore-from", "s"}, "false [] false"},
		{nil, []string{"restore-from", "s", "capabilities", "c"}, "true [c] false"},
		{nil, []string{"restore-from", "s", "identity", "spiffe"}, "started without its socket"},
	} {
		z, err := fromCRI(annotated(test.pairs...))
		if err == nil {
			err = z.inherit(test.saved)
		}
		if got := fmt.Sprint(z.Restricted, z.Grants, z.Identity); err == nil && got != test.want || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q: got %s, %v; want %s", test.pairs, got, err, test.want)
		}
	}
}

func TestSuspendToStaysOutOfSnapshots(t *testing.T) {
	z, err := fromCRI(annotated("suspend-to", "sandbox-1", "cpu", "2"))
	if err != nil || z.SuspendTo != "sandbox-1" {
		t.Fatalf("got %q, %v", z.SuspendTo, err)
	}
	if saved := z.Annotations(nil); saved[AnnotationPrefix+"cpu"] != "2" || saved[SuspendTo] != "" {
		t.Errorf("a snapshot keeps %q", saved)
	}
	if _, err := fromCRI(annotated("suspend-to", "../other")); err == nil {
		t.Error("a path was taken for the name of a snapshot")
	}
}

func TestEnvironment(t *testing.T) {
	own := []string{"SSL_CERT_FILE=/own.pem"}
	if env := new(Plan).Environment(own); !slices.Equal(env, own) {
		t.Errorf("an ordinary pod gets %q", env)
	}
	env := (&Plan{Restricted: true, Identity: true}).Environment(own)
	if len(env) != 6 || !slices.Contains(env, "SPIFFE_ENDPOINT_SOCKET=unix:///run/spiffe/agent.sock") || !slices.Equal(Bundles(env), []string{"/own.pem"}) {
		t.Errorf("got %q, with the bundles %q", env, Bundles(env))
	}
}
