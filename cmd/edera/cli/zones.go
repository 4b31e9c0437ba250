package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/node/census"
)

func (a *app) ls() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the zones of this node",
		Long: `List the zones of all namespaces, or of the namespace that -n gives.

PRIVATE is the memory that only this zone holds. SHARED is the memory that it
shares with other children of the same snapshot.`,
		Args: cobra.NoArgs,
	}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := a.machine.OpenHypervisor()
		if err != nil {
			return err
		}
		defer h.Close()
		var namespace string
		if cmd.Flags().Changed("namespace") {
			namespace = a.namespace
		}
		zones, err := census.Zones(h, a.config, namespace)
		if err != nil {
			return err
		}
		rows := [][]string{strings.Fields("POD NAMESPACE NAME STATE DOMAIN TYPE VCPUS PRIVATE SHARED ADDRESS AGE")}
		for _, z := range zones {
			rows = append(rows, zoneRow(z))
		}
		return format.Print(cmd.OutOrStdout(), zones, rows)
	}
	return cmd
}

// running reports whether a pod's domain exists. It returns true if Xen cannot be asked.
func (a *app) running(r record.Record) bool {
	h, err := a.machine.OpenHypervisor()
	if err != nil {
		return true
	}
	defer h.Close()
	_, err = h.Lookup(record.DomainID(a.config, r.Zone()))
	return !errdefs.IsNotFound(err)
}

func zoneRow(z census.Entry) []string {
	domain, addresses := "-", "-"
	if z.DomainID != 0 {
		domain = strconv.Itoa(int(z.DomainID))
	}
	if len(z.Addresses) > 0 {
		addresses = strings.Trim(fmt.Sprint(z.Addresses), "[]")
	}
	return []string{
		fmt.Sprintf("%.13s", z.ID), z.Namespace, z.Name, z.State, domain, string(z.Mode),
		strconv.Itoa(z.VCPUs), z.PrivateBytes.String(), z.SharedBytes.String(), addresses, ui.Age(z.Created),
	}
}

func (a *app) logs() *cobra.Command {
	return &cobra.Command{
		Use:   "logs POD",
		Short: "Print the console log of a pod's zone",
		Long: `Print the console log of a pod's zone: the most recent messages of its kernel
and of edera-init. For the output of a container, use "crictl logs" or
"kubectl logs".

` + podHelp,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := a.pod(args[0])
			if err != nil {
				return err
			}
			text, err := console.Read(record.Dir(a.config, r.Zone()))
			if err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), text)
			return err
		},
	}
}
