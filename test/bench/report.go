package main

import (
	"fmt"
	"html"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// report is the outcome of one scenario.
type report struct {
	work, setting string
	columns       []string
	rows, charted []row
}

// row has a value for each column, or for the first few.
type row struct {
	name   string
	format func(float64) string
	values []float64
}

// cell shows a column's value and, after the first column, its ratio to that.
func (r row) cell(column int) string {
	first, value := r.values[0], r.values[column]
	text := r.format(value)
	// A value that is shown as zero or less, or is under a hundredth of the other, is mostly noise, and so would the ratio be.
	least := min(first, value)
	switch {
	case column == 0, least <= 0, r.format(least) == r.format(0), max(first, value) >= 100*least:
		return text
	case value < 0.15*first:
		return fmt.Sprintf("%s (1/%.0f)", text, first/value)
	}
	return fmt.Sprintf("%s (%.1f×)", text, value/first)
}

func kilobytes(bytes float64) string { return fmt.Sprintf("%.2f KB", bytes/1000) }

func mebibytes(bytes float64) string { return fmt.Sprintf("%.1f MiB", bytes/(1<<20)) }

func seconds(s float64) string { return fmt.Sprintf("%.2f s", s) }

func milliseconds(s float64) string { return fmt.Sprintf("%.1f ms", s*1e3) }

func microseconds(s float64) string { return fmt.Sprintf("%.1f µs", s*1e6) }

func percent(share float64) string { return fmt.Sprintf("%.0f%%", share*100) }

func number(n float64) string { return fmt.Sprintf("%.2f", n) }

func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

func (r report) markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n\n| | %s |\n|---|%s\n", r.work, strings.Join(r.columns, " | "), strings.Repeat("--:|", len(r.columns)))
	for _, row := range r.rows {
		cells := make([]string, len(r.columns))
		for i := range row.values {
			cells[i] = row.cell(i)
		}
		fmt.Fprintf(&b, "| %s | %s |\n", row.name, strings.Join(cells, " | "))
	}
	fmt.Fprintf(&b, "\n%s\n", r.setting)
	return b.String()
}

// publish replaces what stands between a scenario's markers, and writes its chart beside the page.
func (r report) publish(page, scenario string) error {
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	begin, end := "<!-- begin "+scenario+" -->\n", "<!-- end "+scenario+" -->\n"
	before, rest, _ := strings.Cut(string(text), begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return fmt.Errorf("%s lacks the lines %q and %q", page, begin, end)
	}
	section := r.markdown()
	if len(r.charted) > 0 {
		file := "benchmarks-" + scenario + ".svg"
		if err := os.WriteFile(filepath.Join(filepath.Dir(page), file), []byte(r.chart()), 0o644); err != nil {
			return err
		}
		section += "\n![A bar chart of the table above](" + file + ")\n"
	}
	return os.WriteFile(page, []byte(before+begin+section+end+after), 0o644)
}

// chart draws a group of bars for each charted row, from zero and to scale, with the first column's in colour.
func (r report) chart() string {
	const width, left, longest, line = 760, 230, 430, 24
	var b strings.Builder
	y := 0
	for _, row := range r.charted {
		y += line + 8
		fmt.Fprintf(&b, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y-4, html.EscapeString(row.name))
		for i, value := range row.values {
			y += line
			colour := "#9aa4af"
			if i == 0 {
				colour = "#0969da"
			}
			length := max(0, value) / slices.Max(row.values) * longest
			fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y-5, html.EscapeString(r.columns[i]))
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%.1f" height="18" fill="%s"/>`, left, y-19, length, colour)
			fmt.Fprintf(&b, `<text x="%.1f" y="%d">%s</text>`+"\n", left+length+6, y-5, row.format(value))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", width, y+12, &b)
}
