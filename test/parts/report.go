package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

type outcome string

const (
	passed       outcome = "passed"
	passedBefore outcome = "passed before"
	failed       outcome = "FAILED"
	notRun       outcome = "NOT RUN"
)

type result struct {
	name    string
	outcome outcome
	// setUp is the time spent on building and booting, and tests is the rest.
	setUp, tests time.Duration
	note         string
}

// report prints the table of results, and returns an error unless every part has passed.
func report(out io.Writer, results []result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(r result) {
		setUp := r.setUp.Round(time.Second)
		fmt.Fprintf(table, "%s\t%s\t%v\t%v\t%s\n", r.name, r.outcome, r.tests.Round(time.Second), setUp, r.note)
	}
	fmt.Fprint(table, "\nPART\tRESULT\tTIME\tSET-UP\t\n")
	total := result{name: "total"}
	var bad []string
	for _, r := range results {
		if r.note == "" && r.tests > maxMinutes*time.Minute {
			r.note = fmt.Sprintf("over %d minutes", maxMinutes)
		}
		row(r)
		total.tests += r.tests
		total.setUp += r.setUp
		if r.outcome != passed && r.outcome != passedBefore {
			bad = append(bad, r.name)
		}
	}
	row(total)
	if err := table.Flush(); err != nil {
		return err
	}
	if len(bad) > 0 {
		return fmt.Errorf("these parts have not passed: %v", bad)
	}
	return nil
}

// list prints the parts, each with its estimated time.
func list(out io.Writer, parts []part) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "PART\tTESTS\n")
	for _, p := range parts {
		fmt.Fprintf(table, "%s\t%s\n", p.name, p.about)
	}
	return table.Flush()
}
