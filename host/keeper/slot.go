package keeper

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/snapshotter/block"
)

const slotVersion = 1

// A slot records that a child uses a keeper. It is a JSON file in the keeper's directory.
type slot struct {
	Version int `json:"version"`
	// Domain is 0 until the child has been admitted.
	Domain uint32         `json:"domainId"`
	Size   quantity.Bytes `json:"bytes"`
}

func (k Keepers) slotFile(keeper, child uuid.UUID) string {
	return filepath.Join(k.dir(keeper), child.String())
}

func (k Keepers) writeSlot(keeper, child uuid.UUID, s slot) error {
	s.Version = slotVersion
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(k.dir(keeper), 0o700); err != nil {
		return err
	}
	return os.WriteFile(k.slotFile(keeper, child), text, 0o600)
}

func (k Keepers) readSlot(keeper, child uuid.UUID) (slot, error) {
	path := k.slotFile(keeper, child)
	text, err := os.ReadFile(path)
	if err != nil {
		return slot{}, err
	}
	var s slot
	if err := json.Unmarshal(text, &s); err != nil {
		return slot{}, err
	}
	if s.Version != slotVersion {
		return slot{}, fmt.Errorf("%s has format %d, and this release reads format %d", path, s.Version, slotVersion)
	}
	return s, nil
}

// hasSlot reports whether one of a keeper's slots belongs to the given domain.
func (k Keepers) hasSlot(keeper uuid.UUID, domain uint32) bool {
	children, _ := block.UUIDs(k.dir(keeper)) // A keeper that was just removed has no children.
	return slices.ContainsFunc(children, func(child uuid.UUID) bool {
		s, err := k.readSlot(keeper, child)
		return err == nil && s.Domain == domain
	})
}

// keeperOf finds the keeper at which a child has a slot.
func (k Keepers) keeperOf(child uuid.UUID) (uuid.UUID, error) {
	ids, err := block.UUIDs(k.root())
	if err != nil {
		return uuid.Nil, err
	}
	for _, id := range ids {
		if _, err := os.Stat(k.slotFile(id, child)); err == nil {
			return id, nil
		}
	}
	return uuid.Nil, fmt.Errorf("the zone has no keeper: %w", errdefs.ErrNotFound)
}

// firstRef returns a domain's first grant reference from a keeper's report, which is a list
// of DOMAIN:REFERENCE pairs.
func firstRef(report string, domain uint32) (first uint32, ok bool) {
	for field := range strings.FieldsSeq(report) {
		if number, found := strings.CutPrefix(field, fmt.Sprint(domain, ":")); found {
			n, err := strconv.ParseUint(number, 10, 32)
			return uint32(n), err == nil
		}
	}
	return 0, false
}

// find returns a child's keeper and slot. It also returns the child's shared mapping, which
// is nil until the keeper has created the child's grant references.
func (k Keepers) find(child uuid.UUID) (keeper hypervisor.Lender, s slot, mapping *agent.Loan, err error) {
	id, err := k.keeperOf(child)
	if err != nil {
		return nil, s, nil, err
	}
	if s, err = k.readSlot(id, child); err != nil {
		return nil, s, nil, err
	}
	if keeper, err = k.Hypervisor.Lender(id); err != nil {
		return nil, s, nil, fmt.Errorf("find the keeper's domain: %w", err)
	}
	info, err := keeper.Info()
	if err != nil {
		return nil, s, nil, err
	}
	report, err := keeper.Ask(childrenKey)
	if first, ok := firstRef(report, s.Domain); ok {
		mapping = &agent.Loan{Keeper: info.ID, FirstGrant: first}
	} else if info.State.Ended() {
		err = fmt.Errorf("the keeper has %s: %w", info.State, errdefs.ErrNotFound)
	}
	return keeper, s, mapping, err
}

// Loan returns the shared mapping that a child needs to map its keeper's frames. It waits
// for at most limit while the keeper loads them.
func (k Keepers) Loan(ctx context.Context, child uuid.UUID, limit time.Duration) (*agent.Loan, error) {
	var mapping *agent.Loan
	err := poll.Until(ctx, limit, "the keeper", func() (_ bool, err error) {
		_, _, mapping, err = k.find(child)
		if mapping == nil && err == nil {
			// Poll slowly, because all of the children are querying xenstored at once.
			time.Sleep(min(limit, 100*time.Millisecond))
		}
		return mapping != nil, err
	})
	return mapping, err
}

// Shared returns how much of its keeper's memory a child has mapped, according to the
// keeper's grant table in Xen. It returns zero once the keeper, and so the table, is gone.
func (k Keepers) Shared(child uuid.UUID) (quantity.Bytes, error) {
	keeper, s, mapping, err := k.find(child)
	var size quantity.Bytes
	if mapping != nil && err == nil {
		size, err = keeper.Lent(mapping.GetFirstGrant(), uint32(s.Size/hypervisor.PageSize))
	}
	if errdefs.IsNotFound(err) {
		return 0, nil
	}
	return size, err
}
