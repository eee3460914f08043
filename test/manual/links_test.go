package manual_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

var (
	link        = regexp.MustCompile(`\]\(([^):]+)\)`) // A colon makes it a URL.
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func glob(t *testing.T, patterns ...string) (files []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, err := filepath.Glob(cluster.Path(pattern))
		if err != nil || len(found) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		files = append(files, found...)
	}
	return files
}

func prose(t *testing.T, page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range glob(t, "*.md", "docs/*.md", "examples/*/README.md") {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(prose(t, target)), anchor) {
				t.Errorf("%s: no heading for %s", page, match[1])
			}
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestTheIndexHasEveryPage(t *testing.T) {
	_, index, _ := strings.Cut(read(t, cluster.Path("README.md")), "\n## Manual\n")
	for _, page := range glob(t, "docs/*.md") {
		if name := filepath.Base(page); !strings.Contains(index, "(docs/"+name+")") {
			t.Errorf("the README's section Manual does not list %s", name)
		}
	}
}
