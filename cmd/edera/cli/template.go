package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

func (a *app) resources() resource.Files { return resource.Files{Dir: a.config.ResourceDir()} }

func (a *app) template() *cobra.Command {
	cmd := ui.Group("template", "Manage the templates from which this node's gateway creates sandboxes")
	remove := removeResources[api.SandboxTemplate](a, "Remove templates, leaving their sandboxes running")
	cmd.AddCommand(a.applyTemplates(), a.listTemplates(), a.templateLogs(), remove)
	return cmd
}

func (a *app) applyTemplates() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or replace the SandboxTemplates in files",
		Long: `Create or replace the SandboxTemplates in YAML files.

If a file has a mistake, nothing is applied. The default capabilities of each
template must exist, so apply those first.`,
		Example: "  edera template apply -f template.yaml",
		Args:    cobra.NoArgs,
	}
	paths := filesFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "only validate the files, and print their templates as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var templates []*api.SandboxTemplate
		err := readFiles(cmd, *paths, func(text []byte) error {
			parsed, err := a.parseTemplates(cmd, text)
			templates = append(templates, parsed...)
			return err
		})
		if err != nil {
			return err
		}
		if *dryRun {
			return ui.PrintJSON(cmd.OutOrStdout(), templates)
		}
		for _, t := range templates {
			if t.Spec.Pod != nil {
				return problem.Unsupported.Errorf("template %s/%s: spec.pod needs a cluster", t.Namespace, t.Name)
			}
		}
		if err := a.checkDefaults(templates); err != nil {
			return err
		}
		for _, t := range templates {
			replaceSpec := func(old *api.SandboxTemplate) error {
				old.Spec = t.Spec
				return nil
			}
			_, err := resource.Change(cmd.Context(), a.resources(), t.Namespace, t.Name, replaceSpec)
			if problem.NotFound.Is(err) {
				err = a.resources().Create(cmd.Context(), t)
			}
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "template %s/%s\n", t.Namespace, t.Name)
		}
		return nil
	}
	return cmd
}

// checkDefaults refuses a template with a default capability that does not exist, since none of its sandboxes could start.
func (a *app) checkDefaults(templates []*api.SandboxTemplate) error {
	namespaces := map[string]*capability.Namespace{}
	for _, t := range templates {
		if namespaces[t.Namespace] == nil {
			stored, err := a.capabilityCatalog().Load(t.Namespace)
			if err != nil {
				return err
			}
			namespaces[t.Namespace] = stored
		}
		for _, name := range t.Spec.Capabilities.Default {
			if _, ok := namespaces[t.Namespace].Capabilities[name]; !ok {
				return problem.NotFound.Errorf("template %s/%s: spec.capabilities.default: there is no capability %q "+
					`in its namespace: create it first with "edera capability apply"`, t.Namespace, t.Name, name)
			}
		}
	}
	return nil
}

func (a *app) parseTemplates(cmd *cobra.Command, text []byte) ([]*api.SandboxTemplate, error) {
	var templates []*api.SandboxTemplate
	add := func(d *document.Object[api.SandboxTemplateSpec]) {
		templates = append(templates, &api.SandboxTemplate{
			ObjectMeta: metav1.ObjectMeta{Namespace: d.Metadata.Namespace, Name: d.Metadata.Name},
			Spec:       *d.Spec,
		})
	}
	kind := document.Of(api.GroupVersion.String(), "SandboxTemplate", add)
	if err := document.Read(text, a.namespace, kind); err != nil {
		return nil, err
	}
	for _, t := range templates {
		if err := a.checkNamespace(cmd, t.Namespace, t.Name); err != nil {
			return nil, err
		}
	}
	return templates, nil
}

func (a *app) listTemplates() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the templates of the namespace", Args: cobra.NoArgs}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var list api.SandboxTemplateList
		if err := a.resources().List(cmd.Context(), a.namespace, &list); err != nil {
			return err
		}
		rows := [][]string{strings.Fields("NAME IMAGE MEMORY DEFAULT ALLOWED AGE STANDBY BUILD")}
		for _, t := range list.Items {
			_, limit := t.Spec.Memory.Bytes()
			build, err := a.buildPhase(cmd.Context(), &t)
			if err != nil {
				return err
			}
			rows = append(rows, []string{
				t.Name, t.Spec.Image, limit.String(),
				brief(t.Spec.Capabilities.Default), brief(t.Spec.Capabilities.Allowed), ui.Age(t.CreationTimestamp.Time),
				fmt.Sprint(t.Spec.Standby), build,
			})
		}
		return format.Print(cmd.OutOrStdout(), list.Items, rows)
	}
	return cmd
}

// removeResources returns an "rm" command for one kind of resource. The command removes
// nothing if one of the names does not exist.
func removeResources[T any, P resource.Pointer[T]](a *app, short string) *cobra.Command {
	cmd := &cobra.Command{Use: "rm NAME...", Short: short, Args: cobra.MinimumNArgs(1)}
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		var objects []P
		for _, name := range names {
			o, err := resource.Get[T, P](cmd.Context(), a.resources(), a.namespace, name)
			if err != nil {
				return err
			}
			objects = append(objects, o)
		}
		for _, o := range objects {
			if err := a.resources().Delete(cmd.Context(), o); problem.NotFound.Ignore(err) != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}
