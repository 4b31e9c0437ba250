package gateway

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// yieldTimeout is how long a new sandbox waits for a rival to give up the name that both have asked for.
const yieldTimeout = 5 * time.Second

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// findByName returns the sandbox that has a name and has not ended.
func (t *tenant) findByName(ctx context.Context, name string) (*api.Sandbox, error) {
	list, err := t.list(ctx)
	if err != nil {
		return nil, err
	}
	list = slices.DeleteFunc(list, func(s api.Sandbox) bool { return s.Spec.Alias != name })
	switch len(list) {
	case 0:
		return nil, t.missing(ctx, name)
	case 1:
		return &list[0], nil
	}
	return nil, problem.Invalid.Errorf(
		"both %s and %s have the name %q: use an ID, or kill one of them", list[0].Name, list[1].Name, name)
}

// rivals returns the IDs of the other sandboxes that go by a new sandbox's name.
func (t *tenant) rivals(ctx context.Context, s *api.Sandbox) (ids []string, _ error) {
	list, err := t.list(ctx)
	for _, other := range list {
		if other.Name != s.Name && (other.Spec.Alias == s.Spec.Alias || other.Name == s.Spec.Alias) {
			ids = append(ids, other.Name)
		}
	}
	return ids, err
}

func errNameTaken(name, id string) error {
	return problem.Exists.Errorf("the name %q belongs to the sandbox %s: use that one, or kill it first", name, id)
}

// checkName fails if a new sandbox's name is malformed or in use.
func (t *tenant) checkName(ctx context.Context, s *api.Sandbox) error {
	switch name := s.Spec.Alias; {
	case name == "":
		return nil
	case !validName.MatchString(name):
		return problem.Invalid.Errorf("%.70q is not a name of up to 63 letters, digits and ._-", name)
	case name == "metrics":
		return problem.Invalid.Errorf("the name %q is reserved, because GET /sandboxes/metrics is a route", name)
	}
	rivals, err := t.rivals(ctx, s)
	if len(rivals) > 0 {
		return errNameTaken(s.Spec.Alias, rivals[0])
	}
	return err
}

// settleName withdraws a sandbox that has just been created, unless it alone has its name. Another
// request may have passed checkName at the same time, also at another replica.
//
// A sandbox keeps its name only once it has seen no rival, so two can never keep the same. If two see
// each other, the one with the higher ID yields. The other waits for that, but not for long, because
// its rival may have looked earlier and kept the name.
func (t *tenant) settleName(ctx context.Context, s *api.Sandbox) error {
	if s.Spec.Alias == "" {
		return nil
	}
	// The name must be settled even if the client has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var rivals []string
	err := poll.Until(ctx, yieldTimeout, "the name", func() (done bool, err error) {
		rivals, err = t.rivals(ctx, s)
		return len(rivals) == 0 || slices.Min(rivals) < s.Name, err
	})
	if len(rivals) > 0 {
		err = errNameTaken(s.Spec.Alias, slices.Min(rivals))
	}
	if err == nil {
		return nil
	}
	withdrawErr := t.withdraw(ctx, s.Name, "it could not start: "+err.Error())
	return errors.Join(err, withdrawErr)
}
