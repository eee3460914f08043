package restart_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// The recipe watches every namespace, so this test is not parallel.
func TestRecipeUnderItsPrintedRoles(t *testing.T) {
	s, file := newScenario(t), cluster.Path("examples/recipes/restart-on-change.yaml")
	pod := "containers: [{name: a, image: a, " + bothSources + "}]"
	s.Apply(manifest("Deployment", "labelled", `labels: {restart-on-change: "true"}`, "strategy: {type: Recreate}", pod))
	s.Apply(manifest("StatefulSet", "set", auto, "podManagementPolicy: Parallel", pod))
	s.Apply(manifest("DaemonSet", "daemon", auto, "", pod))
	s.Apply(manifest("Deployment", "plain", "", "", pod))
	old := map[string]corev1.Pod{"labelled": s.pod("labelled"), "set": s.pod("set"), "daemon": s.pod("daemon")}
	s.Run(ReadFile(t, file), s.PrintedRoles(file))
	s.records(3)
	s.Settle()
	if patches := s.Proxy.Requests(cluster.On("patch", "")); len(patches) > 0 {
		t.Errorf("taking over sent %v", patches)
	}

	s.Patch("ConfigMap settings", "data: {level: debug}")
	s.Patch("Secret shared", "stringData: {mine: other}")
	for name, pod := range old {
		s.pod(name, pod)
	}
	s.RestsAcrossRestart()
	for _, req := range s.Proxy.Requests(nil) {
		if !slices.Contains([]string{"list", "watch", "discovery"}, req.Verb) || req.Namespace != "" {
			t.Errorf("a restart sent %v", req)
		}
		if (req.Resource == "secrets" || req.Resource == "configmaps") && !req.MetadataOnly && req.Query.Get("labelSelector") == "" {
			t.Errorf("%v asks for data", req)
		}
	}
	events := s.Events()
	cluster.Must(t, Equal("Events", strings.Count(events, "Normal Restarted: Restarted for a change to ConfigMap settings, Secret shared\n"), 3))
	cluster.Must(t, Equal("the stamp of a Deployment that did not ask", stampOf(s.Await("Deployment plain")), ""))

	s.Proxy.Reset()
	s.Apply(ConfigMap("unused", "1"))
	s.Settle()
	cluster.Must(t, Equal("requests for an unused ConfigMap", s.Proxy.Count(nil), 0))

	s.Delete("DaemonSet daemon")
	s.Patch("Deployment labelled", "metadata: {labels: null}")
	s.records(1)
}

func TestReplaceDoesNotUndoARestart(t *testing.T) {
	for _, when := range []string{"before the restart", "after the restart", "while stopped"} {
		t.Run(when, func(t *testing.T) {
			s := start(t, "RollingUpdate")
			s.Patch("ConfigMap settings", "data: {level: debug}")
			if when != "before the restart" {
				s.wantRollouts(1)
			}
			if when == "while stopped" {
				s.Stop()
			}
			s.replace(app("RollingUpdate", "one"))
			if when == "while stopped" {
				s.Start()
			}
			s.Await("Deployment app", stamped)
			s.wantRollouts(1)
		})
	}
}

func TestUndoDoesNotKeepOldPods(t *testing.T) {
	s := start(t, "RollingUpdate")
	s.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: debug}}\n---\n" + app("RollingUpdate", "two"))
	s.wantRollouts(1)
	s.Apply(app("RollingUpdate", "one"))
	s.Await("Deployment app", stamped)
}

func TestAChangeDuringAFailedDeployReachesThePodsAfterItsUndo(t *testing.T) {
	s := start(t, "RollingUpdate")
	// Only a Pod that is ready lets the undo scale the failed ReplicaSet down.
	s.SetStatus("Pod "+s.begun(s.pod("app")).Name, "{conditions: [{type: Ready, status: 'True'}]}")
	s.Apply(strings.Replace(app("RollingUpdate", "one"), "key: mine", "key: absent", 1))
	s.wantRollouts(1)
	s.Patch("Secret shared", "stringData: {mine: rotated}")
	s.quiet()
	s.Apply(app("RollingUpdate", "one"))
	s.Await("Deployment app", stamped)
}

func TestAnAppliedStringDataHasATime(t *testing.T) {
	s := start(t, "Recreate")
	first := s.pod("app")
	s.Stop()
	s.Apply("{apiVersion: v1, kind: Secret, metadata: {name: shared}, stringData: {mine: rotated, theirs: a}}\n---\n" + app("Recreate", "two"))
	s.begun(s.pod("app", first))
	s.Start()
	s.wantRollouts(1)
}

