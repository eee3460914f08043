package restart_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestAutoReloadAllSparesOnlyWhatOptsOut(t *testing.T) {
	t.Parallel()
	s := newScenario(t)
	for name, annotations := range map[string]string{
		"plain":      "",
		"off":        `reloader.stakater.com/auto: "false"`,
		"no-secrets": `secret.reloader.stakater.com/auto: "false"`,
		"excluding":  "secrets.exclude.reloader.stakater.com/reload: shared",
	} {
		s.Apply(manifest("Deployment", "'"+name+"'", "annotations: {"+annotations+"}", "replicas: 0", "containers: [{name: a, image: a, "+bothSources+"}]"))
	}
	s.run("autoReloadAll: true")
	s.records(3)
	s.Patch("Secret shared", "stringData: {mine: b}")
	s.Await("Deployment plain", stamped)
	s.quiet()
	for _, name := range []string{"off", "no-secrets", "excluding"} {
		cluster.Must(t, Equal("the stamp of "+name, stampOf(s.Await("Deployment "+name)), ""))
	}
	s.Patch("ConfigMap settings", "data: {level: debug}")
	s.Await("Deployment no-secrets", stamped)
	s.Await("Deployment excluding", stamped)
	s.quiet()
	cluster.Must(t, Equal("the stamp of off", stampOf(s.Await("Deployment off")), ""))
}

func TestAWorkloadPastTheSourceLimitIsToldAndLosesNoChange(t *testing.T) {
	s := start(t, "Recreate")
	name := func(count int) {
		var names []string
		for i := range count {
			names = append(names, fmt.Sprint("c", i))
		}
		s.Patch("Deployment app", "metadata: {annotations: {configmap.reloader.stakater.com/reload: '"+strings.Join(names, ",")+"'}}")
	}
	name(999) // The Pod uses two more.
	s.Warned("app", "TooManySources", "1001 ConfigMaps and Secrets; the limit is 1000")
	s.Patch("ConfigMap settings", "data: {level: debug}")
	s.wantRollouts(0)
	name(998)
	s.wantRollouts(1)
}

func TestAStampThatKeepsBeingRemovedIsSetLessAndLessOften(t *testing.T) {
	s := start(t, "RollingUpdate")
	changed := time.Now()
	s.Patch("ConfigMap settings", "data: {level: debug}")
	// Load can only make a restart later.
	earliest := changed
	for i, wait := range []time.Duration{delay, 0, delay, 3 * delay} {
		if i > 0 {
			s.Patch("Deployment app", "spec: {template: {metadata: {annotations: null}}}")
		}
		s.Await("Deployment app", stamped)
		if earliest = earliest.Add(wait); time.Now().Before(earliest) {
			t.Errorf("restart %d came after %s, want at least %s", i, time.Since(changed), earliest.Sub(changed))
		}
	}
	s.wantRollouts(1)
	WantText(t, s.Events(), "again, because an edit undid the rollout")
}

func TestAPatternHearsOnlyOfTheSourcesThatItMatches(t *testing.T) {
	t.Parallel()
	s := newScenario(t)
	s.Apply(manifest("Deployment", "app", "annotations: {configmap.reloader.stakater.com/reload: 'app-.*'}", "replicas: 0", "containers: [{name: app, image: one}]"))
	s.run()
	s.quiet()
	before := s.Passes()
	s.Apply(ConfigMap("other", "one"))
	s.quiet()
	cluster.Must(t, Equal("reconciles for another source", s.Passes()-before, 0))

	s.Apply(ConfigMap("app-new", "one"))
	s.quiet()
	s.Apply(ConfigMap("app-new", "two"))
	s.Await("Deployment app", stamped)
}
