package figures

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// number gives three digits, and never an exponent.
func number(x float64) string {
	switch {
	case x >= 100:
		return fmt.Sprintf("%.0f", x)
	case x >= 10:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.2f", x)
}

func (g Goal) bound() string {
	if g.AtLeast {
		return fmt.Sprint("at least ", g.Bound)
	}
	return fmt.Sprint("at most ", g.Bound)
}

// Tables gives the results and then every series, in Markdown.
func (r *Run) Tables(results []Result) string {
	var out strings.Builder
	out.WriteString("| Measure | Goal | Measured | Met |\n|---|---|--:|---|\n")
	for _, result := range results {
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", result.Name, result.bound(), number(result.Value), map[bool]string{true: "yes", false: "no"}[result.Met])
	}
	out.WriteString("\n| Measure | Of | Median | Least to most | Rounds |\n|---|---|--:|--:|--:|\n")
	first := func(s *Series) int {
		return slices.IndexFunc(r.Series, func(other *Series) bool { return other.Measure == s.Measure })
	}
	for _, s := range slices.SortedStableFunc(slices.Values(r.Series), func(a, b *Series) int { return first(a) - first(b) }) {
		fmt.Fprintf(&out, "| %s | %s | %s %s | %s to %s | %d |\n",
			s.Measure, s.Subject, number(s.Median), s.Unit, number(slices.Min(s.Samples)), number(slices.Max(s.Samples)), len(s.Samples))
	}
	return out.String()
}

// Chart draws each result as a bar, on a scale that puts all goals on one line.
// A bar that ends left of the line has met its goal.
func Chart(results []Result) string {
	const left, unit, longest, row = 400, 130, 2.5, 26
	var out strings.Builder
	height := row * (len(results) + 1)
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="900" height="%d" font-family="sans-serif" font-size="13">`+"\n", height+4)
	out.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for i, result := range results {
		share, colour, y := result.Value/result.Bound, "#d55e00", row*(i+1)
		if result.AtLeast {
			share = 1 / share
		}
		if result.Met {
			colour = "#0072b2"
		}
		length := int(unit * min(share, longest))
		fmt.Fprintf(&out, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+14, html.EscapeString(result.Name))
		fmt.Fprintf(&out, `<rect x="%d" y="%d" width="%d" height="18" fill="%s"/>`, left, y, length, colour)
		fmt.Fprintf(&out, `<text x="%d" y="%d">%s (%s)</text>`+"\n", left+max(length, unit)+6, y+14, number(result.Value), result.bound())
	}
	fmt.Fprintf(&out, `<path d="M%d 20V%d" stroke="black"/><text x="%[1]d" y="14" text-anchor="middle">goal</text>`+"\n</svg>\n", left+unit, height)
	return out.String()
}
