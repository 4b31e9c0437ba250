package gateway

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// wantsFailed reports whether a request asks for failed sandboxes too. E2B's clients have no state for them.
func wantsFailed(query url.Values) (bool, error) {
	failed, err := strconv.ParseBool(cmp.Or(query.Get("failed"), "false"))
	if err != nil {
		return false, problem.Invalid.Errorf("failed is %.20q, and must be true or false", query.Get("failed"))
	}
	return failed, nil
}

// commaList reads a parameter whose values are repeated, or separated by commas.
func commaList(query url.Values, name string) []string {
	return strings.FieldsFunc(strings.Join(query[name], ","), func(r rune) bool { return r == ',' })
}

// choices reads a parameter that lists some of the allowed words.
func choices[Word ~string](query url.Values, name string, allowed ...Word) ([]Word, error) {
	var words []Word
	for _, word := range commaList(query, name) {
		if !slices.Contains(allowed, Word(word)) {
			return nil, problem.Invalid.Errorf("%s has %.20q, which is none of %v", name, word, allowed)
		}
		words = append(words, Word(word))
	}
	return words, nil
}

// stateFilter reads the parameters that pick sandboxes by their state.
func stateFilter(query url.Values) (func(*sandboxView) bool, error) {
	states, err := choices(query, "state", "running", "paused")
	if err != nil {
		return nil, err
	}
	statuses, err := choices(query, "status", api.StatePending, api.StateRunning, api.StateSuspended, api.StateFailed)
	if err != nil {
		return nil, err
	}
	withFailed, err := wantsFailed(query)
	return func(v *sandboxView) bool {
		if len(states) > 0 && !slices.Contains(states, v.State) {
			return false
		}
		if len(statuses) > 0 {
			return slices.Contains(statuses, v.Status)
		}
		return withFailed || v.Status != api.StateFailed
	}, err
}

// sandboxFilter reads the query of a listing.
func sandboxFilter(query url.Values) (func(*sandboxView) bool, error) {
	metadata, err := url.ParseQuery(query.Get("metadata"))
	if err != nil {
		return nil, problem.Invalid.Errorf("metadata: %w", err)
	}
	var after time.Time
	if text := query.Get("startedAfter"); text != "" {
		if after, err = time.Parse(time.RFC3339, text); err != nil {
			return nil, problem.Invalid.Errorf("startedAfter: %w", err)
		}
	}
	inState, err := stateFilter(query)
	if err != nil {
		return nil, err
	}
	// E2B's clients escape each key and value twice.
	plain := func(text string) string {
		unescaped, _ := url.PathUnescape(text)
		return cmp.Or(unescaped, text)
	}
	return func(v *sandboxView) bool {
		for key := range metadata {
			if value, ok := v.Metadata[plain(key)]; !ok || value != plain(metadata.Get(key)) {
				return false
			}
		}
		is := func(parameter string, values ...string) bool {
			wanted := query.Get(parameter)
			return wanted == "" || slices.Contains(values, wanted)
		}
		return inState(v) &&
			!v.StartedAt.Before(after.Truncate(time.Millisecond)) &&
			is("template", v.TemplateID, v.SnapshotID) &&
			is("name", v.Name) &&
			is("parent", v.Parent)
	}, nil
}

func listSandboxes(c call) (any, error) {
	query := c.URL.Query()
	if c.URL.Path == "/sandboxes" {
		query.Set("state", "running")
	}
	query.Set("template", c.plainName(query.Get("template")))
	matches, err := sandboxFilter(query)
	if err != nil {
		return nil, err
	}
	return page(c, func() (entries []entry, _ error) {
		items, err := c.list(c.Context())
		remains := c.remains(c.Context())
		total := 0
		for _, s := range items {
			view := c.view(&s)
			if !matches(view) {
				continue
			}
			if view.Status == api.StateFailed {
				view.Reason += remains(&s)
			}
			if view.State == "running" && view.Status != api.StateFailed {
				total++
			}
			entries = append(entries, entry{position(&s), view})
		}
		c.w.Header().Set(totalHeader, strconv.Itoa(total))
		return entries, err
	})
}

// isCalled reports whether a snapshot has an ID or a name. A name without a tag matches every tag.
func (t *tenant) isCalled(s *api.Snapshot, name string) bool {
	alias := t.plainName(s.Spec.Alias)
	if !strings.Contains(name, ":") {
		alias, _, _ = strings.Cut(alias, ":")
	}
	name = t.plainName(name)
	return name == s.Name || name == alias && alias != ""
}

func listSnapshots(c call) (any, error) {
	query := c.URL.Query()
	sandbox := query.Get("sandboxID")
	name := query.Get("name")
	if s, err := c.find(c.Context(), sandbox); err == nil { // Snapshots outlive their sandbox, so it need not exist.
		sandbox = s.Name
	}
	return page(c, func() (entries []entry, _ error) {
		items, err := c.snapshots(c.Context())
		for _, s := range items {
			otherSandbox := sandbox != "" && sandbox != s.Spec.Sandbox
			otherName := name != "" && !c.isCalled(&s, name)
			if !otherSandbox && !otherName {
				entries = append(entries, entry{position(&s), viewSnapshot(&s)})
			}
		}
		return entries, err
	})
}
