package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

func (a *app) resources() resource.Files { return resource.Files{Dir: a.config.ResourceDir()} }

func (a *app) template() *cobra.Command {
	cmd := group("template", "Define what this node's gateway makes sandboxes of")
	cmd.AddCommand(a.applyTemplates(), a.listTemplates(), removeResources[api.SandboxTemplate](a, "Remove templates; their sandboxes go on"))
	return cmd
}

func (a *app) applyTemplates() *cobra.Command {
	cmd := &cobra.Command{Use: "apply -f FILE", Short: "Create or replace the SandboxTemplates of a file", Args: cobra.NoArgs}
	path := cmd.Flags().StringP("filename", "f", "", "a file in YAML, or - for standard input")
	dryRun := cmd.Flags().Bool("dry-run", false, "only check the file, and print its templates in JSON")
	_ = cmd.MarkFlagRequired("filename") // It exists.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		templates, err := a.readTemplates(cmd, *path)
		if err != nil {
			return fmt.Errorf("%s: %w", *path, err)
		} else if *dryRun {
			return printJSON(cmd.OutOrStdout(), templates)
		}
		for _, t := range templates {
			_, err := resource.Change(cmd.Context(), a.resources(), t.Namespace, t.Name, func(old *api.SandboxTemplate) error { old.Spec = t.Spec; return nil })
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

func (a *app) readTemplates(cmd *cobra.Command, path string) (templates []*api.SandboxTemplate, err error) {
	text, err := readDocuments(cmd, path)
	if err != nil {
		return nil, err
	}
	err = document.Read(text, a.namespace, document.Of(api.GroupVersion.String(), "SandboxTemplate", func(d *document.Object[api.SandboxTemplateSpec]) {
		templates = append(templates, &api.SandboxTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: d.Metadata.Namespace, Name: d.Metadata.Name}, Spec: *d.Spec})
	}))
	for _, t := range templates {
		if err == nil {
			err = a.checkNamespace(cmd, t.Namespace, t.Name)
		}
	}
	return templates, err
}

func (a *app) listTemplates() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the templates of the namespace", Args: cobra.NoArgs}
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var list api.SandboxTemplateList
		if err := a.resources().List(cmd.Context(), a.namespace, &list); err != nil {
			return err
		}
		rows := [][]string{strings.Fields("NAME IMAGE MEMORY DEFAULT ALLOWED AGE")}
		for _, t := range list.Items {
			_, limit := t.Spec.Memory.Bytes()
			rows = append(rows, []string{t.Name, t.Spec.Image, limit.String(), brief(t.Spec.Capabilities.Default), brief(t.Spec.Capabilities.Allowed), age(t.CreationTimestamp.Time)})
		}
		return format.print(cmd.OutOrStdout(), list.Items, rows)
	}
	return cmd
}

// removeResources removes all that it is given, or none if one is absent.
func removeResources[T any, P resource.Pointer[T]](a *app, short string) *cobra.Command {
	return &cobra.Command{Use: "rm NAME...", Short: short, Args: cobra.MinimumNArgs(1), RunE: func(cmd *cobra.Command, names []string) error {
		var objects []P
		for _, name := range names {
			o, err := resource.Get[T, P](cmd.Context(), a.resources(), a.namespace, name)
			if objects = append(objects, o); err != nil {
				return err
			}
		}
		for _, o := range objects {
			if err := a.resources().Delete(cmd.Context(), o); problem.NotFound.Ignore(err) != nil {
				return err
			}
		}
		return nil
	}}
}
