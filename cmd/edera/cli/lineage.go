package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/census"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// snapshotInfo is a row of "edera snapshot ls". Programs rely on its JSON.
type snapshotInfo struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	ID        string `json:"id"`
	// Parent is the name of the nearest ancestor that still exists.
	Parent       string          `json:"parent"`
	Pod          string          `json:"pod"`
	PodID        string          `json:"podId"`
	Mode         hypervisor.Mode `json:"virtBackend"`
	Suspended    bool            `json:"suspended"`
	Created      time.Time       `json:"created"`
	SharedBytes  quantity.Bytes  `json:"sharedBytes"`
	PrivateBytes quantity.Bytes  `json:"privateBytes"`
	// Error says why the snapshot cannot be used.
	Error string `json:"error,omitempty"`

	ancestors []string
}

func (a *app) describeSnapshot(s *snapshot.Snapshot) (info snapshotInfo, err error) {
	info = snapshotInfo{
		Name:      s.Name,
		Namespace: s.Namespace,
		ID:        s.ID,
		Pod:       s.Pod.Config.Value.GetMetadata().GetName(),
		PodID:     s.Pod.ID,
		Mode:      s.Zone.Mode,
		Suspended: s.Suspended,
		Created:   s.Created,
		ancestors: s.Ancestors,
	}
	info.SharedBytes, info.PrivateBytes, err = census.Sizes(a.machine, s)
	return info, err
}

// snapshots lists the snapshots of the namespace, oldest first. A damaged snapshot is
// listed with its error.
func (a *app) snapshots() ([]snapshotInfo, error) {
	names, err := a.catalog.Names(a.namespace)
	infos := []snapshotInfo{}
	for _, name := range names {
		var info snapshotInfo
		err := a.withSnapshot(name, func(s *snapshot.Snapshot) (err error) {
			info, err = a.describeSnapshot(s)
			return err
		})
		if errdefs.IsNotFound(err) {
			continue
		}
		if err != nil {
			info = snapshotInfo{Name: name, Namespace: a.namespace, Error: err.Error()}
		}
		infos = append(infos, info)
	}
	link(infos)
	return infos, err
}

// link sorts snapshots by age and sets the parent of each. A parent always comes earlier
// in the list, so even forged ancestors cannot form a cycle.
func link(infos []snapshotInfo) {
	slices.SortStableFunc(infos, func(a, b snapshotInfo) int { return a.Created.Compare(b.Created) })
	names := map[string]string{}
	for i, info := range infos {
		nearest := slices.IndexFunc(info.ancestors, func(id string) bool { return names[id] != "" })
		if nearest >= 0 {
			infos[i].Parent = names[info.ancestors[nearest]]
		}
		names[info.ID] = info.Name
	}
}

// tree returns the rows of all snapshots, each under its parent.
func tree(infos []snapshotInfo) (rows [][]string) {
	children := map[string][]snapshotInfo{}
	for _, info := range infos {
		children[info.Parent] = append(children[info.Parent], info)
	}
	var addBelow func(parent, indent string)
	addBelow = func(parent, indent string) {
		for i, info := range children[parent] {
			branch, below := "├─ ", "│  "
			if parent == "" {
				branch, below = "", ""
			} else if i == len(children[parent])-1 {
				branch, below = "└─ ", "   "
			}
			rows = append(rows, info.row(indent+branch))
			// The indentation stops growing, or the output for a long chain would grow with its square.
			addBelow(info.Name, fmt.Sprintf("%.*s", maxIndent, indent+below))
		}
	}
	addBelow("", "")
	return rows
}

// maxIndent is the width of 32 levels of the tree.
const maxIndent = 32 * 3

// row returns the snapshot's table row. prefix draws its branch of the tree.
func (s snapshotInfo) row(prefix string) []string {
	note := ""
	if s.Suspended {
		note = "suspended"
	} else if s.Error != "" {
		return []string{prefix + s.Name, "-", "-", "-", "-", "-", s.Error}
	}
	return []string{
		prefix + s.Name, s.Pod, string(s.Mode), s.SharedBytes.String(), s.PrivateBytes.String(), ui.Age(s.Created), note,
	}
}

func (a *app) snapshotList() *cobra.Command {
	var output *ui.Format
	list := func(context.Context, []string) error {
		infos, err := a.snapshots()
		if err != nil {
			return err
		}
		header := [][]string{strings.Fields("NAME POD TYPE SHARED PRIVATE AGE NOTE")}
		return output.Print(a.out, infos, append(header, tree(infos)...))
	}
	cmd := a.storeCommand(list, &cobra.Command{
		Use:   "ls",
		Short: "List the snapshots of the namespace",
		Long: `List the snapshots of the namespace, each under its nearest ancestor.

PRIVATE is the disk space that removing the snapshot would free. SHARED is the
space that it shares with other snapshots, pods and images.`,
		Args: cobra.NoArgs,
	})
	output = ui.FormatFlag(cmd)
	return cmd
}

func (a *app) snapshotInspect() *cobra.Command {
	cmd := a.storeCommand(a.byAnyName(a.inspect), &cobra.Command{
		Use:   "inspect NAME",
		Short: "Print a snapshot's manifest and sizes as JSON",
		Args:  cobra.ExactArgs(1),
	})
	cmd.Flags().StringP("output", "o", "json", "the output format: only json is available")
	return cmd
}

func (a *app) inspect(_ context.Context, args []string) error {
	return a.withSnapshot(args[0], func(s *snapshot.Snapshot) error {
		shared, private, err := census.Sizes(a.machine, s)
		if err != nil {
			return fmt.Errorf("measure the snapshot: %w", err)
		}
		// The private key of the pod's certificate authority must not be printed.
		if authority := s.Pod.Authority; authority != nil {
			authority.Key = pki.Key{}
		}
		return ui.PrintJSON(a.out, struct {
			*snapshot.Manifest
			SharedBytes  quantity.Bytes `json:"sharedBytes"`
			PrivateBytes quantity.Bytes `json:"privateBytes"`
		}{s.Manifest, shared, private})
	})
}
