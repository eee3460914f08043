//go:build compat

package compat

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// installation is one Deployment of Watchwright: a spec, flags and roles that stay as the released version had them.
type installation struct {
	*testing.T
	// namespace holds the service account, the Lease, the certificate and the test's objects.
	namespace string
	spec      string
	flags     []string
	proxy     *cluster.Proxy
	process   *cluster.Watchwright
	// webhookAddress is where either version serves admission.
	webhookAddress string
}

func newInstallation(t *testing.T) *installation {
	t.Helper()
	t.Parallel()
	in := &installation{T: t, namespace: c.Namespace(t)}
	in.flags = []string{"--leader-elect", "--leader-elect-resource-namespace=" + in.namespace}
	return in
}

// useWebhooks has the program issue its own certificate.
func (in *installation) useWebhooks() {
	in.Helper()
	var err error
	in.webhookAddress, err = cluster.FreeAddress()
	cluster.Must(in, err)
	in.flags = append(in.flags, "--webhook-bind-address="+in.webhookAddress, "--webhook-cert-secret="+in.namespace+"/certificate")
}

// useShard runs only the namespace's shard. With this many, a change of the hash would move the namespace.
func (in *installation) useShard() {
	const shards = 997
	sum := sha256.Sum256([]byte(in.namespace))
	in.flags = append(in.flags, fmt.Sprintf("--shard=%d/%d", binary.BigEndian.Uint64(sum[:])%shards, shards))
}

