package nodeapi

import (
	"context"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
)

func TestANodeRefusesCallsForAnother(t *testing.T) {
	r := newRig(t)
	secret := r.issue(r.authority, t.TempDir(), ServerName)
	copied, cancel := context.WithCancel(t.Context())
	cancel()
	r.check(secret.KeepCopy(copied, string(r.server), "one.example"))

	r.client.Name = "one.example"
	r.check(r.client.Remove(t.Context(), podName))
	r.client.Name = "two.example"
	for method, err := range callAll(t.Context(), r.client) {
		r.fails(method, err, problem.Unavailable, `"two.example" leads to the node "one.example"`)
		r.equal("whether "+method+" is unsent", Unsent(err), false)
	}
}

func TestACallToANodeThatIsDownIsUnsent(t *testing.T) {
	r := newRig(t)
	r.stop()
	r.check(poll.Until(t.Context(), time.Minute, "the node to stop", func() (bool, error) {
		_, err := r.client.Mirror(t.Context(), Mirror{})
		return Unsent(err) && problem.Unavailable.Is(err), nil
	}))
}
