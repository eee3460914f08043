// Package display writes the commands' results, for people and for programs.
package display

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/watchwright/watchwright/internal/yamltext"
)

// JSON writes one indented value.
func JSON(w io.Writer, value any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

// YAML writes a document for each object.
func YAML[T any](w io.Writer, objects []T) error {
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		var err error
		if documents[i], err = yamltext.Marshal(object); err != nil {
			return err
		}
	}
	_, err := w.Write(bytes.Join(documents, []byte("---\n")))
	return err
}

// Plain replaces line breaks and control characters. Text from a cluster can hold terminal escape sequences.
func Plain(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return unicode.ReplacementChar
		}
		return r
	}, s)
}

// page is text in blocks, with a blank line between them.
type page struct{ blocks []string }

func (p *page) lines(lines ...string) {
	var block strings.Builder
	for _, line := range lines {
		block.WriteString(Plain(line) + "\n")
	}
	if len(lines) > 0 {
		p.blocks = append(p.blocks, block.String())
	}
}

// table adds nothing if there are no rows.
func (p *page) table(header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	var block strings.Builder
	tabs := tabwriter.NewWriter(&block, 0, 0, 3, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(Plain(cell), "-")
		}
		_, _ = fmt.Fprintln(tabs, strings.Join(cells, "\t"))
	}
	_ = tabs.Flush()
	p.blocks = append(p.blocks, block.String())
}

func (p *page) writeTo(w io.Writer) error {
	_, err := io.WriteString(w, strings.Join(p.blocks, "\n"))
	return err
}

// size formats a number of bytes. A negative number means unknown.
func size(n int64) string {
	switch {
	case n < 0:
		return "?"
	case n < 1<<10:
		return fmt.Sprintf("%d B", n)
	case n < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(n)/(1<<10))
	case n < 1<<30:
		return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
}