func TestDataAndImageInOneApplyMakeOneRollout(t *testing.T) {
	for _, strategy := range []string{"RollingUpdate", "Recreate"} {
		for _, order := range []string{"data first", "image first", "while stopped"} {
			t.Run(strategy+" "+order, func(t *testing.T) {
				s := start(t, strategy)
				s.begun(s.pod("app"))
				documents := []string{"{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: debug}}", app(strategy, "two")}
				switch order {
				case "image first":
					slices.Reverse(documents)
				case "while stopped":
					s.Stop()
				}
				s.Apply(strings.Join(documents, "\n---\n"))
				if order == "while stopped" {
					s.Start()
				}
				s.wantRollouts(1)
				cluster.Must(t, Equal("the stamp", stampOf(s.Await("Deployment app")), ""))
			})
		}
	}
}

func TestChangeAfterAnEditWhileStopped(t *testing.T) {
	for name, edit := range map[string]string{
		"of the image":      app("Recreate", "two"),
		"of the references": strings.Replace(app("Recreate", "one"), "name: settings", "name: second", 1),
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, "Recreate")
			first := s.pod("app")
			s.Stop()
			s.Apply(ConfigMap("second", "1"))
			s.Apply(edit)
			second := s.begun(s.pod("app", first))
			s.Patch("ConfigMap settings", "data: {level: debug}")
			s.Apply(ConfigMap("second", "2"))
			s.Start()
			s.pod("app", first, second)
			s.wantRollouts(2)
		})
	}
}

func TestEditOfTheReferencesMakesOneRollout(t *testing.T) {
	s := start(t, "Recreate")
	s.Apply(ConfigMap("second", "1"))
	s.Apply(strings.Replace(app("Recreate", "one"), "name: settings", "name: second", 1))
	s.wantRollouts(1)
}

func TestOnlyUsedDataCounts(t *testing.T) {
	t.Parallel()
	s := newScenario(t)
	const mounted = "containers: [{name: a, image: a, volumeMounts: [{name: v, mountPath: /v%s}]}], volumes: [{name: v, %s}]"
	pods := map[string]string{
		"env":       "containers: [{name: a, image: a, " + bothSources + "}]",
		"init":      "containers: [{name: a, image: a}], initContainers: [{name: b, image: a, " + bothSources + "}]",
		"items":     fmt.Sprintf(mounted, "", "secret: {secretName: shared, items: [{key: mine, path: p}]}"),
		"projected": fmt.Sprintf(mounted, "", "projected: {sources: [{secret: {name: shared, items: [{key: mine, path: p}]}}]}"),
		"subpath":   fmt.Sprintf(mounted, ", subPath: mine", "secret: {secretName: shared}"),
		"optional":  fmt.Sprintf(mounted, "", "secret: {secretName: late, optional: true}"),
	}
	for name, pod := range pods {
		s.Apply(manifest("Deployment", name, auto, "replicas: 0", pod))
	}
	s.run()
	s.records(len(pods))
	s.Patch("Secret shared", "{metadata: {labels: {a: b}}, stringData: {theirs: b, more: c}}")
	s.quiet()
	cluster.Must(t, Equal("restarts", s.Proxy.Count(cluster.On("patch", "deployments")), 0))
	s.Patch("Secret shared", "stringData: {mine: b}")
	s.Apply("{apiVersion: v1, kind: Secret, metadata: {name: late}, stringData: {a: b}}")
	for name := range pods {
		s.Await("Deployment "+name, stamped)
	}
}

func TestNothingRestartsIntoAMissingKey(t *testing.T) {
	s := start(t, "Recreate")
	s.Patch("Secret shared", "{data: {mine: null}, stringData: {renamed: hunter2}}")
	s.Warned("app", "RestartBlocked", "Secret shared has no key mine")
	s.Delete("ConfigMap settings")
	s.Warned("app", "RestartBlocked", "ConfigMap settings does not exist")
	s.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: info}}")
	s.Patch("Secret shared", "stringData: {mine: hunter2}")
	s.wantRollouts(0)

	// A change to another source waits, and is not forgotten.
	s.Patch("Secret shared", "data: {mine: null}")
	s.Patch("ConfigMap settings", "data: {level: debug}")
	s.wantRollouts(0)
	s.RestsAcrossRestart()
	s.Patch("Secret shared", "stringData: {mine: hunter2}")
	s.wantRollouts(1)
}

