package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/document"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// validOnANode reports whether "edera template apply" would read a template with this spec.
func validOnANode(spec string) bool {
	text := fmt.Appendf(nil, "{apiVersion: %v, kind: SandboxTemplate, metadata: {name: t}, spec: {%s}}", api.GroupVersion, spec)
	ignore := func(*document.Object[api.SandboxTemplateSpec]) {}
	return document.Read(text, "default", document.Of(api.GroupVersion.String(), "SandboxTemplate", ignore)) == nil
}

func TestClusterAndNodeValidateAlike(t *testing.T) {
	p := start(t)
	digest := strings.Repeat("ab", 32)
	count := 0
	for _, field := range []struct{ format, valid, invalid string }{
		{"image: a, keepSuspended: '%s'", "90m,72h,1h30m,1.5h", "0s,-1h,3d,72,soon"},
		{
			"image: a, memory: {limit: %s}",
			"1.5Gi,.5Gi,1Ti,524288Ki,2G,500000k,'1e9',1e9,1073741824,'1073741824',1181116006400m,999999Gi",
			"1Mi,0,512,512m,-1Gi,-1073741824,1GB,1 Gi,2Ei,'1e999999999',1.5,true",
		},
		{"image: a, memory: {limit: 1073741824, request: %s}", "0,1Gi,0.5Gi,1000", "1.5Gi,1073741825,-1,512m"},
		{"image: a, workdir: '%s'", "/,/home/a b", "home,~"},
		{"image: a, setup: [%s]", "'true','a\nb'", "''"},
		{"image: a, allowed: {memory: %s}", "2Gi,1073741824", "2GB,-1"},
		{"image: a, allowed: {images: ['%s']}", "*,python:3.*,*.a.test:5000/b/*", "a b,/a,a?"},
		{
			"image: '%s'",
			"python,python:3.13-slim,Registry.test:5000/a/b__c.d:V1,[::1]:5000/a,a.test/b:c@sha256:" + digest + ",sha256:" + digest,
			"my image, python,Python,python:,a//b,https://a.test/b,a:b:c,a@sha256:abc,a/",
		},
	} {
		for want, values := range map[bool]string{true: field.valid, false: field.invalid} {
			for value := range strings.SplitSeq(values, ",") {
				count++
				spec := fmt.Sprintf(field.format, value)
				err := p.create("SandboxTemplate", fmt.Sprint("t", count), spec)
				if onNode := validOnANode(spec); (err == nil) != want || onNode != want {
					t.Errorf("{%s} gives %v in a cluster, and is valid on a node: %v", spec, err, onNode)
				}
			}
		}
	}
	var templates api.SandboxTemplateList
	p.check(p.client.List(t.Context(), &templates))
	for _, template := range templates.Items {
		if fault := template.Spec.Check(); fault != nil {
			t.Errorf("the cluster has stored %+v: %v", template.Spec, fault)
		}
	}

	for size, want := range map[string]bool{"1.5Ti": true, "512Ki": true, "1000000": true, "0": false, "0Gi": false, "1GB": false} {
		count++
		spec := fmt.Sprintf("sha256: %s, maxSandboxes: 1, maxForkCount: 1, maxSnapshotBytes: %s, maxUploadBytes: %[2]s", digest, size)
		if err := p.create("APIKey", fmt.Sprint("k", count), spec); (err == nil) != want {
			t.Errorf("a key's limit of %s gives %v", size, err)
		}
	}
}

func TestARecipeIsGivenOnce(t *testing.T) {
	p := start(t)
	p.check(p.create("Build", "b", "alias: mine, tags: [default]"))
	edit := func(change func(*api.BuildSpec)) error {
		var list api.BuildList
		p.check(p.client.List(t.Context(), &list))
		change(&list.Items[0].Spec)
		return p.client.Update(t.Context(), &list.Items[0])
	}
	recipe := &api.Recipe{Template: "base", Steps: []api.Step{{Run: &api.RunStep{Command: "true"}}}}
	p.check(edit(func(s *api.BuildSpec) { s.Recipe = recipe }))
	p.check(edit(func(s *api.BuildSpec) { s.Tags = nil }))
	for want, change := range map[string]func(*api.BuildSpec){
		"cannot change":     func(s *api.BuildSpec) { s.Recipe.Steps[0].Run.Command = "false" },
		"cannot be removed": func(s *api.BuildSpec) { s.Recipe = nil },
	} {
		if err := edit(change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the change gives %v, want %q", err, want)
		}
	}
}
