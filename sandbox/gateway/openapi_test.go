package gateway

import (
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestOpenAPIHasEachRouteAndField(t *testing.T) {
	var file struct {
		Paths      map[string]map[string]any
		Components struct {
			Schemas map[string]struct{ Properties map[string]any }
		}
	}
	if err := yaml.Unmarshal(openAPI, &file); err != nil {
		t.Fatal(err)
	}
	inSandbox := []string{"/files", "/files/archive", "/changes", "/envs", "/metrics", "/health"}
	var described []string
	for path, methods := range file.Paths {
		for method := range methods {
			if method != "parameters" && !slices.Contains(inSandbox, path) {
				described = append(described, strings.ToUpper(method)+" "+path)
			}
		}
	}
	served := slices.Concat(slices.Collect(maps.Keys(routes)), slices.Collect(maps.Keys(templateRoutes)))
	served = slices.DeleteFunc(served, func(route string) bool { return strings.HasSuffix(route, "{part}") })
	served = append(served, "GET /templates/aliases/{id}", "GET /templates/{id}/tags", uploadRoute)
	slices.Sort(served)
	slices.Sort(described)
	if !slices.Equal(described, served) {
		t.Errorf("the file has the routes %q", described)
	}
	for name, value := range map[string]any{
		"NewSandbox": createRequest{}, "Network": network{}, "Lifecycle": lifecycleRequest{}, "NewSnapshot": snapshotRequest{}, "NewFork": forkRequest{},
		"Sandbox": sandboxView{}, "Snapshot": snapshotView{}, "Metric": metricView{}, "Denial": denialView{}, "File": fileView{}, "Error": errorBody{},
		"ForkLine": forkLine{}, "LogEntry": sandboxLogEntry{}, "Change": changeView{},
		"Template": templateView{}, "Tag": tagView{}, "Tags": tagRequest{}, "NewBuild": buildRequest{},
		"Recipe": recipeRequest{}, "Step": stepRequest{}, "Build": buildView{},
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
				fields = append(fields, key)
			}
		}
		if slices.Sort(fields); !slices.Equal(fields, slices.Sorted(maps.Keys(file.Components.Schemas[name].Properties))) {
			t.Errorf("%s has the fields %q", name, fields)
		}
	}
}

func FuzzSandboxFilter(f *testing.F) {
	f.Add("metadata=a%3Db&state=running,paused&startedAfter=2026-01-01T00:00:00.5Z")
	f.Add("metadata=%25zz&state=,")
	f.Fuzz(func(t *testing.T, text string) {
		query, _ := url.ParseQuery(text)
		if matches, err := sandboxFilter(query); err == nil && matches(&sandboxView{}) && query.Get("template") != "" {
			t.Errorf("%q matches a sandbox of another template", text)
		}
	})
}
