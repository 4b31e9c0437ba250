package remote

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/sandbox/client"
)

func logs() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "logs SANDBOX",
		Short:             "Print a sandbox's latest commands, their output and their ends",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete(sandboxNames),
	}
	following := cmd.Flags().BoolP("follow", "f", false, "go on printing, which keeps the sandbox awake")
	format := ui.FormatFlag(cmd)
	return onRun(cmd, func(ctx context.Context, s session, args []string) error {
		var cursor logCursor
		for {
			entries, err := s.Logs(ctx, args[0], cursor.millis)
			if err == nil {
				err = s.printLog(cursor.advance(entries), format, *following)
			}
			if !*following {
				return err
			}
			if err != nil {
				return problem.Cancelled.Ignore(err) // An interrupt is the usual end.
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(time.Second):
			}
		}
	})
}

// A logCursor is a place in a log. Its millisecond may get more entries, so it counts those that it has seen.
type logCursor struct {
	millis int64
	seen   int
}

// advance takes the entries from the cursor's millisecond on, and returns those that are new.
func (c *logCursor) advance(entries []client.LogEntry) []client.LogEntry {
	unseen := []client.LogEntry{}
	skip := c.seen
	for _, e := range entries {
		millis := e.Time.UnixMilli()
		if millis == c.millis && skip > 0 {
			skip--
			continue
		}
		if millis != c.millis {
			*c = logCursor{millis: millis}
		}
		c.seen++
		unseen = append(unseen, e)
	}
	return unseen
}

// printLog prints JSON as one list or, if more may follow, as one object for each entry.
func (s session) printLog(entries []client.LogEntry, format *ui.Format, following bool) (err error) {
	if format.IsJSON() && !following {
		return ui.PrintJSON(s.out, entries)
	}
	for _, e := range entries {
		if format.IsJSON() {
			err = ui.PrintJSON(s.out, e)
		} else {
			_, err = fmt.Fprint(s.out, logLines(e))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// logLines begins each line with its source, so that no output can pose as a command.
func logLines(e client.LogEntry) string {
	var out strings.Builder
	for line := range strings.Lines(printable.Text(e.Message)) {
		fmt.Fprintf(&out, "%s %5s %-7s %s\n", e.Time.Local().Format(time.TimeOnly), e.Fields.PID, e.Fields.Source, strings.TrimSuffix(line, "\n"))
	}
	return out.String()
}
