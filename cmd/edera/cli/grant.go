package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/node/criclient"
	api "github.com/edera-shim/edera/proto/capability/v1"
	"github.com/edera-shim/edera/shim/client"
)

// grantChange is client.Client.Grant or client.Client.Revoke.
type grantChange func(client.Client, context.Context, string) (*api.Grants, error)

// changeGrants applies change to the pod args[0] for each name in args[1:]. It attempts
// every name and reports every failure.
func (a *app) changeGrants(ctx context.Context, args []string, change grantChange, instead remedy) error {
	pod, err := a.ownPod(ctx, args[0], instead)
	if err != nil {
		return err
	}
	for _, name := range args[1:] {
		_, failure := change(a.shim(pod), ctx, name)
		err = errors.Join(err, failure)
	}
	return err
}

func (a *app) revoke() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke POD NAME...",
		Short: "Revoke capabilities from a running pod",
		Long: `Revoke capabilities from a running pod, and close the connections that the pod
is no longer allowed to have.

` + podHelp,
		Example: "  edera revoke web talk-to-github",
		Args:    cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.changeGrants(cmd.Context(), args, client.Client.Revoke, toRevoke)
		},
	}
}

func (a *app) grant() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grant POD NAME... [-- COMMAND...]",
		Short: "Grant capabilities to a running pod",
		Long: `Grant capabilities to a running pod. The pod keeps them until they are revoked.

With a COMMAND, edera runs it in the pod and grants the capabilities only until
it ends. During that time every process in the pod has them. edera exits with
the command's exit status.

NAME@HOST or NAME@CIDR grants only the part of a capability that allows that
destination.

` + podHelp,
		Example: `  edera grant web talk-to-github
  edera grant web talk-to-github -- git pull`,
		Args: cobra.MinimumNArgs(2),
	}
	container := cmd.Flags().StringP("container", "c", "", "the container for the command, if the pod has several")
	interactive := cmd.Flags().BoolP("stdin", "i", false, "pass standard input to the command")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash < 0 && *container == "" && !*interactive {
			return a.changeGrants(cmd.Context(), args, client.Client.Grant, toGrant)
		}
		if dash < 2 || dash == len(args) {
			return errors.New("to run a command, use the form: edera grant POD NAME... -- COMMAND [ARG...]")
		}
		pod, err := a.ownPod(cmd.Context(), args[0], toGrant)
		if err != nil {
			return err
		}
		node, err := criclient.Connect(a.machine, a.config.ContainerdAddress)
		if err != nil {
			return err
		}
		defer node.Close()
		command := criclient.Command{
			Pod:       pod.ID,
			Container: *container,
			Args:      args[dash:],
			Stdout:    cmd.OutOrStdout(),
			Stderr:    cmd.ErrOrStderr(),
		}
		if *interactive {
			command.Stdin = cmd.InOrStdin()
		}
		return a.shim(pod).Hold(cmd.Context(), args[1:dash], func() error {
			status, err := node.Run(cmd.Context(), command)
			if err == nil && status != 0 {
				return ui.ExitStatus(status)
			}
			return err
		})
	}
	return cmd
}

// denialInfo is a row of "edera capability denials". Programs rely on its JSON.
type denialInfo struct {
	Kind   string    `json:"kind"`
	Target string    `json:"target"`
	Reason string    `json:"reason"`
	Count  uint64    `json:"count"`
	First  time.Time `json:"first,omitzero"`
	Last   time.Time `json:"last,omitzero"`
}

func (a *app) denials() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "denials POD",
		Short: "List the network requests that a pod was denied",
		Long:  "List the network requests that a restricted pod was denied, oldest first.\n\n" + podHelp,
		Args:  cobra.ExactArgs(1),
	}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pod, err := a.pod(args[0])
		if err != nil {
			return err
		}
		denials, err := a.shim(pod).Denials(cmd.Context())
		if err != nil {
			return err
		}
		list := []denialInfo{}
		rows := [][]string{{"LAST", "COUNT", "KIND", "TARGET", "REASON"}}
		add := func(last string, d denialInfo) {
			list = append(list, d)
			rows = append(rows, []string{last, fmt.Sprint(d.Count), d.Kind, d.Target, d.Reason})
		}
		unlisted := denials.GetTotal()
		for _, d := range denials.GetDenials() {
			info := denialInfo{
				Kind:   d.GetKind(),
				Target: d.GetTarget(),
				Reason: d.GetReason(),
				Count:  d.GetCount(),
				First:  d.GetFirst().AsTime(),
				Last:   d.GetLast().AsTime(),
			}
			add(ui.Age(info.Last), info)
			unlisted -= d.GetCount()
		}
		if unlisted > 0 {
			add("-", denialInfo{Kind: "other", Target: "-", Reason: "there were too many to list", Count: unlisted})
		}
		return format.Print(cmd.OutOrStdout(), list, rows)
	}
	return cmd
}
