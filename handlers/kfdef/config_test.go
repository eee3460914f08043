package kfdef_test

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
		site    = "apiVersion: example.watchwright.dev/v1, kind: Site"
		kfdef   = "apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef"
		allowed = "allowedRepos: ['file:///srv'], allowedNamespaces: [a], "
	)
	for _, c := range []struct{ watch, config, want string }{
		{kfdef, "allowedNamespaces: [a]", "allowedRepos is required"},
		{kfdef, "allowedRepos: ['file:///srv']", "allowedNamespaces is required"},
		{kfdef, "allowedRepos: ['https://'], allowedNamespaces: [a]", "allowedRepos[0]"},
		{kfdef, "allowedRepos: ['file:///srv'], allowedNamespaces: ['*']", "allowedNamespaces[0]"},
		{kfdef, allowed + "serviceAccount: 'a:b'", "serviceAccount"},
		{kfdef, allowed + "maxArchiveSize: 0", "must be positive"},
		{site, allowed, "not example.watchwright.dev/v1 Site"},
	} {
		spec, err := watchconfig.Parse([]byte(testengine.Spec("watches: [{name: w, handlers: [h], " + c.watch + "}]\n" +
			"handlers: [{name: h, type: kfdef, config: {" + c.config + "}}]")))
		cluster.Must(t, err)
		if err := Registry().Check(spec); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("{%s}: got %v, want %q", c.config, err, c.want)
		}
	}
}
