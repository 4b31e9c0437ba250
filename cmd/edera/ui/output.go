package ui

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/internal/printable"
)

// Format is the value of the flag -o.
type Format string

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*Format) Type() string { return "format" }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if value != "table" && value != "json" {
		return fmt.Errorf("%q is neither table nor json", value)
	}
	*f = Format(value)
	return nil
}

// FormatFlag adds the flag -o to a command.
func FormatFlag(cmd *cobra.Command) *Format {
	f := Format("table")
	cmd.Flags().VarP(&f, "output", "o", "the output format: table or json")
	Choices(cmd, "output", "table", "json")
	return &f
}

// Choices makes a shell offer some words for a flag.
func Choices(cmd *cobra.Command, flag string, words ...string) {
	// This fails only for a flag that does not exist, which then has nothing to complete.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

// IsJSON reports whether the user has asked for JSON.
func (f *Format) IsJSON() bool { return *f == "json" }

var oneLine = strings.NewReplacer("\n", " ", "\t", " ")

// Print writes value as JSON or rows as a table, depending on the format.
func (f *Format) Print(w io.Writer, value any, rows [][]string) error {
	if f.IsJSON() {
		return PrintJSON(w, value)
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = oneLine.Replace(printable.Text(cell))
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// PrintJSON writes a value. It escapes every character that a terminal could act on, of which
// package json knows only those of ASCII.
func PrintJSON(w io.Writer, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, r := range string(text) {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, out.String())
	return err
}

// Age formats the time that has passed since an instant, in a single unit.
func Age(since time.Time) string {
	switch d := time.Since(since); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0fs", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0fm", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0fh", d.Hours())
	default:
		return fmt.Sprintf("%.0fd", d.Hours()/24)
	}
}
