package engine

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// line is a turns with one place. Its sandboxes are named NAMESPACE/KEY/NAME, and are urgent if that ends in "!".
type line struct {
	turns
	order []string
}

func named(name string) *api.Sandbox {
	parts := strings.Split(name, "/")
	s := &api.Sandbox{}
	s.Namespace, s.Name, s.UID = parts[0], name, types.UID(name)
	s.Labels = map[string]string{api.KeyLabel: parts[1]}
	return s
}

func (l *line) join(names ...string) {
	for _, name := range names {
		woken := func(o api.Object) { l.order = append(l.order, o.GetName()) }
		if l.take(named(name), strings.HasSuffix(name, "!"), 1, woken) {
			l.order = append(l.order, name)
		}
	}
}

func (l *line) finishOne() { l.leave(named(l.order[len(l.order)-1])) }

func TestOrderOfTurns(t *testing.T) {
	for arrivals, want := range map[string]string{
		"a/k/1 a/k/2 a/k/3 b/k/1 b/k/2 c/k/1": "a/k/1 b/k/1 c/k/1 a/k/2 b/k/2 a/k/3",
		"a/k/1 a/k/2 a/l/1 a/m/1 b/k/1 b/k/2": "a/k/1 b/k/1 a/l/1 b/k/2 a/m/1 a/k/2",
		"a/k/1 a/k/2 b/k/1 a/k/3!":            "a/k/1 a/k/3! b/k/1 a/k/2",
	} {
		var l line
		l.join(strings.Fields(arrivals)...)
		for range strings.Fields(arrivals) {
			l.finishOne()
		}
		assert.Equal(t, "the order for "+arrivals, strings.Join(l.order, " "), want)
		assert.Equal(t, "what is left", len(l.holding)+len(l.waiting)+len(l.served), 0)
	}
}

func TestUrgentTurnsStarveNoNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l line
		l.join("a/k/1!", "b/k/1", "a/k/2!", "a/k/3!")
		l.finishOne()
		time.Sleep(patience + time.Second)
		l.finishOne()
		assert.Equal(t, "the order", l.order, []string{"a/k/1!", "a/k/2!", "b/k/1"})
	})
}

func TestALongTurnStopsKeepingOthersWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l line
		l.join("a/k/1", "b/k/1")
		time.Sleep(turnLength + time.Second)
		l.join("b/k/1")
		assert.Equal(t, "the order", l.order, []string{"a/k/1", "b/k/1"})
	})
}
