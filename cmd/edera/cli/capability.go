package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/cmd/edera/ui"
)

func (a *app) capabilityCatalog() capability.Catalog {
	return capability.Catalog{Dir: a.config.CapabilityDir()}
}

func (a *app) capability() *cobra.Command {
	cmd := ui.Group("capability", "Manage the capabilities that restricted pods can be granted")
	cmd.AddCommand(a.applyCapabilities(), a.listCapabilities(), a.removeCapabilities(), a.denials())
	return cmd
}

func (a *app) applyCapabilities() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or replace the Capabilities and Secrets in files",
		Long: `Create or replace the Capabilities and Secrets in YAML files.

The change also applies to running pods, and closes any connection that is no
longer allowed. If a file has a mistake, nothing is applied.`,
		Example: `  edera capability apply -f github.yaml
  edera capability apply -f github.yaml --dry-run`,
		Args: cobra.NoArgs,
	}
	paths := filesFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "only validate the files, and print their capabilities as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var all capability.File
		err := readFiles(cmd, *paths, func(text []byte) error {
			file, err := a.parseCapabilities(cmd, text)
			all.Capabilities = append(all.Capabilities, file.Capabilities...)
			all.Secrets = append(all.Secrets, file.Secrets...)
			return err
		})
		if err != nil {
			return err
		}
		if *dryRun {
			return ui.PrintJSON(cmd.OutOrStdout(), append([]capability.Capability{}, all.Capabilities...))
		}
		namespaces, err := a.capabilityCatalog().Apply(all)
		if err != nil {
			return err
		}
		for _, secret := range all.Secrets {
			fmt.Fprintln(cmd.OutOrStdout(), "secret", secret.Name)
		}
		for _, c := range all.Capabilities {
			fmt.Fprintln(cmd.OutOrStdout(), "capability", c.Name)
		}
		return a.shims().ReloadAll(cmd.Context(), namespaces...)
	}
	return cmd
}

func (a *app) parseCapabilities(cmd *cobra.Command, text []byte) (capability.File, error) {
	file, err := capability.Parse(text, a.namespace)
	if err != nil {
		return capability.File{}, err
	}
	for _, name := range file.Names() {
		if err := a.checkNamespace(cmd, name.Namespace, name.Name); err != nil {
			return capability.File{}, err
		}
	}
	return file, nil
}

func (a *app) removeCapabilities() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME|secret/NAME...",
		Short: "Remove capabilities or secrets",
		Long: `Remove capabilities or secrets.

Running pods lose a removed capability at once. A secret cannot be removed while
a capability uses it.`,
		Example: "  edera capability rm talk-to-github secret/github-token",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var capabilities, secrets []string
			for _, arg := range args {
				if name, ok := strings.CutPrefix(arg, "secret/"); ok {
					secrets = append(secrets, name)
				} else {
					capabilities = append(capabilities, arg)
				}
			}
			if err := a.capabilityCatalog().Remove(a.namespace, capabilities, secrets); err != nil {
				return err
			}
			return a.shims().ReloadAll(cmd.Context(), a.namespace)
		},
	}
}

// capabilityInfo is a row of "edera capability ls". Programs rely on its JSON.
type capabilityInfo struct {
	capability.Name
	// Spec is nil if the capability was removed after it was granted to the pod.
	Spec *capability.Spec `json:"spec"`
	// Held is true if the pod has the capability only until a command ends.
	Held bool `json:"held,omitempty"`
}

func (a *app) listCapabilities() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls [POD]",
		Short: "List the capabilities of the namespace, or of one pod",
		Long: `List the capabilities of the namespace, or those granted to one pod.

In a pod's list, "(held)" marks a capability that the pod has only until a
command ends, and "(removed)" marks one that no longer exists.

` + podHelp,
		Args: cobra.MaximumNArgs(1),
	}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var names, held []string
		if len(args) == 1 {
			pod, err := a.pod(args[0])
			if err != nil {
				return err
			}
			grants, err := a.shim(pod).Grants(cmd.Context())
			if err != nil {
				return err
			}
			granted := grants.GetGranted()
			held = slices.DeleteFunc(grants.GetHeld(), func(name string) bool { return slices.Contains(granted, name) })
			names = slices.Concat(granted, held)
			a.namespace = pod.Namespace
		}
		stored, err := a.capabilityCatalog().Load(a.namespace)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			names = slices.Sorted(maps.Keys(stored.Capabilities))
		}
		list := []capabilityInfo{}
		rows := [][]string{{"NAME", "EGRESS", "HTTP", "INGRESS", "SECRETS"}}
		for _, name := range names {
			info := capabilityInfo{
				Name: capability.Name{Namespace: a.namespace, Name: name},
				Held: slices.Contains(held, name),
			}
			grant, _ := capability.ParseGrant(name) // The shim has already validated the name.
			if spec, ok := stored.Capabilities[grant.Name]; ok {
				info.Spec = &spec
			}
			list = append(list, info)
			rows = append(rows, info.row())
		}
		return format.Print(cmd.OutOrStdout(), list, rows)
	}
	return cmd
}

func (c capabilityInfo) row() []string {
	name := c.Name.Name
	if c.Spec == nil {
		return []string{name + " (removed)", "-", "-", "-", "-"}
	}
	if c.Held {
		name += " (held)"
	}
	var egress, http, ingress, secrets []string
	for _, e := range c.Spec.Egress {
		egress = slices.Concat(egress, texts(e.Hosts), texts(e.CIDRs))
		if e.Internet {
			egress = append(egress, "the internet")
		}
	}
	for _, h := range c.Spec.HTTP {
		http = append(http, texts(h.Hosts)...)
		if h.Credential != nil {
			secrets = append(secrets, h.Credential.SecretKeyRef.Name)
		}
	}
	for _, i := range c.Spec.Ingress {
		ingress = append(ingress, texts(i.CIDRs)...)
	}
	return []string{name, brief(egress), brief(http), brief(ingress), brief(secrets)}
}

func texts[T any](values []T) (list []string) {
	for _, value := range values {
		list = append(list, fmt.Sprint(value))
	}
	return list
}

// brief formats a list for a table cell. It shows the first few items and counts the rest.
func brief(list []string) string {
	const shown = 3
	list = slices.Compact(list)
	switch {
	case len(list) == 0:
		return "-"
	case len(list) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(list[:shown], ","), len(list)-shown)
	}
	return strings.Join(list, ",")
}
