package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/capability"
)

func (a *app) capabilityCatalog() capability.Catalog {
	return capability.Catalog{Dir: a.config.CapabilityDir()}
}

func (a *app) capability() *cobra.Command {
	cmd := group("capability", "Define what restricted pods may be granted")
	cmd.AddCommand(a.applyCapabilities(), a.listCapabilities(), a.removeCapabilities(), a.denials())
	return cmd
}

func (a *app) applyCapabilities() *cobra.Command {
	cmd := &cobra.Command{Use: "apply -f FILE", Short: "Create or replace the Capabilities and Secrets of a file, for running pods too", Args: cobra.NoArgs}
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "a file in YAML, or - for standard input")
	dryRun := cmd.Flags().Bool("dry-run", false, "only check the file, and print its capabilities in JSON")
	_ = cmd.MarkFlagRequired("filename") // It exists.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var all capability.File
		for _, path := range *paths {
			file, err := a.readCapabilities(cmd, path)
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
			all.Capabilities, all.Secrets = append(all.Capabilities, file.Capabilities...), append(all.Secrets, file.Secrets...)
		}
		if *dryRun {
			return printJSON(cmd.OutOrStdout(), append([]capability.Capability{}, all.Capabilities...))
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

func (a *app) readCapabilities(cmd *cobra.Command, path string) (capability.File, error) {
	text, err := readDocuments(cmd, path)
	if err != nil {
		return capability.File{}, err
	}
	file, err := capability.Parse(text, a.namespace)
	for _, name := range file.Names() {
		if err == nil {
			err = a.checkNamespace(cmd, name.Namespace, name.Name)
		}
	}
	return file, err
}

func (a *app) removeCapabilities() *cobra.Command {
	return &cobra.Command{
		Use: "rm NAME|secret/NAME...", Short: "Remove capabilities, from running pods too, or secrets", Args: cobra.MinimumNArgs(1),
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
	// Spec is nil for one that a pod was granted, and that has been removed since.
	Spec *capability.Spec `json:"spec"`
	// Held is true for one that a pod has only until a command ends.
	Held bool `json:"held,omitempty"`
}

func (a *app) listCapabilities() *cobra.Command {
	cmd := &cobra.Command{Use: "ls [POD]", Short: "List the capabilities of the namespace, or those that a pod has", Args: cobra.MaximumNArgs(1)}
	format := formatFlag(cmd)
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
			held = slices.DeleteFunc(grants.GetHeld(), func(name string) bool { return slices.Contains(grants.GetGranted(), name) })
			a.namespace, names = pod.Namespace, append(grants.GetGranted(), held...)
		}
		stored, err := a.capabilityCatalog().Load(a.namespace)
		if err != nil {
			return err
		} else if len(args) == 0 {
			names = slices.Sorted(maps.Keys(stored.Capabilities))
		}
		list, rows := []capabilityInfo{}, [][]string{{"NAME", "EGRESS", "HTTP", "INGRESS", "SECRETS"}}
		for _, name := range names {
			info := capabilityInfo{Name: capability.Name{Namespace: a.namespace, Name: name}, Held: slices.Contains(held, name)}
			grant, _ := capability.ParseGrant(name) // The shim has checked it.
			if spec, ok := stored.Capabilities[grant.Name]; ok {
				info.Spec = &spec
			}
			list, rows = append(list, info), append(rows, info.row())
		}
		return format.print(cmd.OutOrStdout(), list, rows)
	}
	return cmd
}

func (c capabilityInfo) row() []string {
	name := c.Name.Name
	if c.Spec == nil {
		return []string{name + " (removed)", "-", "-", "-", "-"}
	} else if c.Held {
		name += " (held)"
	}
	var egress, http, ingress, secrets []string
	for _, e := range c.Spec.Egress {
		if egress = slices.Concat(egress, texts(e.Hosts), texts(e.CIDRs)); e.Internet {
			egress = append(egress, "the internet")
		}
	}
	for _, h := range c.Spec.HTTP {
		if http = append(http, texts(h.Hosts)...); h.Credential != nil {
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

func brief(list []string) string {
	const shown = 3
	switch list = slices.Compact(list); {
	case len(list) == 0:
		return "-"
	case len(list) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(list[:shown], ","), len(list)-shown)
	}
	return strings.Join(list, ",")
}