// install starts the released version with the roles that it prints, plus the rules that its manual says to add.
func (in *installation) install(spec string, rules ...rbacv1.PolicyRule) {
	in.Helper()
	var err error
	in.spec, err = c.WriteFile("spec-*.yaml", []byte(spec))
	cluster.Must(in, err)
	c.MustApply(in, in.namespace, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: `+in.namespace+`}}`)
	c.MustApply(in, in.namespace, released.run(in.T, released.binary, append([]string{"rbac", "--spec=" + in.spec,
		"--kubeconfig=" + c.Kubeconfig, "--namespace=" + in.namespace, "--service-account=" + in.namespace}, in.flags...)...))
	user, err := c.ServiceAccount(in.Context(), in.namespace, in.namespace)
	cluster.Must(in, err)
	cluster.Must(in, user.Grant(in.Context(), "", rules...))
	in.proxy = c.Proxy(in, user.Config)
	in.start(released)
}

func (in *installation) start(v version) {
	in.Helper()
	args := in.flags
	if in.webhookAddress != "" {
		args = append(slices.Clone(args), "--webhook-hosts=127.0.0.1")
	}
	in.process = c.Watchwright(in, cluster.WatchwrightOptions{Binary: v.binary, Spec: in.spec, Kubeconfig: in.proxy.Kubeconfig, Args: args})
}

// registerWebhooks leaves the CA bundle for the program to fill in.
func (in *installation) registerWebhooks(objects []*unstructured.Unstructured, err error) {
	in.Helper()
	cluster.Must(in, err)
	_, err = c.RegisterWebhooks(in.Context(), "https://"+in.webhookAddress, nil, objects...)
	cluster.Must(in, err)
}

// apply retries, because a webhook may not have its CA bundle yet.
func (in *installation) apply(text string) {
	in.Helper()
	cluster.Eventually(in, func() error {
		_, err := c.Apply(in.Context(), in.namespace, text)
		return err
	})
}

// waitFor waits until a kind's objects in a namespace, as JSON, contain the text, or no longer do.
func (in *installation) waitFor(apiVersion, kind, namespace, text string, present bool) []unstructured.Unstructured {
	in.Helper()
	var list *unstructured.UnstructuredList
	cluster.Eventually(in, func() (err error) {
		if list, err = c.Client(in, apiVersion, kind, namespace).List(in.Context(), metav1.ListOptions{}); err != nil {
			return err
		}
		for _, item := range list.Items {
			item.SetManagedFields(nil)
		}
		data, err := list.MarshalJSON()
		if err == nil && strings.Contains(string(data), text) != present {
			err = fmt.Errorf("want %q to be present: %t, in %.3000s", text, present, data)
		}
		return err
	})
	return list.Items
}

func (in *installation) get(address, path string) string {
	in.Helper()
	body, err := cluster.HTTPGet(in.Context(), "http://"+address+path)
	cluster.Must(in, err)
	return string(body)
}

func (in *installation) metrics() cluster.Metrics {
	in.Helper()
	m, err := in.process.Metrics(in.Context())
	cluster.Must(in, err)
	return m
}

// waitAtRest returns once the process leads, every handler has reconciled, and no reconcile has run for a second.
func (in *installation) waitAtRest() {
	in.Helper()
	const reconciles = "watchwright_reconcile_total"
	var count float64
	var since time.Time
	cluster.Eventually(in, func() error {
		var status engine.Status
		cluster.Must(in, json.Unmarshal([]byte(in.get(in.process.DebugAddress, "/status")), &status))
		m := in.metrics()
		busy := !status.Leading || m.Sum(reconciles) != count ||
			slices.ContainsFunc(status.Watches, func(w engine.WatchStatus) bool {
				return w.State != engine.Synced && w.State != engine.WaitingForKind
			}) ||
			slices.ContainsFunc(status.Handlers, func(h engine.HandlerStatus) bool {
				return h.QueueDepth+h.Running > 0 || m.Sum(reconciles, "handler", h.Name) == 0
			})
		if busy {
			count, since = m.Sum(reconciles), time.Now()
			return fmt.Errorf("not at rest: %+v", status)
		}
		if time.Since(since) < time.Second {
			return errors.New("only just at rest")
		}
		return nil
	})
}

// upgrade swaps in the current version and checks that it writes to nothing but the parents' resource, if one is named.
// Then it calls use, which shows that the new version manages the old objects, and compares what both versions expose.
func (in *installation) upgrade(parents string, use func()) {
	in.Helper()
	in.waitAtRest()
	metrics, exposed := labelNames(in.metrics()), in.exposed()
	cluster.Must(in, in.process.Stop())
	in.proxy.Reset()

	in.start(current)
	in.waitAtRest()
	for _, r := range in.proxy.Requests(cluster.Writes) {
		asksToConfirm := r.Resource == "events" && strings.Contains(string(r.Body), "the move of its objects")
		if !r.Query.Has("dryRun") && !asksToConfirm && !slices.Contains([]string{parents, "leases", "selfsubjectaccessreviews"}, r.Resource) {
			in.Errorf("the upgrade caused the write %s: %s", r, r.Body)
		}
	}
	if m := in.metrics(); m.Sum("watchwright_reconcile_total", "result", "error") > 0 {
		in.Error("a reconcile failed after the upgrade")
	}
	exposedNow := in.exposed()

	use()
	in.waitAtRest()
	maps.Copy(exposedNow, in.exposed()) // Some watches start only when they are needed.
	wantKept(in.T, "the", exposed, exposedNow)
	wantKept(in.T, "metric", metrics, labelNames(in.metrics()))
}

// labelNames returns the names of each metric's labels.
func labelNames(m cluster.Metrics) map[string]string {
	names := map[string]string{}
	for _, sample := range m {
		names[sample.Name] = strings.Join(slices.Sorted(maps.Keys(sample.Labels)), ",")
	}
	return names
}

// exposed returns the names that dashboards, scripts and other replicas rely on. It also requests every route.
func (in *installation) exposed() map[string]string {
	in.Helper()
	p := in.process
	in.get(p.HealthAddress, "/healthz")
	for _, path := range []string{"/", "/page.css", "/page.js", "/icon.svg", "/debug/pprof/", "/explain?kind=ConfigMap&namespace=default&name=any"} {
		in.get(p.DebugAddress, path)
	}
	found := map[string]string{}
	for path := range leaves(in.T, in.get(p.DebugAddress, "/status")) {
		found["field of /status "+path] = ""
	}
	// The name of an on-demand watch ends in a hash of its definition.
	for _, sample := range in.metrics().Select("watchwright_watch_state") {
		found["series "+fmt.Sprint(sample.Labels)] = ""
	}
	var held []string
	for _, lease := range in.waitFor("coordination.k8s.io/v1", "Lease", in.namespace, "holderIdentity", true) {
		held = append(held, lease.GetName())
	}
	found["list of Leases"] = strings.Join(held, " ")
	return found
}