func TestLosingTheRecordRestartsNothing(t *testing.T) {
	s := start(t, "Recreate")
	s.Patch("ConfigMap settings", "data: {level: debug}")
	s.wantRollouts(1)
	name := s.records(1)[0].Name
	s.Delete("Secret " + name)
	s.records(1)
	s.Patch("Secret "+name, "stringData: {v1: damaged}")
	s.wantRollouts(1)
	s.Patch("ConfigMap settings", "data: {level: info}")
	s.wantRollouts(2)

	// All that the workload shows is a time.
	annotations := s.pod("app").Annotations
	if _, err := time.Parse(time.RFC3339, annotations[stamp]); err != nil || len(annotations) != 1 {
		t.Errorf("the Pod has the annotations %v", annotations)
	}
}

func TestChangeSurvivesAFailedPatchAndARestart(t *testing.T) {
	s := start(t, "Recreate")
	mend := s.Proxy.Inject(cluster.Fault{Match: cluster.On("patch", "deployments"), Status: 500})
	s.Patch("ConfigMap settings", "data: {level: debug}")
	cluster.Eventually(t, func() error {
		return Equal("it has tried", s.Proxy.Count(cluster.On("patch", "deployments")) > 0, true)
	})
	s.Stop()
	mend()
	s.Start()
	s.wantRollouts(1)
}

func TestSharedSecretRestartsWorkloadsInTurn(t *testing.T) {
	t.Parallel()
	s := newScenario(t)
	const workloads = 8
	for i := range workloads {
		s.Apply(manifest("Deployment", fmt.Sprint("app-", i), auto, "replicas: 0", "containers: [{name: a, image: a, "+bothSources+"}]"))
	}
	s.run("burst: 2", "restartsPerMinute: 120")
	s.records(workloads)
	changed := time.Now()
	s.Patch("Secret shared", "stringData: {mine: b}")
	for i := range workloads {
		s.Await(fmt.Sprint("Deployment app-", i), stamped)
	}
	// Load can only make a restart later.
	for i, req := range s.Proxy.Requests(func(r cluster.Request) bool { return cluster.On("patch", "deployments")(r) && r.Code != 409 }) {
		if after, earliest := req.Time.Sub(changed), delay+time.Duration(i-1)*500*time.Millisecond; after < earliest {
			t.Errorf("restart %d came after %s, want at least %s", i, after, earliest)
		}
	}
}

