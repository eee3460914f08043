//go:build compat

package compat

import (
	"regexp"
	"testing"
)

// deliberate maps a pattern for a difference from a release to its reason. Each has an upgrade step in CHANGELOG.md, unless it
// cannot affect a user.
var deliberate = map[string]string{
	`^engine - readOptions\.`:                    "apidiff follows engine.ReadOption into its unexported parameter type, which no importer can name",
	`^engine - Clients\.Discovery: changed`:      "it names only the two methods that the engine calls, so the API is the same in every build",
	`^crcache - Options\.Elected: removed`:       "only backfill waited for it, and SpillDir has replaced backfill",
	`^package .*/engine/cachebridge is gone`:     "it served only crcache, which now imports the cache itself",
	`^children - Options\.AwaitWatches: removed`: "every handler now waits for the watches on its children",
	`^children - (\(\*Plan\)\.Spare|Options\.NeverDelete|PlanOptions\.PruneAfterSuccess): removed`: "one set of rules decides every prune",
	`^children - \(\*Preview\)\.Recorded: removed`:                                                 "Preview.Children reads them too",
	`^children - (NewPreview|\(\*Preview\)\.Owns): changed`:                                        "a preview shows the prunes that would be held",
	`^children - (Child|PlanOptions): old is comparable`:                                           "they gained a function, a map and a list",
	`^template - Diff: changed .*Config, \.\.\.string\)`:                                           "it gained a variadic parameter, so every call still compiles",
	`^flag explain (-n|--namespace|--kubeconfig|--context) is gone`:                                "explain only asks a running process; trainjob explain reads the cluster",
}

// broke fails the test unless the difference is deliberate.
func broke(t *testing.T, difference string) {
	t.Helper()
	for pattern, reason := range deliberate {
		if regexp.MustCompile(pattern).MatchString(difference) {
			t.Logf("%s: %s", difference, reason)
			return
		}
	}
	t.Error(difference)
}
