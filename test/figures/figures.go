// Package figures turns the samples of a benchmark into medians, and ratios
// that it holds against goals. It asserts nothing.
package figures

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Key names what has been measured, and of what.
type Key struct {
	Measure string `json:"measure"`
	Subject string `json:"subject"`
}

// Series has a sample from each round.
type Series struct {
	Key
	Unit    string    `json:"unit"`
	Samples []float64 `json:"samples"`
	Median  float64   `json:"median"`
	// earlier is set for a series that Resume has read.
	earlier bool
}

// Goal bounds the median of one series over that of another.
type Goal struct {
	Name string `json:"name"`
	Of   Key    `json:"of"`
	// Over is zero for a bound on Of itself.
	Over    Key     `json:"over,omitzero"`
	Bound   float64 `json:"bound"`
	AtLeast bool    `json:"atLeast,omitempty"`
}

// Result is a goal whose series a run has.
type Result struct {
	Goal
	Value float64 `json:"value"`
	Met   bool    `json:"met"`
}

// Run is all that one run has measured. The zero value is ready for use.
type Run struct {
	Kernel string    `json:"kernel"`
	Series []*Series `json:"series"`
}

func (r *Run) find(key Key) *Series {
	if i := slices.IndexFunc(r.Series, func(s *Series) bool { return s.Key == key }); i >= 0 {
		return r.Series[i]
	}
	return nil
}

// Resume takes over the series that Write has left in dir, if they are of the same kernel. Each
// stays until it gets a new sample.
func (r *Run) Resume(dir string) error {
	text, err := os.ReadFile(filepath.Join(dir, "figures.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var earlier Run
	if err := json.Unmarshal(text, &earlier); err != nil || earlier.Kernel != r.Kernel {
		return err
	}
	r.Series = earlier.Series
	for _, s := range r.Series {
		s.earlier = true
	}
	return nil
}

// Add adds a sample.
func (r *Run) Add(key Key, value float64, unit string) {
	s := r.find(key)
	if s == nil {
		s = &Series{Key: key, Unit: unit}
		r.Series = append(r.Series, s)
	}
	if s.earlier {
		s.Samples, s.earlier = nil, false
	}
	s.Samples = append(s.Samples, value)
	sorted := slices.Sorted(slices.Values(s.Samples))
	s.Median = (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Judge leaves out the goals that the run has not measured.
func (r *Run) Judge(goals []Goal) (results []Result) {
	for _, goal := range goals {
		of, over := r.find(goal.Of), &Series{Median: 1}
		if goal.Over != (Key{}) {
			over = r.find(goal.Over)
		}
		if of == nil || over == nil {
			continue
		}
		value := of.Median / over.Median
		results = append(results, Result{Goal: goal, Value: value, Met: value == goal.Bound || value > goal.Bound == goal.AtLeast})
	}
	return results
}

// Write puts figures.json, figures.md and figures.svg into dir.
func (r *Run) Write(dir string, goals []Goal) error {
	results := r.Judge(goals)
	text, err := json.MarshalIndent(struct {
		Version int `json:"version"`
		*Run
		Goals []Result `json:"goals"`
	}{1, r, results}, "", " ")
	return errors.Join(err, os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "figures.json"), text, 0o644),
		os.WriteFile(filepath.Join(dir, "figures.md"), []byte(r.Tables(results)), 0o644),
		os.WriteFile(filepath.Join(dir, "figures.svg"), []byte(Chart(results)), 0o644),
	)
}
