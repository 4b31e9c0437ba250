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

const seatVersion = 1

// A seat is the record of one child at a keeper.
type seat struct {
	Version int            `json:"version"`
	Domain  uint32         `json:"domainId"`
	Size    quantity.Bytes `json:"bytes"`
}

func (k Keepers) seatFile(keeper, child uuid.UUID) string {
	return filepath.Join(k.dir(keeper), child.String())
}

func (k Keepers) record(keeper, child uuid.UUID, s seat) error {
	s.Version = seatVersion
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(k.dir(keeper), 0o700); err != nil {
		return err
	}
	return os.WriteFile(k.seatFile(keeper, child), text, 0o600)
}

func (k Keepers) seat(keeper, child uuid.UUID) (s seat, err error) {
	text, err := os.ReadFile(k.seatFile(keeper, child))
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	if err == nil && s.Version != seatVersion {
		err = fmt.Errorf("%s has format %d, and this release reads format %d", k.seatFile(keeper, child), s.Version, seatVersion)
	}
	return s, err
}

func (k Keepers) seated(keeper uuid.UUID, domain uint32) bool {
	children, _ := block.UUIDs(k.dir(keeper)) // A keeper that has just gone has none.
	return slices.ContainsFunc(children, func(child uuid.UUID) bool {
		s, err := k.seat(keeper, child)
		return err == nil && s.Domain == domain
	})
}

// of finds the keeper at which a child has its seat.
func (k Keepers) of(child uuid.UUID) (uuid.UUID, error) {
	ids, err := block.UUIDs(k.root())
	if err != nil {
		return uuid.Nil, err
	}
	for _, id := range ids {
		if _, err := os.Stat(k.seatFile(id, child)); err == nil {
			return id, nil
		}
	}
	return uuid.Nil, fmt.Errorf("the zone has no keeper: %w", errdefs.ErrNotFound)
}

// firstRef finds a domain in a keeper's report.
func firstRef(report string, domain uint32) (first uint32, ok bool) {
	for field := range strings.FieldsSeq(report) {
		if number, found := strings.CutPrefix(field, fmt.Sprint(domain, ":")); found {
			n, err := strconv.ParseUint(number, 10, 32)
			return uint32(n), err == nil
		}
	}
	return 0, false
}

// find returns a child's keeper and seat, and its loan if that has been made.
func (k Keepers) find(child uuid.UUID) (keeper hypervisor.Lender, s seat, loan *agent.Loan, err error) {
	id, err := k.of(child)
	if err != nil {
		return nil, s, nil, err
	}
	if s, err = k.seat(id, child); err != nil {
		return nil, s, nil, err
	}
	if keeper, err = k.Hypervisor.Lender(id); err != nil {
		return nil, s, nil, fmt.Errorf("the keeper has gone: %w", err)
	}
	info, err := keeper.Info()
	if err != nil {
		return nil, s, nil, err
	}
	report, err := keeper.Ask(childrenKey)
	if first, ok := firstRef(report, s.Domain); ok {
		loan = &agent.Loan{Keeper: info.ID, FirstGrant: first}
	} else if info.State.Ended() {
		err = fmt.Errorf("the keeper has %s: %w", info.State, errdefs.ErrNotFound)
	}
	return keeper, s, loan, err
}

// Loan returns what a child needs to map its keeper's frames. It waits for up
// to limit while the keeper is loading them.
func (k Keepers) Loan(ctx context.Context, child uuid.UUID, limit time.Duration) (loan *agent.Loan, err error) {
	err = poll.Until(ctx, limit, "the keeper", func() (bool, error) {
		if _, _, loan, err = k.find(child); loan == nil && err == nil {
			time.Sleep(min(limit, 100*time.Millisecond)) // All children are asking xenstored.
		}
		return loan != nil, err
	})
	return loan, err
}

// Shared returns how much of its keeper's memory a child has mapped, by Xen's
// record of the grants. That record goes with the keeper.
func (k Keepers) Shared(child uuid.UUID) (quantity.Bytes, error) {
	keeper, s, loan, err := k.find(child)
	var size quantity.Bytes
	if loan != nil && err == nil {
		size, err = keeper.Lent(loan.GetFirstGrant(), uint32(s.Size/hypervisor.PageSize))
	}
	if errdefs.IsNotFound(err) {
		return 0, nil
	}
	return size, err
}
