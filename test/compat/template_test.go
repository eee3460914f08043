//go:build compat

package compat

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Its name keeps it out of the run from bc9a6fd, which had no templates.
func TestTemplatesInventoryIsTakenOver(t *testing.T) {
	in := newInstallation(t)
	in.install(strings.ReplaceAll(`
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches: [{name: accounts, apiVersion: v1, kind: ServiceAccount, namespaces: [NS], labelSelector: pages, handlers: [NS]}]
handlers:
  - name: NS
    type: template
    config:
      children:
        page:
          forEach: object.metadata.annotations.pages.split(",")
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${item}"}, data: {pages: "${object.metadata.annotations.pages}"}}
`, "NS", in.namespace))
	pages := func(names string) []unstructured.Unstructured {
		in.apply(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: blog, labels: {pages: "true"}, annotations: {pages: "` + names + `"}}}`)
		last := names[strings.LastIndex(names, ",")+1:]
		return in.waitFor("v1", "ConfigMap", in.namespace, `"name":"`+last+`"`, true)
	}
	home := pages("home,pruned")[0]

	in.upgrade("serviceaccounts", func() {
		pages("home,news")
		if now := in.waitFor("v1", "ConfigMap", in.namespace, "pruned", false)[0]; now.GetName() != "home" || now.GetUID() != home.GetUID() {
			t.Errorf("the child was replaced: %v", now)
		}
	})
}
