package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/node/criclient"
	api "github.com/edera-shim/edera/proto/capability/v1"
	"github.com/edera-shim/edera/shim/client"
)

// ExitStatus is the error of a command that has run in a pod, and failed.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// each changes a pod's grants, one name at a time. args has the pod, and then the names.
func (a *app) each(ctx context.Context, args []string, change func(client.Client, context.Context, string) (*api.Grants, error)) error {
	pod, err := a.pod(args[0])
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
		Use: "revoke POD NAME...", Short: "Take capabilities from a running pod, and cut their connections", Args: cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd.Context(), args, client.Client.Revoke)
		},
	}
}

func (a *app) grant() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grant POD NAME... [-- COMMAND...]",
		Short: "Give a running pod capabilities, for good or for the length of one command",
		Args:  cobra.MinimumNArgs(2),
	}
	container := cmd.Flags().StringP("container", "c", "", "the container for the command, if the pod has several")
	interactive := cmd.Flags().BoolP("stdin", "i", false, "pass standard input on to the command")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash < 0 && *container == "" && !*interactive {
			return a.each(cmd.Context(), args, client.Client.Grant)
		} else if dash < 2 || dash == len(args) {
			return errors.New("a command goes after POD, NAME and --")
		}
		pod, err := a.pod(args[0])
		if err != nil {
			return err
		}
		node, err := criclient.Connect(a.machine, a.config.ContainerdAddress)
		if err != nil {
			return err
		}
		defer node.Close()
		command := criclient.Command{Pod: pod.ID, Container: *container, Args: args[dash:], Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
		if *interactive {
			command.Stdin = cmd.InOrStdin()
		}
		return a.shim(pod).Hold(cmd.Context(), args[1:dash], func() error {
			status, err := node.Run(cmd.Context(), command)
			if err == nil && status != 0 {
				return ExitStatus(status)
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
	cmd := &cobra.Command{Use: "denials POD", Short: "List what a pod was refused, oldest first", Args: cobra.ExactArgs(1)}
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pod, err := a.pod(args[0])
		if err != nil {
			return err
		}
		denials, err := a.shim(pod).Denials(cmd.Context())
		if err != nil {
			return err
		}
		list, rows, unlisted := []denialInfo{}, [][]string{{"LAST", "COUNT", "KIND", "TARGET", "REASON"}}, denials.GetTotal()
		add := func(last string, d denialInfo) {
			list, rows = append(list, d), append(rows, []string{last, fmt.Sprint(d.Count), d.Kind, d.Target, d.Reason})
		}
		for _, d := range denials.GetDenials() {
			last := d.GetLast().AsTime()
			add(age(last), denialInfo{d.GetKind(), d.GetTarget(), d.GetReason(), d.GetCount(), d.GetFirst().AsTime(), last})
			unlisted -= d.GetCount()
		}
		if unlisted > 0 {
			add("-", denialInfo{Kind: "other", Target: "-", Reason: "there were too many to list", Count: unlisted})
		}
		return format.print(cmd.OutOrStdout(), list, rows)
	}
	return cmd
}
