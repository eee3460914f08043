package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

func routeSpec(how string) string {
	return fmt.Sprintf(`
watches:
  - {name: children, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], owner: {apiVersion: e2e.test/v1, kind: Parent%s}, handlers: [first]}`, how)
}

func TestRouteByOwnerReference(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	a, b, other := r.object("Parent", "a"), r.object("Parent", "b"), r.object("Secret", "other-kind")
	r.run(routeSpec(""))

	r.object("ConfigMap", "orphan")
	r.object("ConfigMap", "foreign", ownedBy(other))
	r.object("ConfigMap", "not-controlled", fmt.Sprintf("ownerReferences: [{apiVersion: e2e.test/v1, kind: Parent, name: b, uid: %q}]", b.GetUID()))
	r.object("ConfigMap", "child", ownedBy(a))
	r.expect("a")

	b.SetAPIVersion("e2e.test/v1beta7") // owners match whatever the version
	child := r.object("ConfigMap", "child", ownedBy(b))
	r.expect("a", "b")

	r.remove(child)
	r.expect("b")
}

func TestOnlyAMissingOwnerKindIsLoggedAsNotFound(t *testing.T) {
	t.Parallel()
	const warning = "the owner's kind was not found"
	misspelt := newRecordedEngine(t)
	misspelt.run(routeSpec("s"))
	if !strings.Contains(misspelt.Log(), warning) {
		t.Error("a misspelt kind gave no warning")
	}

	failing := newRecordedEngine(t)
	failing.proxy.Inject(cluster.Fault{Status: http.StatusInternalServerError, Match: func(r cluster.Request) bool {
		return r.Verb == "discovery" && r.Group == "e2e.test"
	}})
	failing.run(routeSpec(""))
	if strings.Contains(failing.Log(), warning) {
		t.Error("a failed discovery request was logged as a missing kind")
	}
}

func TestRouteByLabel(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.object("Parent", "a")
	r.run(routeSpec(", label: parent"))

	r.object("ConfigMap", "unmarked")
	r.object("ConfigMap", "blank", `labels: {parent: ""}`)
	r.object("ConfigMap", "child", "labels: {parent: a}")
	r.expect("a")
	r.object("ConfigMap", "child", "labels: {parent: b}")
	r.expect("a", "b gone")
	r.object("ConfigMap", "child")
	r.expect("b gone")
}

func TestRouteByAnnotation(t *testing.T) {
	t.Parallel()
	r, elsewhere := newRecordedEngine(t), newRecordedEngine(t)
	r.object("Parent", "near")
	elsewhere.object("Parent", "far")
	r.run(routeSpec(", annotation: e2e.test/parent"))

	for i, bad := range []string{"", "/", "a/", "a/b/c", "..", "a/.."} {
		r.object("ConfigMap", fmt.Sprint("bad-", i), fmt.Sprintf("annotations: {e2e.test/parent: %q}", bad))
	}
	r.object("ConfigMap", "child", "annotations: {e2e.test/parent: near}")
	r.expect("near")
	child := r.object("ConfigMap", "child", "annotations: {e2e.test/parent: "+elsewhere.ns+"/far}")
	r.expect("near", "far")
	r.remove(child)
	r.expect("far")
	equal(t, "failed runs", r.Metrics().Sum("watchwright_reconcile_total", "result", "error"), 0)
}

const throughSpec = `
watches:
  - name: pods
    apiVersion: v1
    kind: Pod
    namespaces: [$NS]
    metadataOnly: true
    owner: {apiVersion: e2e.test/v1, kind: Parent, through: [{apiVersion: batch/v1, kind: Job}, {apiVersion: v1, kind: ConfigMap}]}
    handlers: [first]`

const watchJobs = `
  - {name: jobs, apiVersion: batch/v1, kind: Job, namespaces: [$NS], metadataOnly: true}`

// withAndWithoutCachedJobs runs a test where the nearest hop is read live, and where a cache holds it.
func withAndWithoutCachedJobs(t *testing.T, test func(t *testing.T, r *recordedEngine, spec string)) {
	t.Parallel()
	for name, spec := range map[string]string{"live": throughSpec, "cached": throughSpec + watchJobs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRecordedEngine(t), spec)
		})
	}
}

// chain makes a Parent, a ConfigMap and a Job of one name, each owning the next, and returns a Pod's reference.
func (r *recordedEngine) chain(name string) string {
	r.t.Helper()
	return ownedBy(r.object("Job", name, ownedBy(r.object("ConfigMap", name, ownedBy(r.object("Parent", name))))))
}

func TestRouteThrough(t *testing.T) {
	withAndWithoutCachedJobs(t, func(_ *testing.T, r *recordedEngine, spec string) {
		a, b := r.chain("a"), r.chain("b")
		r.object("Pod", "pod", a)
		r.run(spec)
		r.expect("a")

		r.object("Pod", "pod", b)
		r.expect("a", "b")
		r.noRequests(listsOf("configmaps"))
	})
}

func TestDeleteRoutesAfterTheMiddleHasGone(t *testing.T) {
	withAndWithoutCachedJobs(t, func(_ *testing.T, r *recordedEngine, spec string) {
		middle := r.object("ConfigMap", "middle", ownedBy(r.object("Parent", "top")))
		job := r.object("Job", "job", ownedBy(middle))
		pod := r.object("Pod", "pod", ownedBy(job))
		r.run(spec)
		r.expect("top")

		r.remove(middle)
		r.remove(job)
		r.remove(pod)
		r.expect("top")
	})
}

func TestLateMiddleIsRetried(t *testing.T) {
	withAndWithoutCachedJobs(t, func(t *testing.T, r *recordedEngine, spec string) {
		r.run(spec)
		for _, code := range []int{http.StatusNotFound, http.StatusInternalServerError} {
			name := fmt.Sprint("after-", code)
			release := r.proxy.HoldEvents(cluster.On("watch", "jobs"))
			heal := r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "jobs"), Status: code})
			r.proxy.Reset()
			r.object("Pod", name, r.chain(name))
			r.until("the Job was asked for", func() bool {
				return r.proxy.Count(func(q cluster.Request) bool { return q.Name == name && q.Code == code }) > 0
			})
			equal(t, "runs while the Job is hidden", r.first.count(name), 0)
			heal()
			release()
			r.expect(name)
		}
	})
}

func TestOwnerCycleEnds(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	a := r.object("ConfigMap", "a")
	r.object("ConfigMap", "a", ownedBy(r.object("ConfigMap", "b", ownedBy(a))))
	r.object("ConfigMap", "self", ownedBy(r.object("ConfigMap", "self")))
	r.run(routeSpec(", through: [{apiVersion: v1, kind: ConfigMap}, {apiVersion: v1, kind: ConfigMap}]"))

	r.object("ConfigMap", "leaf", ownedBy(r.object("ConfigMap", "low", ownedBy(r.object("ConfigMap", "high", ownedBy(r.object("Parent", "top")))))))
	r.expect("top")
	r.proxy.Reset()
	time.Sleep(time.Second) // Time must pass to show that no timer walks the cycle again.
	r.noRequests(reads)
}
