package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/edera-shim/edera/host/config"
)

func nodeConfig(t testing.TB) config.Config { return must(config.Load())(t) }

// writeConfig never shows edera-node half a file.
func writeConfig(t testing.TB, text string) {
	check(t, os.WriteFile(config.DefaultPath+".new", []byte(text), 0o644))
	check(t, os.Rename(config.DefaultPath+".new", config.DefaultPath))
}

// editConfig changes the node's configuration for the rest of a test.
func editConfig(t testing.TB, edit func(text string) string) {
	before := readFile(t, config.DefaultPath)
	t.Cleanup(func() { writeConfig(t, before) })
	writeConfig(t, edit(before))
}

// reconfigure adds keys to one of its tables.
func reconfigure(t testing.TB, table, keys string) {
	editConfig(t, func(text string) string {
		head, rest, _ := strings.Cut(text, "["+table+"]\n")
		return head + "[" + table + "]\n" + keys + "\n" + rest
	})
}
