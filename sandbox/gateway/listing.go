package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const maxPage = 100

// position returns a key that sorts objects by age. It is also the token for the page after the object.
func position(o api.Object) string {
	created := o.GetCreationTimestamp().Time
	if s, ok := o.(*api.Snapshot); ok {
		created = s.Status.Stored.Taken.Time
	}
	return created.UTC().Format("20060102150405.000000-") + o.GetName()
}

// page cuts one page from a list that has the newest first, and sets the token for the next.
func page[T any, P interface {
	*T
	api.Object
}](w http.ResponseWriter, query url.Values, items []T) ([]T, error) {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, problem.Invalid.Errorf("limit must be from 1 to %d", maxPage)
	}
	direction := -1
	switch order := query.Get("order"); order {
	case "asc":
		direction = 1
		slices.Reverse(items)
	case "desc", "":
	default:
		return nil, problem.Invalid.Errorf("order is %.20q, and must be asc or desc", order)
	}
	if token := query.Get("nextToken"); token != "" {
		items = slices.DeleteFunc(items, func(item T) bool {
			return strings.Compare(position(P(&item)), token) != direction
		})
	}
	if len(items) > limit {
		items = items[:limit]
		w.Header().Set("X-Next-Token", position(P(&items[limit-1])))
	}
	return items, nil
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
	states := strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	for _, state := range states {
		if state != "running" && state != "paused" {
			return nil, problem.Invalid.Errorf("state has %.20q, which is neither running nor paused", state)
		}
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
		return (len(states) == 0 || slices.Contains(states, v.State)) &&
			!v.StartedAt.Before(after.Truncate(time.Second)) &&
			cmp.Or(query.Get("template"), v.TemplateID) == v.TemplateID
	}, nil
}

func listSandboxes(c call) (any, error) {
	query := c.URL.Query()
	if c.URL.Path == "/sandboxes" {
		query.Set("state", "running")
	}
	matches, err := sandboxFilter(query)
	if err != nil {
		return nil, err
	}
	items, err := c.list(c.Context())
	if err != nil {
		return nil, err
	}
	items = slices.DeleteFunc(items, func(s api.Sandbox) bool { return !matches(c.view(&s)) })
	items, err = page(c.w, query, items)
	views := []*sandboxView{}
	for _, s := range items {
		views = append(views, c.view(&s))
	}
	return views, err
}

func listSnapshots(c call) (any, error) {
	items, err := c.snapshots(c.Context())
	if err != nil {
		return nil, err
	}
	query := c.URL.Query()
	sandbox := query.Get("sandboxID")
	name := query.Get("name")
	items = slices.DeleteFunc(items, func(s api.Snapshot) bool {
		otherSandbox := sandbox != "" && sandbox != s.Spec.Sandbox
		otherName := name != "" && name != s.Spec.Alias && name != s.Name
		return otherSandbox || otherName
	})
	items, err = page(c.w, query, items)
	views := []snapshotView{}
	for _, s := range items {
		views = append(views, viewSnapshot(&s))
	}
	return views, err
}
