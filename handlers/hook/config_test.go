package hook_test

import (
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

func TestBadConfigsAreRefused(t *testing.T) {
	const (
		site = "apiVersion: example.watchwright.dev/v1, kind: Site"
		url  = "url: 'http://127.0.0.1/sync', "
	)
	child := func(fields string) string { return url + "children: [{apiVersion: v1, " + fields + "}]" }
	for _, c := range []struct{ watch, config, want string }{
		{site, "", "url: is required"},
		{site, "url: 'ftp://a'", "must be an http"},
		{site, url + "finalizeURL: 'http://a:hunter2@b'", "use bearerTokenFile"},
		{site, url + "mode: both", "neither composite nor decorator"},
		{site, url + "timeout: 0s", "positive duration"},
		{site, url + "finalizeVersion: v3", "neither v1 nor v2"},
		{site, url + "keyFile: a", "both certFile and keyFile"},
		{site, url + "relatedNamespaces: ['team-*']", "relatedNamespaces[0]"},
		{site, url + "resync: 1", "resync"},
		{site, child("kind: Namespace, updateStrategy: RollingRecreate"), "would delete everything"},
		{site, child("kind: Pod, statusChecks: {conditions: [{type: Ready}]}"), "statusChecks needs"},
		{site, url + "takeOver: metacontroller.io/compositecontroller-a", "is not the metadata.name"},
		{site, child("kind: Pod, updateStrategy: RollingInPlace, statusChecks: {conditions: [{status: 'True'}]}"), "needs a type"},
		{site, child("kind: Pod, updateStrategy: inplace"), "is not OnDelete"},
		{site, child("kind: Namespace, updateStrategy: Recreate"), "would delete everything"},
		{site, child("kind: Pod}, {apiVersion: v1, kind: Pod"), "declared twice"},
		{site, child(""), "and a kind"},
		{site, child("kind: '*'"), "a kind by its name"},
		{"apiVersion: apps/v1, kind: '*'", url, "needs each kind of parent named"},
		{site, url + "related: [{apiVersion: v1, kind: Secret}]", "allowSecrets"},
		{"apiVersion: v1, kind: Secret", url, "allowSecrets"},
		{"apiVersion: v1, kind: Pod, owner: {" + site + "}", url, "must feed this handler too"},
	} {
		spec, err := watchconfig.Parse([]byte(testengine.Spec("watches: [{name: w, handlers: [h], " + c.watch + "}]\n" +
			"handlers: [{name: h, type: hook, config: {" + c.config + "}}]")))
		cluster.Must(t, err)
		if err := Registry().Check(spec); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("{%s}: got %v, want %q", c.config, err, c.want)
		}
	}
}
