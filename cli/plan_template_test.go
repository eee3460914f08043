package cli

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// The template has more inputs than it watches one by one.
func TestPlanCountsATemplatesInputsAndChildren(t *testing.T) {
	t.Parallel()
	ns, random := c.Namespace(t), rand.NewChaCha8([32]byte{})
	noise := func(n int) string {
		data := make([]byte, n)
		_, _ = random.Read(data)
		return base64.StdEncoding.EncodeToString(data)
	}
	var names []string
	for i := range 60 {
		names = append(names, fmt.Sprint("small-", i))
		c.MustApply(t, ns, fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {clusterIP: None}}", names[i]))
	}
	for i := range 8 {
		c.MustApply(t, ns, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: large-%d, labels: {large: a}}, data: {a: %q}}", i, noise(128<<10)))
	}
	for _, parent := range []string{"a", "b"} {
		c.MustApply(t, ns, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: "+parent+", annotations: {services: '"+strings.Join(names, " ")+"'}}}")
	}
	spec := `
watches: [{name: accounts, apiVersion: v1, kind: ServiceAccount, namespaces: [` + ns + `], handlers: [copy]}]
handlers:
  - name: copy
    type: template
    config:
      inputs:
        large: {apiVersion: v1, kind: ConfigMap, labelSelector: large}
        services: {apiVersion: v1, kind: Service, names: "${object.metadata.annotations.services.split(' ')}"}
      children:
        first:
          object:
            apiVersion: v1
            kind: Secret
            metadata: {name: "${object.metadata.name}", annotations: {services: "${string(size(inputs.services))}"}}
            data: ${inputs.large[0].data}
`
	proxy := c.Proxy(t, c.Config)
	plan := func() map[string]engine.WatchPlan {
		stdout, _ := callRoot(t, rootCommand("watchwright", expressionRegistry()), 0,
			"plan", "--kubeconfig", proxy.Kubeconfig, "--spec", testengine.SpecFile(t, spec), "-o", "json")
		var preview display.Preview
		cluster.Must(t, json.Unmarshal([]byte(stdout), &preview))
		rows := map[string]engine.WatchPlan{}
		for _, row := range preview.Watches {
			rows[row.Name] = row
		}
		return rows
	}
	before := plan()
	if writes := proxy.Requests(func(r cluster.Request) bool { return cluster.Writes(r) && r.Resource != "selfsubjectaccessreviews" }); len(writes) > 0 {
		t.Errorf("plan sent %v", writes)
	}

	e := testengine.Start(t, spec, engine.Options{Config: c.Config, Registry: expressionRegistry()})
	for _, planned := range []map[string]engine.WatchPlan{before, nil} {
		cluster.Eventually(t, func() error {
			if planned == nil {
				planned = plan() // By now the children exist.
			}
			rowOf := map[string]string{"ConfigMap": "copy/inputs.large", "Service": "copy/inputs.services", "Secret": "copy/children.first"}
			for _, cached := range e.Status().Summary().Rows {
				if cached.StartedBy == "" {
					continue
				}
				row := planned[rowOf[cached.Kind]]
				if ratio := float64(row.Bytes) / float64(cached.Bytes); row.Objects != cached.Objects || ratio < 0.8 || ratio > 1.25 {
					return fmt.Errorf("planned %+v, and cached %+v", row, cached)
				}
				delete(rowOf, cached.Kind)
			}
			if len(rowOf) > 0 {
				return fmt.Errorf("not cached: %v", rowOf)
			}
			return nil
		})
	}
	if large := before["copy/inputs.large"]; large.Objects != 8 || large.Bytes < 1<<20 {
		t.Errorf("the large input: %+v", large)
	}
}
