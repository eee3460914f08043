package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestPublishReplacesOnlyItsSection(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	const other = "<!-- begin b -->\nkept\n<!-- end b -->\n"
	cluster.Must(t, os.WriteFile(page, []byte("top\n<!-- begin a -->\nold\n<!-- end a -->\n"+other), 0o600))
	rows := []row{
		{"Time", seconds, []float64{1, 4}},
		{"Writes", number, []float64{4.3}},
		{"Reads", number, []float64{26, 1}},
		{"Change", number, []float64{1.6, -2.4}},
	}
	r := report{work: "Work.", setting: "Here.", columns: []string{"Ours", "<Theirs>"}, rows: rows, charted: rows[:1]}
	cluster.Must(t, r.publish(page, "a"))
	cluster.Must(t, r.publish(page, "a"))

	text, err := os.ReadFile(page)
	cluster.Must(t, err)
	want := `top
<!-- begin a -->
Work.

| | Ours | <Theirs> |
|---|--:|--:|
| Time | 1.00 s | 4.00 s (4.0×) |
| Writes | 4.30 |  |
| Reads | 26.00 | 1.00 (1/26) |
| Change | 1.60 | -2.40 |

Here.

![A bar chart of the table above](benchmarks-a.svg)
<!-- end a -->
` + other
	if string(text) != want {
		t.Errorf("the page is\n%s\nwant\n%s", text, want)
	}

	svg, err := os.ReadFile(filepath.Join(filepath.Dir(page), "benchmarks-a.svg"))
	cluster.Must(t, err)
	var chart struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	cluster.Must(t, xml.Unmarshal(svg, &chart))
	if len(chart.Rects) != 3 || chart.Rects[1].Width != "107.5" || chart.Rects[2].Width != "430.0" {
		t.Errorf("bars are not to scale: %v", chart.Rects)
	}
	if r.publish(page, "c") == nil {
		t.Error("published without markers")
	}
}

// A missing marker would otherwise show only after minutes of measuring.
func TestThePageHasEveryScenario(t *testing.T) {
	text, err := os.ReadFile(cluster.Path("docs", "benchmarks.md"))
	cluster.Must(t, err)
	for _, s := range scenarios {
		for _, marker := range []string{"begin", "end"} {
			if line := "<!-- " + marker + " " + s.name + " -->\n"; strings.Count(string(text), line) != 1 {
				t.Errorf("docs/benchmarks.md needs one line %q", line)
			}
		}
	}
}
