package children_test

import (
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

func TestBadConfigsAreRefused(t *testing.T) {
	const (
		site    = "apiVersion: example.watchwright.dev/v1, kind: Site"
		kfdef   = "apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef"
		url     = "url: 'http://127.0.0.1/sync', "
		allowed = "allowedRepos: ['file:///srv'], allowedNamespaces: [a], "
	)
	child := func(fields string) string { return url + "children: [{apiVersion: v1, " + fields + "}]" }
	for _, c := range []struct{ handler, watch, config, want string }{
		{"hook", site, "", "url: is required"},
		{"hook", site, "url: 'ftp://a'", "must be an http"},
		{"hook", site, url + "finalizeURL: 'http://a:hunter2@b'", "use bearerTokenFile"},
		{"hook", site, url + "mode: both", "neither composite nor decorator"},
		{"hook", site, url + "timeout: 0s", "positive duration"},
		{"hook", site, url + "finalizeVersion: v3", "neither v1 nor v2"},
		{"hook", site, url + "keyFile: a", "both certFile and keyFile"},
		{"hook", site, url + "relatedNamespaces: ['team-*']", "relatedNamespaces[0]"},
		{"hook", site, url + "resync: 1", "resync"},
		{"hook", site, child("kind: Namespace, updateStrategy: RollingRecreate"), "would delete everything"},
		{"hook", site, child("kind: Pod, statusChecks: {conditions: [{type: Ready}]}"), "statusChecks needs"},
		{"hook", site, url + "takeOver: metacontroller.io/compositecontroller-a", "is not the metadata.name"},
		{"hook", site, child("kind: Pod, updateStrategy: RollingInPlace, statusChecks: {conditions: [{status: 'True'}]}"), "needs a type"},
		{"hook", site, child("kind: Pod, updateStrategy: inplace"), "is not OnDelete"},
		{"hook", site, child("kind: Namespace, updateStrategy: Recreate"), "would delete everything"},
		{"hook", site, child("kind: Pod}, {apiVersion: v1, kind: Pod"), "declared twice"},
		{"hook", site, child(""), "and a kind"},
		{"hook", site, url + "related: [{apiVersion: v1, kind: Secret}]", "allowSecrets"},
		{"hook", "apiVersion: v1, kind: Secret", url, "allowSecrets"},
		{"hook", "apiVersion: v1, kind: Pod, owner: {" + site + "}", url, "must feed this handler too"},
		{"kfdef", kfdef, "allowedNamespaces: [a]", "allowedRepos is required"},
		{"kfdef", kfdef, "allowedRepos: ['file:///srv']", "allowedNamespaces is required"},
		{"kfdef", kfdef, "allowedRepos: ['https://'], allowedNamespaces: [a]", "allowedRepos[0]"},
		{"kfdef", kfdef, "allowedRepos: ['file:///srv'], allowedNamespaces: ['*']", "allowedNamespaces[0]"},
		{"kfdef", kfdef, allowed + "serviceAccount: 'a:b'", "serviceAccount"},
		{"kfdef", kfdef, allowed + "maxArchiveSize: 0", "must be positive"},
		{"kfdef", site, allowed, "not example.watchwright.dev/v1 Site"},
	} {
		spec, err := watchconfig.Parse([]byte(testengine.Spec("watches: [{name: w, handlers: [h], " + c.watch + "}]\n" +
			"handlers: [{name: h, type: " + c.handler + ", config: {" + c.config + "}}]")))
		cluster.Must(t, err)
		if err := registry().Check(spec); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s {%s}: got %v, want %q", c.handler, c.config, err, c.want)
		}
	}
}
