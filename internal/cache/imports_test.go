package cache

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Whatever the cache imports is linked into every operator that uses it.
func TestTheCacheStandsAlone(t *testing.T) {
	const format = `{{if and .Module .Module.Main}}{{join .Imports "\n"}}{{end}}`
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", format, "./...").Output()
	if err != nil || !strings.Contains(string(imports), "k8s.io/client-go/tools/cache") {
		t.Fatalf("cannot list the imports: %v\n%s", err, imports)
	}
	allowed := regexp.MustCompile(`^(` + strings.Join([]string{
		`[a-z0-9]+`, // the standard library
		`k8s\.io/(apimachinery|client-go)`, `golang\.org/x/(sync|sys)`,
		`github\.com/(go-logr/logr|klauspost/compress|go-json-experiment/json)`,
		`github\.com/watchwright/watchwright/internal/(cache|async|fieldpath|kinds|object|restjson|validjson)`,
	}, "|") + `)(/|$)`)
	for path := range strings.FieldsSeq(string(imports)) {
		if !allowed.MatchString(path) {
			t.Errorf("the cache imports %s", path)
		}
	}
}
