package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/sandbox/client"
)

func create() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create [TEMPLATE|SNAPSHOT]",
		Short: "Start a sandbox, and print its id",
		Long: `Start a sandbox from a template or a snapshot, and print its id. The default is
the template base. A sandbox that is idle for its timeout is suspended, and wakes
on its next use. It stays until you kill it.`,
		Example:           "  edera sandbox create --name dev --memory 2Gi",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: complete(sourceNames),
	}
	r := client.Create{RenewOnUse: true}
	flags := cmd.Flags()
	flags.StringVar(&r.Name, "name", "", "a name that works in place of the id")
	flags.StringVar(&r.Image, "image", "", "another image that the template allows")
	flags.Int32Var(&r.CPUs, "cpus", 0, "the number of CPUs")
	flags.StringVar(&r.Memory, "memory", "", "the memory limit, such as 2Gi")
	flags.Var((*seconds)(&r.Timeout), "timeout", "how long the sandbox may be idle (default the template's)")
	flags.StringSliceVar(&r.Capabilities, "capability", nil, "grant this capability too (can be repeated)")
	closed := flags.Bool("no-default-capabilities", false, "leave out the template's default capabilities")
	doomed := flags.Bool("kill-on-timeout", false, "kill the sandbox at its timeout, instead of suspending it")
	r.Env = pairsFlag(cmd, "env", "e", "set a variable for all commands")
	r.Metadata = pairsFlag(cmd, "metadata", "", "attach a key and a value")
	format := ui.FormatFlag(cmd)
	return onRun(cmd, func(ctx context.Context, s session, args []string) error {
		if len(args) > 0 {
			r.Template = args[0]
		}
		r.Defaults = !*closed
		r.SuspendOnTimeout = !*doomed
		r.WakeAfterTimeout = !*doomed
		var made client.SandboxInfo
		err := s.await(ctx, "starting a sandbox", func() (err error) {
			made, err = s.Create(ctx, r)
			return err
		})
		if err != nil {
			return err
		}
		return format.Print(s.out, made, [][]string{{made.ID}})
	})
}

func list() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ls [SANDBOX...]",
		Short:             "List the sandboxes, newest first",
		ValidArgsFunction: completeEach(sandboxNames),
	}
	states := cmd.Flags().StringSlice("state", nil, "only those that are pending, running, suspended or failed")
	ui.Choices(cmd, "state", "pending", "running", "suspended", "failed")
	metadata := pairsFlag(cmd, "metadata", "", "only those that have this key and value")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only the ids")
	format := ui.FormatFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("quiet", "output")
	return onRun(cmd, func(ctx context.Context, s session, ids []string) error {
		all, err := s.sandboxes(ctx, ids, *states)
		if err != nil {
			return err
		}
		all = slices.DeleteFunc(all, func(each client.SandboxInfo) bool { return !metadata.within(each.Metadata) })
		var rows [][]string
		if !*quiet {
			rows = append(rows, []string{"ID", "NAME", "STATE", "TEMPLATE", "AGE", "PARENT", "REASON"})
		}
		for _, b := range all {
			row := []string{b.ID, cmp.Or(b.Name, "-"), b.Status, b.Template, ui.Age(b.StartedAt), cmp.Or(b.Parent, "-"), b.Reason}
			if *quiet {
				row = row[:1]
			}
			rows = append(rows, row)
		}
		return format.Print(s.out, all, rows)
	})
}

func (p pairs) within(others map[string]string) bool {
	for key, value := range p {
		if theirs, found := others[key]; !found || theirs != value {
			return false
		}
	}
	return true
}

// sandboxes returns those of some sandboxes that have one of some states. Each list stands for all if it is empty.
func (s session) sandboxes(ctx context.Context, ids, states []string) ([]client.SandboxInfo, error) {
	if len(ids) == 0 {
		return s.List(ctx, states...)
	}
	found := []client.SandboxInfo{}
	for _, id := range ids {
		each, err := s.Get(ctx, id)
		if err != nil {
			return nil, err
		}
		if len(states) == 0 || slices.Contains(states, each.Status) {
			found = append(found, each)
		}
	}
	return found, nil
}

func fork() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fork SANDBOX",
		Short: "Start copies of a sandbox, with its running processes",
		Long: `Start copies of a sandbox, and print the id of each as it comes up. If some
copies fail, the others keep running and the exit status is 1.`,
		Example:           "  edera sandbox fork dev --count 4 --snapshot before-trials",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete(sandboxNames),
	}
	var r client.Fork
	cmd.Flags().Int32Var(&r.Count, "count", 1, "the number of copies")
	cmd.Flags().StringSliceVar(&r.Capabilities, "capability", nil, "grant this capability to the copies (can be repeated)")
	keepAs := cmd.Flags().String("snapshot", "", "keep the fork's snapshot under this name")
	r.Env = pairsFlag(cmd, "env", "e", "set a variable for the copies' new commands")
	r.Metadata = pairsFlag(cmd, "metadata", "", "attach a key and a value to the copies")
	format := ui.FormatFlag(cmd)
	return onRun(cmd, func(ctx context.Context, s session, args []string) error {
		if *keepAs != "" {
			r.Keep = &client.NewSnapshot{Name: *keepAs}
		}
		children := []client.SandboxInfo{}
		err := s.await(ctx, fmt.Sprintf("forking %s", args[0]), func() error {
			return s.Fork(ctx, args[0], r, func(child client.SandboxInfo) {
				children = append(children, child)
				if !format.IsJSON() {
					fmt.Fprintln(s.out, child.ID)
				}
			})
		})
		return errors.Join(err, format.Print(s.out, children, nil))
	})
}

func suspend() *cobra.Command {
	return forEach("suspend", "Save sandboxes, and free their memory", "suspending", (*client.Client).Suspend)
}

func resume() *cobra.Command {
	return forEach("resume", "Let suspended sandboxes go on", "resuming", (*client.Client).Resume)
}

func kill() *cobra.Command {
	return forEach("kill", "End sandboxes for good. Their snapshots stay.", "killing", (*client.Client).Kill)
}

// forEach returns a command that acts on each of its arguments, even after one has failed.
func forEach(name, short, doing string, act func(*client.Client, context.Context, string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:               name + " SANDBOX...",
		Short:             short,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeEach(sandboxNames),
	}
	return onRun(cmd, func(ctx context.Context, s session, ids []string) (err error) {
		for _, id := range ids {
			err = errors.Join(err, s.await(ctx, doing+" "+id, func() error { return act(s.Client, ctx, id) }))
			if ctx.Err() != nil {
				break
			}
		}
		return err
	})
}
