package main

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

// Most of an idle process's memory is the program's own file, so what is linked in counts even if it never runs.
func TestProgramLinksNothingThatMakesItLarge(t *testing.T) {
	program, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	symbols, err := exec.CommandContext(t.Context(), "go", "tool", "nm", program).Output()
	cluster.Must(t, err)

	for symbol, advice := range map[string]string{
		`k8s\.io/client-go/(kubernetes|discovery|informers|applyconfigurations|tools/leaderelection)[./]`: "it registers every built-in kind; use internal/restjson or internal/kinds",
		// Nothing calls this method, so it shows whether the linker drops those that are unused.
		`k8s\.io/api/core/v1\.\(\*Taint\)\.MatchTaint`: "the linker keeps every exported method once package plugin is imported, " +
			"or text/template or anything else can look one up by reflection",
	} {
		if found := regexp.MustCompile(`(?m) [TD] (` + symbol + `).*`).Find(symbols); found != nil {
			t.Errorf("the program has%s: %s. go build -ldflags=-dumpdep shows what needs it", found, advice)
		}
	}

	// Each API group that is imported brings all of its types.
	want := []string{"admission/v1", "authentication/v1", "authorization/v1", "coordination/v1", "core/v1", "rbac/v1"}
	var groups []string
	for _, match := range regexp.MustCompile(` T k8s\.io/api/(\w+/\w+)\.`).FindAllSubmatch(symbols, -1) {
		groups = append(groups, string(match[1]))
	}
	slices.Sort(groups)
	if groups = slices.Compact(groups); !slices.Equal(groups, want) {
		t.Errorf("the program has the API groups %v, want %v", groups, want)
	}
}

// The image has no zone files, and getHours('Europe/Berlin') must work there too.
func TestProgramHasTheTimeZones(t *testing.T) {
	program, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	contents, err := os.ReadFile(program)
	cluster.Must(t, err)
	if !bytes.Contains(contents, []byte("Europe/BerlinTZif")) {
		t.Error("the program does not embed the time zone database")
	}
}