func TestTakeoverFromTheTemplateRecipe(t *testing.T) {
	t.Parallel()
	s := newScenario(t)
	const key = "restart-on-change/digest"
	s.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: odd}, data: {"a": "<é>&\u2028\t"}, binaryData: {b: /w==}}`)
	s.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: empty}}")
	names := []string{"same", "changed", "missing"}
	for _, name := range names {
		s.Apply(ConfigMap(name, "1"))
		s.Apply(manifest("Deployment", name, `labels: {restart-on-change: "true"}`, "replicas: 0", `
  volumes: [{name: p, projected: {sources: [{secret: {name: absent, optional: true}}, {configMap: {name: odd, items: [{key: a, path: a}]}}]}},
    {name: c, configMap: {name: `+name+`}}, {name: s, secret: {secretName: shared}}],
  initContainers: [{name: i, image: a, envFrom: [{configMapRef: {name: empty, optional: false}}, {secretRef: {name: shared}}]}],
  containers: [{name: a, image: a, `+bothSources+`}]`))
	}
	s.Run(strings.Replace(ReadFile(t, "../template/testdata/restart-on-change.yaml"), "    fields:", "    namespaces: [NS]\n    fields:", 1), s.Cluster.Config)
	hasDigest := func(want bool) Check {
		return func(obj *unstructured.Unstructured) error {
			return Equal("it has the digest", obj.GetAnnotations()[key] != "", want)
		}
	}
	for _, name := range names {
		s.Await("Deployment "+name, hasDigest(true))
	}
	s.Stop()
	s.Apply(ConfigMap("changed", "2"))
	s.Delete("ConfigMap missing")

	s.run()
	s.Await("Deployment changed", hasDigest(false), stamped)
	s.Await("Deployment same", hasDigest(false))
	s.quiet()
	for _, name := range []string{"same", "missing"} {
		cluster.Must(t, Equal("the stamp of "+name, stampOf(s.Await("Deployment "+name)), ""))
	}
	s.Apply(ConfigMap("missing", "2"))
	s.Await("Deployment missing", hasDigest(false), stamped)
}

func TestDeploymentThatReloaderPausedIsResumed(t *testing.T) {
	t.Parallel()
	s := newScenario(t)
	since := time.Now().Truncate(time.Second)
	const pausedAt = "deployment.reloader.stakater.com/paused-at"
	const annotations = `annotations: {reloader.stakater.com/auto: "true", deployment.reloader.stakater.com/pause-period: 3s%s}`
	for name, more := range map[string]string{"by-hand": "", "by-reloader": ", " + pausedAt + ": '" + since.Format(time.RFC3339) + "'"} {
		s.Apply(manifest("Deployment", name, fmt.Sprintf(annotations, more), "paused: true", "containers: [{name: a, image: a}]"))
	}
	s.Apply(manifest("Deployment", "resumed", fmt.Sprintf(annotations, ", "+pausedAt+": '2020-01-01T00:00:00Z'"), "", "containers: [{name: a, image: a}]"))
	s.run()
	s.Await("Deployment by-reloader", Has("<nil>", "spec", "paused"))
	if after := time.Since(since); after < 3*time.Second {
		t.Errorf("it was resumed after %s", after)
	}
	s.Await("Deployment resumed", Has("<nil>", "metadata", "annotations", pausedAt))
	s.Patch("Deployment resumed", "spec: {paused: true}")
	s.Settle()
	s.Await("Deployment resumed", Has("true", "spec", "paused"))
	s.Await("Deployment by-hand", Has("true", "spec", "paused"))
}

func TestAnnotationsWithNoEffectAreNamedOnce(t *testing.T) {
	t.Parallel()
	s := newScenario(t)
	s.Apply(manifest("Deployment", "app", `annotations: {secretproviderclass.reloader.stakater.com/auto: "true",
  secret.reloader.stakater.com/reload: "(, a{1000}b{1000}c{1000}, .*", deployment.reloader.stakater.com/pause-period: soon}`, "replicas: 0", "containers: [{name: a, image: a}]"))
	s.run()
	for _, part := range []string{"secretproviderclass.reloader.stakater.com/auto is not supported", `"(" is neither`, `c{1000}" is neither`, `"soon" is not a duration`} {
		s.Warned("app", "UnsupportedAnnotation", part)
	}
	s.wantRollouts(0) // The pattern matches the record too.
	s.RestsAcrossRestart()
	cluster.Must(t, Equal("Events after a restart", s.Proxy.Count(cluster.On("", "events")), 0))
	s.Patch("Secret shared", "stringData: {theirs: b}")
	s.wantRollouts(1)
}

func TestRecordOutlivesAnOrphaningDeletion(t *testing.T) {
	s := start(t, "Recreate")
	old := s.pod("app")
	// The garbage collector orphans only what it has seen, and it sees Secrets in order.
	s.Apply("{apiVersion: v1, kind: Secret, metadata: {name: bait, ownerReferences: [{apiVersion: v1, kind: Secret, name: absent, uid: absent}]}}")
	s.Gone("Secret bait")
	s.Settle()
	// The handler hears of the orphaned record before it hears of the deletion.
	release := s.Proxy.HoldEvents(cluster.On("watch", "deployments"))
	cluster.Must(t, s.Cluster.Kube.AppsV1().Deployments(s.NS).Delete(t.Context(), "app", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	s.Gone("Deployment app")
	cluster.Eventually(t, func() error { return Equal("it has asked", s.Proxy.Count(cluster.On("get", "deployments")) > 0, true) })
	release()
	s.Patch("ConfigMap settings", "data: {level: debug}")
	s.Apply(app("Recreate", "one"))
	s.pod("app", old)
}

func TestBadSpecs(t *testing.T) {
	const good = "apiVersion: apps/v1, kind: Deployment"
	for want, c := range map[string][2]string{
		`"5" is not a positive duration`: {good, "delay: '5'"},
		"burst: must be at least 1":      {good, "burst: 0"},
		"restartsPerMinute: must be":     {good, "restartsPerMinute: -1"},
		"watch w must be of an apps/v1":  {"apiVersion: batch/v1, kind: CronJob", ""},
	} {
		spec, err := watchconfig.Parse([]byte(testengine.Spec(fmt.Sprintf("watches: [{name: w, %s, handlers: [restart]}]\nhandlers: [{name: restart, config: {%s}}]", c[0], c[1]))))
		cluster.Must(t, err)
		WantText(t, fmt.Sprint(Registry().Check(spec)), want)
	}
}
