package gateway

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	maxPage = 100
	// keepListing is how old a listing may be when a further page is cut from it. Without
	// it, each page would read all objects, and a whole listing would take quadratic time.
	keepListing = 10 * time.Second
	maxListings = 64
	// totalHeader says how many running sandboxes a listing has on all of its pages.
	totalHeader = "X-Total-Running"
)

// position returns a key that sorts objects by age. It is also the token for the page after the object.
func position(o api.Object) string {
	created := o.GetCreationTimestamp().Time
	switch o := o.(type) {
	case *api.Sandbox:
		created = o.Created()
	case *api.Snapshot:
		created = o.Status.Stored.Taken.Time
	}
	return created.UTC().Format("20060102150405.000000-") + o.GetName()
}

// newestFirst returns objects in descending order of their positions.
func newestFirst[T any, P resource.Pointer[T]](items []T) []T {
	type placed struct {
		position string
		item     *T
	}
	order := make([]placed, len(items))
	for i := range items {
		order[i] = placed{position(P(&items[i])), &items[i]}
	}
	slices.SortFunc(order, func(a, b placed) int { return strings.Compare(b.position, a.position) })
	sorted := make([]T, len(items))
	for i, p := range order {
		sorted[i] = *p.item
	}
	return sorted
}

// An entry is one item of a listing, as the client sees it.
type entry struct {
	position string
	view     any
}

// A listing is the whole answer to a query, in the order that was asked for.
type listing struct {
	query   string
	entries []entry
	// total is the value of totalHeader, which each page repeats.
	total string
}

// page answers a request for one page of a listing, and sets the token for the next. list
// returns the whole listing, newest first. It is not called if an earlier page has just done so.
func page(c call, list func() ([]entry, error)) ([]any, error) {
	query := c.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, problem.Invalid.Errorf("limit must be from 1 to %d", maxPage)
	}
	direction := -1
	switch order := query.Get("order"); order {
	case "asc":
		direction = 1
	case "desc", "":
	default:
		return nil, problem.Invalid.Errorf("order is %.20q, and must be asc or desc", order)
	}
	token := query.Get("nextToken")
	query.Del("nextToken")
	asked := c.URL.Path + "?" + query.Encode()

	kept, _ := c.listings.Get(c.namespace)
	whole, _ := kept.(listing)
	if token == "" || whole.query != asked {
		whole = listing{query: asked}
		if whole.entries, err = list(); err != nil {
			return nil, err
		}
		whole.total = c.w.Header().Get(totalHeader)
		if direction == 1 {
			slices.Reverse(whole.entries)
		}
		if len(whole.entries) > limit {
			c.listings.Add(c.namespace, whole, keepListing)
		} else {
			c.listings.Remove(c.namespace)
		}
	}
	if whole.total != "" {
		c.w.Header().Set(totalHeader, whole.total)
	}
	entries := whole.entries
	if token != "" {
		first := sort.Search(len(entries), func(i int) bool {
			return strings.Compare(entries[i].position, token) == direction
		})
		entries = entries[first:]
	}
	if len(entries) > limit {
		entries = entries[:limit]
		c.w.Header().Set("X-Next-Token", entries[limit-1].position)
	}
	views := make([]any, len(entries))
	for i, e := range entries {
		views[i] = e.view
	}
	return views, nil
}
