package cli

import (
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/xen"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/console"
	"github.com/edera-shim/edera/shim/record"
)

// zoneInfo is a row of "edera ls". Programs rely on its JSON.
type zoneInfo struct {
	ID          string          `json:"id"`
	Namespace   string          `json:"namespace"`
	Name        string          `json:"name"`
	State       string          `json:"state"`
	Domain      string          `json:"domain"`
	DomainID    uint32          `json:"domainId,omitempty"`
	Mode        hypervisor.Mode `json:"virtBackend"`
	VCPUs       int             `json:"vcpus"`
	MemoryBytes quantity.Bytes  `json:"memoryBytes"`
	Addresses   []netip.Addr    `json:"addresses"`
	Created     time.Time       `json:"created"`
	Sandbox     string          `json:"sandbox"`
	Restricted  bool            `json:"restricted"`
}

func (a *app) ls() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the zones of all namespaces, or of the one given", Args: cobra.NoArgs}
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := xen.Open()
		if err != nil {
			return err
		}
		defer h.Close()
		records, err := record.List(a.config)
		if err != nil {
			return err
		}
		zones := []zoneInfo{}
		rows := [][]string{{"POD", "NAMESPACE", "NAME", "STATE", "DOMAIN", "TYPE", "VCPUS", "MEMORY", "ADDRESS", "AGE"}}
		for _, r := range records {
			if cmd.Flags().Changed("namespace") && r.Namespace != a.namespace {
				continue
			}
			z, err := describe(h, r)
			if err != nil {
				return err
			}
			zones, rows = append(zones, z), append(rows, z.row())
		}
		return format.print(cmd.OutOrStdout(), zones, rows)
	}
	return cmd
}

func describe(h hypervisor.Hypervisor, r record.Record) (zoneInfo, error) {
	z := zoneInfo{
		ID: r.ID, Namespace: r.Namespace, Name: r.Name, State: "stopped", Domain: r.Domain, Mode: r.Mode,
		Addresses: append([]netip.Addr{}, r.Addresses...), Created: r.Created, Sandbox: r.Sandbox, Restricted: r.Restricted,
	}
	domain, err := h.Lookup(r.UUID())
	var info hypervisor.Info
	if err == nil {
		info, err = domain.Info()
	}
	if errdefs.IsNotFound(err) {
		return z, nil
	}
	z.State, z.DomainID, z.VCPUs, z.MemoryBytes = string(info.State), info.ID, info.VCPUs, info.Memory
	return z, err
}

// running errs on the side of yes.
func (*app) running(r record.Record) bool {
	h, err := xen.Open()
	if err != nil {
		return true
	}
	defer h.Close()
	_, err = h.Lookup(r.UUID())
	return !errdefs.IsNotFound(err)
}

func (z zoneInfo) row() []string {
	domain, addresses := "-", "-"
	if z.DomainID != 0 {
		domain = strconv.Itoa(int(z.DomainID))
	}
	if len(z.Addresses) > 0 {
		addresses = strings.Trim(fmt.Sprint(z.Addresses), "[]")
	}
	return []string{
		fmt.Sprintf("%.13s", z.ID), z.Namespace, z.Name, z.State, domain, string(z.Mode),
		strconv.Itoa(z.VCPUs), z.MemoryBytes.String(), addresses, age(z.Created),
	}
}

func (a *app) logs() *cobra.Command {
	return &cobra.Command{
		Use:   "logs POD",
		Short: "Print the console of a pod's zone",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := a.pod(args[0])
			if err != nil {
				return err
			}
			text, err := console.Read(record.Dir(a.config, r.UUID()))
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), text)
			}
			return err
		},
	}
}
