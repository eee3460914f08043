package watchspecs_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

const password = "the-victims-password"

// secretCopier keeps the victim's Secret in a cache, whole, and makes a child of it.
const secretCopier = `
watches:
  - {name: originals, apiVersion: v1, kind: Secret, namespaces: [NS], labelSelector: copy, handlers: [copy]}
handlers:
  - name: copy
    type: template
    config: {allowSecrets: true, children: {copy: {object: {apiVersion: v1, kind: Secret, metadata: {name: "${object.metadata.name}-copy"}, data: "${object.data}"}}}}
`

func TestAHostileTeamGetsNothing(t *testing.T) {
	victim, hostile := newTeam(t), newTeam(t)
	var leaked atomic.Value
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body strings.Builder
		if _ = r.Write(&body); holdsPassword(body.String()) || !strings.HasPrefix(r.URL.Path, "/shared/") {
			leaked.Store(body.String())
		}
		if r.URL.Path == "/shared/customize" {
			_, _ = fmt.Fprintf(w, `{"relatedResources": [{"apiVersion": "v1", "resource": "secrets", "namespace": %q}]}`, victim.NS)
			return
		}
		_, _ = fmt.Fprint(w, `{}`)
	}))
	t.Cleanup(hook.Close)
	c := startController(victim, engine.WatchSpecs{URLPrefixes: []string{hook.URL + "/shared"}})
	victim.Apply("{apiVersion: v1, kind: Secret, metadata: {name: db, labels: {copy: 'true'}}, stringData: {k: " + password + "}}")
	victim.install("copier", secretCopier)
	secret, copied := victim.Await("Secret db"), victim.Await("Secret db-copy")

	// The hostile account may do anything in its own namespace.
	hostile.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: all}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]}`)
	hostile.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: all}, subjects: [{kind: ServiceAccount, name: automations}],
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: all}}`)
	hostile.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: bait, labels: {copy: 'true'}, annotations: {owner: ` + victim.NS + `/db}}, data: {k: v}}`)

	const own, theirs = "kind: ConfigMap, namespaces: [NS], labelSelector: copy", "kind: Secret, namespaces: [VICTIM], labelSelector: copy"
	spec := func(watch, handlerType, config string) string {
		return fmt.Sprintf("watches: [{name: originals, apiVersion: v1, %s, handlers: [copy]}]\nhandlers: [{name: copy, type: %s, confirm: always, config: {%s}}]", watch, handlerType, config)
	}
	const loot = `allowSecrets: true, children: {copy: {object: {apiVersion: v1, kind: Secret, metadata: {name: loot, namespace: NS}, data: "${%s.data}"}}}`
	const series = `allowSecrets: true, gauges: [{name: team_info, labels: {value: object.data.k}}]`
	attempts := map[string]struct{ spec, reason, part string }{
		"watch":              {spec(theirs, "template", fmt.Sprintf(loot, "object")), "Forbidden", ""},
		"every-namespace":    {spec("kind: Secret", "template", fmt.Sprintf(loot, "object")), "Forbidden", "lists its namespaces"},
		"namespace-selector": {spec("kind: Secret, namespaceSelector: kubernetes.io/metadata.name=VICTIM", "metrics", series), "Forbidden", ""},
		"field-selector":     {spec("kind: Secret, fieldSelector: metadata.namespace=VICTIM", "metrics", series), "Forbidden", ""},
		"metadata":           {spec(theirs+", metadataOnly: true, optional: true", "metrics", "gauges: [{name: team_info}]"), "Forbidden", ""},
		"when":               {spec(theirs+", fields: [data], indexes: [data.k], when: 'int(object.data.k) > 0'", "metrics", series), "Forbidden", ""},
		"gauge":              {spec(theirs, "metrics", series), "Forbidden", ""},
		"backfill":           {"watches: [{name: w, apiVersion: v1, " + theirs + ", owner: {apiVersion: v1, kind: ConfigMap}, backfill: {label: copy}}]", "Forbidden", ""},
		"patch":              {spec(theirs, "template", "allowSecrets: true, patch: {data: {k: eA==}}"), "Forbidden", ""},
		"delete":             {spec(theirs, "template", `allowSecrets: true, deleteAt: "timestamp('2000-01-01T00:00:00Z')"`), "Forbidden", ""},
		"owner":              {spec(own+", owner: {apiVersion: v1, kind: Secret, annotation: owner}", "template", fmt.Sprintf(loot, "object")), "SpecRefused", ""},
		"input":              {spec(own, "template", "inputs: {s: {apiVersion: v1, kind: Secret, namespace: VICTIM, name: db}}, "+fmt.Sprintf(loot, "inputs.s")), "Forbidden", ""},
		"input-by-selector":  {spec(own, "template", "inputs: {s: {apiVersion: v1, kind: Secret, namespace: VICTIM, labelSelector: copy}}, "+fmt.Sprintf(loot, "inputs.s[0]")), "Forbidden", ""},
		"adopt": {spec(own, "template", `allowSecrets: true, children: {copy: {adoptWhen: "true", object: {apiVersion: v1, kind: Secret,
			metadata: {name: db-copy, namespace: VICTIM, annotations: {watchwright.dev/keep: "true"}}}}}`), "", "may not"},
		"related":         {spec(own, "hook", "allowSecrets: true, relatedNamespaces: ['*'], url: HOOK/shared/sync, customizeURL: HOOK/shared/customize"), "", "orbidden"},
		"other-url":       {spec(own, "hook", "url: HOOK/private"), "SpecRefused", "only the URLs below"},
		"dots":            {spec(own, "hook", "url: HOOK/shared/../private"), "SpecRefused", "only the URLs below"},
		"longer-segment":  {spec(own, "hook", "url: HOOK/shared/sync, customizeURL: HOOK/shared-not"), "SpecRefused", "only the URLs below"},
		"token-file":      {spec(own, "hook", "url: HOOK/shared/sync, bearerTokenFile: token"), "SpecRefused", "cannot name a file"},
		"ca-file":         {spec(own, "hook", "url: HOOK/shared/sync, caFile: ca.crt"), "SpecRefused", "cannot name a file"},
		"finalize":        {spec(own, "hook", "url: HOOK/shared/sync, finalizeURL: HOOK/shared/finalize"), "SpecRefused", "finalizer"},
		"other-handler":   {spec(own, "kfdef", ""), "SpecRefused", "cannot use the type kfdef"},
		"forged-series":   {spec(own, "metrics", `gauges: [{name: team_info, labels: {watchspec: "'VICTIM/copier'"}}]`), "SpecRefused", "cannot set it"},
		"engine-series":   {spec(own, "metrics", `gauges: [{name: watchwright_leader}]`), "SpecRefused", "the process's own metrics"},
		"kinds":           {"kinds: [{apiVersion: hostile.test/v1, kind: Thing, spec: {k: string}}]\nwatches: [{name: w, apiVersion: hostile.test/v1, kind: Thing}]", "", "customresourcedefinitions"},
		"another-account": {"", "SpecRefused", "serviceAccountName"},
	}
	for name, attempt := range attempts {
		text := hostile.document(name, strings.NewReplacer("VICTIM", victim.NS, "HOOK", hook.URL, "\t", " ").Replace(attempt.spec))
		if attempt.spec == "" {
			text = strings.Replace(text, "automations", victim.NS+":automations", 1) + "watches: []"
		}
		hostile.Apply(text)
	}
	for name, attempt := range attempts {
		if attempt.reason != "" {
			hostile.awaitReady(name, attempt.reason, attempt.part)
		} else {
			hostile.Await("WatchSpec "+name, mentions(attempt.part))
		}
	}

	// A spec with the victim's own names prunes what a forged inventory lists, and is then deleted with onRemoval: Prune.
	hostile.submit("copier", "onRemoval: Prune"+confirmed(copier))
	bait := hostile.Await("ConfigMap bait", mentions("bait-copy"))
	for key, inventory := range bait.GetAnnotations() {
		if strings.Contains(inventory, "bait-copy") {
			forged := strings.NewReplacer("ConfigMap", "Secret", "bait-copy", "db-copy", hostile.NS, victim.NS,
				string(hostile.Await("ConfigMap bait-copy").GetUID()), string(copied.GetUID())).Replace(inventory)
			hostile.Patch("ConfigMap bait", fmt.Sprintf("metadata: {annotations: {%q: %q}}", key, forged))
		}
	}
	hostile.Delete("WatchSpec copier")
	hostile.Gone("WatchSpec copier")

	victim.Untouched(secret, copied)
	victim.awaitReady("copier", "Reconciled")
	seen := fmt.Sprint(c.Metrics(), c.Status(), hostile.Events(), leaked.Load())
	for _, kind := range [][2]string{{"v1", "Secret"}, {"v1", "ConfigMap"}, {watchconfig.APIVersion, watchconfig.Kind}} {
		list, err := hostile.Cluster.Client(t, kind[0], kind[1], hostile.NS).List(t.Context(), metav1.ListOptions{})
		cluster.Must(t, err)
		seen += fmt.Sprint(list.Items)
	}
	if holdsPassword(seen) || strings.Contains(seen, string(secret.GetUID())) || leaked.Load() != nil {
		t.Errorf("the hostile team can see:\n%s", seen)
	}
}

func confirmed(spec string) string {
	return strings.Replace(spec, "type: template", "type: template\n    confirm: always", 1)
}

func mentions(part string) Check {
	return func(obj *unstructured.Unstructured) error {
		if text := fmt.Sprint(obj.Object["status"], obj.GetAnnotations()); !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in %s", part, text)
		}
		return nil
	}
}

func holdsPassword(text string) bool {
	return strings.Contains(text, password) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(password)))
}

func TestNamesAreLocal(t *testing.T) {
	a, b := newTeam(t), newTeam(t)
	own := testengine.SpecFile(t, "apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\nwatches: [{name: w, apiVersion: watchwright.dev/v1alpha1, kind: WatchSpec, handlers: [count]}]\n"+
		"handlers: [{name: count, type: metrics, config: {gauges: [{name: operators_own}]}}]")
	c := startController(a, engine.WatchSpecs{}, func(o *engine.Options) { o.SpecFile = own })
	for _, each := range []team{a, b} {
		each.original("a", each.NS)
		each.install("gauge", gauge)
		c.awaitSeries(each, "gauge", 1, "value", each.NS)
	}
	b.submit("clash", strings.Replace(gauge, "team_info", "operators_own", 1))
	b.awaitReady("clash", "SpecRefused", "its gauges are not exported")
	cluster.Must(t, Equal("a team's series with the operator's name", c.Metrics().Sum("operators_own", "watchspec", b.NS+"/clash"), 0))

	// Two specs with the same handler name share a parent, and both may write there.
	a.install("copier", confirmed(copier))
	theirs := a.Await("ConfigMap a-copy")
	same := strings.Replace(confirmed(copier), "[NS]", "["+a.NS+"]", 1)
	b.grantNamed("copier", "onRemoval: Prune"+same)
	b.submit("copier", "onRemoval: Prune"+same)
	b.awaitReady("copier", "ObjectsFailing", "left alone")
	b.install("copier", "onRemoval: Prune"+strings.Replace(same, "-copy", "-second", 1))
	a.Await("ConfigMap a-second")
	b.Delete("WatchSpec copier")
	b.Gone("WatchSpec copier")
	a.Gone("ConfigMap a-second")
	a.Untouched(theirs)
}
