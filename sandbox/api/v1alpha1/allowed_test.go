package v1alpha1

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/distribution/reference"
)

var someDigest = "@sha256:" + strings.Repeat("a", 64)

func allows(pattern, image string) bool {
	spec := SandboxTemplateSpec{Machine: Machine{Image: "own"}, Allowed: Allowed{Images: []string{pattern}}}
	return spec.AllowsImage(image)
}

func TestImagePatterns(t *testing.T) {
	for pattern, c := range map[string]struct{ allowed, refused string }{
		"*":                       {"a r.test/a/b:1 a" + someDigest, "A sha256:" + strings.Repeat("a", 64) + " " + strings.Repeat("a", 64)},
		"python":                  {"own python python:3 library/python python" + someDigest, "pythons r.test/python team/python"},
		"python:3.*":              {"python:3.13 python:3.13-slim", "python python:2.7 python:3.13" + someDigest},
		"python*":                 {"python3", "python.evil.test/a python/a"},
		"r.test/team/*":           {"r.test/team/a r.test/team/a/b:1", "r.test/team r.test/teams/a r.test.evil.test/team/a r.test:1/team/a"},
		"*.r.test/*":              {"eu.r.test/a", "r.test/a evil.test/x.r.test/a"},
		"r.test:5000/a":           {"r.test:5000/a:1", "r.test/a r.test:5001/a"},
		"r.test/a" + someDigest:   {"r.test/a" + someDigest, "r.test/a r.test/b" + someDigest},
		"r.test/swe.*.x86_64:v*1": {"r.test/swe.django.x86_64:v1", "r.test/swe.django.x86_64"},
	} {
		for image := range strings.FieldsSeq(c.allowed) {
			if !allows(pattern, image) {
				t.Errorf("%s refuses %s", pattern, image)
			}
		}
		for image := range strings.FieldsSeq(c.refused) {
			if allows(pattern, image) {
				t.Errorf("%s allows %s", pattern, image)
			}
		}
	}
}

// checkPattern fails if a pattern that names a registry without a star allows an image of another.
func checkPattern(t *testing.T, repository, image string) {
	name, err := reference.ParseNormalizedNamed(image)
	if image != "own" && allows("r.test/"+repository, image) && (err != nil || reference.Domain(name) != "r.test") {
		t.Errorf("r.test/%s allows %s", repository, image)
	}
}

func TestPatternStaysInItsRegistry(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	join := func(pieces ...string) (text string) {
		for range random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	for range 5000 {
		checkPattern(t, join("*", "a", "/", ":", "."), join("r.test", "a", "/", ":", ".", "1", someDigest))
	}
}

func FuzzImagePattern(f *testing.F) {
	f.Add("team/*:v*", "r.test/team/a:v1")
	f.Fuzz(checkPattern)
}

func TestMalformedPatternIsNamed(t *testing.T) {
	for _, pattern := range []string{"", "Python", "r.test//a", "https://r.test/a", "a b", "a:"} {
		if fault := (&Allowed{Images: []string{pattern}}).Check(); fault == nil {
			t.Errorf("%q is taken", pattern)
		}
	}
}

func TestSmallChoiceLowersTheRequest(t *testing.T) {
	for _, memory := range []Memory{{}, {Request: "512Mi", Limit: "1Gi"}} {
		request, limit := Machine{Memory: memory}.With(Choice{Memory: "32Mi"}).Memory.Bytes()
		if request != 32<<20 || limit != 32<<20 {
			t.Errorf("%+v becomes %v and %v", memory, request, limit)
		}
	}
}
