// Command parts runs the parts of "make test-all". For the other targets it
// checks that RUN has picked a test. The Makefile calls it from the root of the
// checkout, and passes its variables in the environment.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const usage = `usage: parts COMMAND

  list               list the parts
  run                run the parts that PART names, or all; it also reads FORCE, RUN, TUNED and POOL
  go COMMAND...      run verbose Go tests or benchmarks, and fail unless one that RUN matches has run
  pytest COMMAND...  run pytest, and fail unless a test has run`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "parts:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	switch {
	case slices.Equal(args, []string{"list"}):
		return list(os.Stdout, parts)
	case slices.Equal(args, []string{"run"}):
		return runParts(ctx)
	case len(args) > 1 && args[0] == "go":
		return step{args[1:], goProof(os.Getenv("RUN"))}.run(ctx, execute, os.Stdout)
	case len(args) > 1 && args[0] == "pytest":
		return step{args[1:], pytestProof}.run(ctx, execute, os.Stdout)
	}
	return errors.New(usage)
}

func runParts(ctx context.Context) error {
	chosen, err := choose(parts, os.Getenv("PART"))
	if err != nil {
		return err
	}
	if os.Getenv("RUN") != "" && len(chosen) == len(parts) {
		return errors.New("RUN picks among the tests of a part, so name one with PART")
	}
	cache := os.Getenv("EDERA_CACHE")
	if cache == "" {
		return errors.New(`EDERA_CACHE is not set: run "make test-all"`)
	}
	r := runner{
		root:    ".",
		stamps:  filepath.Join(cache, "passed"),
		variant: fmt.Sprintf("TUNED=%t POOL=%s", isOn("TUNED"), os.Getenv("POOL")),
		run:     os.Getenv("RUN"),
		force:   isOn("FORCE"),
		out:     os.Stdout,
		execute: execute,
	}
	return report(os.Stdout, r.runAll(ctx, chosen))
}

func isOn(variable string) bool {
	value := os.Getenv(variable)
	return value != "" && value != "0"
}

// choose returns the named parts in the table's order, or all if none is named. Spaces or commas separate the names.
func choose(parts []part, text string) ([]part, error) {
	names := strings.Fields(strings.ReplaceAll(text, ",", " "))
	if len(names) == 0 {
		return parts, nil
	}
	var known []string
	var chosen []part
	for _, p := range parts {
		known = append(known, p.name)
		if slices.Contains(names, p.name) {
			chosen = append(chosen, p)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no part %q; the parts are: %s", name, strings.Join(known, " "))
		}
	}
	return chosen, nil
}
