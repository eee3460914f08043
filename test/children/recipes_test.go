package children_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// watchwright runs the program and returns its standard output. The error has its standard error.
func watchwright(t *testing.T, args ...string) (string, error) {
	t.Helper()
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return string(out), err
}

// startRecipe runs a recipe as it is in the repository, with just the roles that "watchwright rbac" prints for it.
func startRecipe(t *testing.T, name string) *rig {
	t.Helper()
	r, file := newRig(t), "../../examples/recipes/"+name+".yaml"
	roles, err := watchwright(t, "rbac", "--spec", file, "--namespace", r.ns, "--service-account", r.ns)
	cluster.Must(t, err)
	c.MustApply(t, r.ns, roles+"\n---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: "+r.ns+"}")
	user, err := c.ServiceAccount(t.Context(), r.ns, r.ns)
	cluster.Must(t, err)
	r.run(readFile(t, file), user.Config)
	return r
}

// onlyWatchesAcrossRestart checks that a restart sends nothing but lists and watches.
func (r *rig) onlyWatchesAcrossRestart() {
	r.t.Helper()
	r.restsAcrossRestart()
	if sent := r.proxy.Requests(notListOrWatch); len(sent) > 0 {
		r.t.Errorf("a restart sent %v", sent)
	}
}

func notListOrWatch(req cluster.Request) bool {
	return !slices.Contains([]string{"list", "watch", "discovery"}, req.Verb)
}

// setStatus takes a merge patch of the status as YAML.
func (r *rig) setStatus(what, status string) {
	r.t.Helper()
	client, name := r.locate(what)
	_, err := client.Patch(r.t.Context(), name, types.MergePatchType, toJSON("status: "+status), metav1.PatchOptions{}, "status")
	cluster.Must(r.t, err)
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// Both recipes reconcile the same Namespaces, so each keeps an inventory there.
func TestRecipesForTeamNamespaces(t *testing.T) {
	t.Parallel()
	copies, teams := startRecipe(t, "copy-secret"), startRecipe(t, "team-namespace")
	names := []string{"search", "team-b", "team-c"}
	for _, name := range names[1:] {
		teams.apply(namespace(name + ", labels: {team: shop}"))
	}
	cluster.Eventually(t, func() error {
		return explains(copies, "Namespace", "", "team-b", "children.copy waits for inputs.source: Secret infra/registry does not exist")
	})
	cluster.Must(t, c.ApplyFiles(t.Context(), "", "../../examples/recipes/objects/team.yaml"))
	for _, name := range names {
		copies.await("Secret "+name+"/registry", has(encoded("not-a-real-token"), "data", "token"))
		teams.await("ResourceQuota "+name+"/team", has("50", "spec", "hard", "pods"))
		teams.await("RoleBinding "+name+"/team", has("edit", "roleRef", "name"))
		teams.await("NetworkPolicy " + name + "/team")
	}
	teams.settle()
	copies.onlyWatchesAcrossRestart()
	teams.onlyWatchesAcrossRestart()
	for _, req := range copies.proxy.Requests(cluster.On("", "secrets")) {
		if req.Query.Get("labelSelector")+req.Query.Get("fieldSelector") == "" {
			t.Errorf("%v asks for every Secret", req)
		}
	}

	copies.proxy.Reset()
	copies.patch("Secret infra/registry", "stringData: {token: second}")
	for _, name := range names {
		copies.await("Secret "+name+"/registry", has(encoded("second"), "data", "token"))
	}
	copies.settle()
	if sent := copies.proxy.Requests(nil); len(sent) != len(names) {
		t.Errorf("the change took %v, want one request for each copy", sent)
	}

	teams.patch("Namespace team-b", "metadata: {labels: {team: ads}}")
	teams.await("RoleBinding team-b/team", has("[map[apiGroup:rbac.authorization.k8s.io kind:Group name:ads]]", "subjects"))
	copies.patch("Namespace team-c", "metadata: {labels: {team: null}}")
	copies.gone("Secret team-c/registry")
	copies.delete("Secret infra/registry")
	cluster.Eventually(t, func() error { return explains(copies, "Namespace", "", "search", "does not exist") })
	copies.alive("Secret search/registry", "Secret team-b/registry")
}

func TestRecipeRestartOnChange(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "restart-on-change")
	for _, name := range []string{"volume", "projected", "env", "init", "unused"} {
		r.apply(configMap(name, "1"))
	}
	r.apply(secret)
	r.apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: app, labels: {restart-on-change: "true"}},
  spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {
    volumes: [{name: a, configMap: {name: volume}}, {name: b, projected: {sources: [{configMap: {name: projected}}, {secret: {name: late, optional: true}}]}},
      {name: c, secret: {secretName: s}}, {name: d, emptyDir: {}}],
    initContainers: [{name: i, image: a, envFrom: [{configMapRef: {name: init}}]}],
    containers: [{name: a, image: a, env: [{name: A, value: a}, {name: B, valueFrom: {configMapKeyRef: {name: env, key: k}}}]}]}}}}`)
	const key = "restart-on-change/digest"
	noted := ""
	awaitNewDigest := func() *unstructured.Unstructured {
		t.Helper()
		obj := r.await("Deployment app", func(obj *unstructured.Unstructured) error {
			return equal("the digest has changed", obj.GetAnnotations()[key] != noted, true)
		})
		noted = obj.GetAnnotations()[key]
		return obj
	}
	cluster.Must(t, has("<nil>", "spec", "template", "metadata", "annotations")(awaitNewDigest()))
	for _, change := range []string{
		configMap("volume", "2"), configMap("projected", "2"), configMap("env", "2"), configMap("init", "2"),
		strings.Replace(secret, "hunter2", "other", 1), strings.Replace(secret, "name: s", "name: late", 1),
	} {
		r.apply(change)
		obj := awaitNewDigest()
		cluster.Must(t, has(noted, "spec", "template", "metadata", "annotations", key)(obj))
	}
	// An edit of the references is a rollout already, and no second one follows.
	restartedFor := noted
	r.patch("Deployment app", "spec: {template: {spec: {initContainers: null}}}")
	cluster.Must(t, has(restartedFor, "spec", "template", "metadata", "annotations", key)(awaitNewDigest()))

	// A required ConfigMap that is deleted and made again restarts nothing.
	generation := r.await("Deployment app").GetGeneration()
	r.delete("ConfigMap env")
	r.settle()
	r.apply(configMap("env", "2"))
	r.settle()
	cluster.Must(t, equal("the generation", r.await("Deployment app").GetGeneration(), generation))

	r.onlyWatchesAcrossRestart()
	r.proxy.Reset()
	r.apply(configMap("unused", "2"))
	r.patch("ConfigMap volume", "metadata: {labels: {a: b}}")
	r.settle()
	if sent := r.proxy.Requests(nil); len(sent) > 0 {
		t.Errorf("changes that do not matter cost %v", sent)
	}
	for _, w := range r.Status().Watches {
		if w.Kind != "Deployment" && w.Objects > 1 {
			t.Errorf("watch %s caches %d objects", w.Name, w.Objects)
		}
	}
}

func TestRecipeDeleteFinished(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "delete-finished")
	owner := r.apply(configMap("owner", "1"))
	const pod = "{restartPolicy: Never, containers: [{name: a, image: a}]}"
	job := func(metadata string, age time.Duration) {
		t.Helper()
		obj := r.apply("{apiVersion: batch/v1, kind: Job, metadata: {name: " + metadata + "}, spec: {template: {spec: " + pod + "}}}")
		if age > 0 {
			r.setStatus("Job "+obj.GetName(), strings.ReplaceAll(`{startTime: AT, completionTime: AT, conditions: [
  {type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True", lastTransitionTime: AT}]}`,
				"AT", `"`+time.Now().Add(-age).UTC().Format(time.RFC3339)+`"`))
		}
	}
	const day = 24 * time.Hour
	job("running", 0)
	job("recent", day-time.Hour)
	job(`kept, annotations: {watchwright.dev/keep: "true"}`, 2*day)
	job("controlled, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, controller: true, uid: "+string(owner.GetUID())+"}]", 2*day)
	job("old", 2*day)
	job("soon", day-3*time.Second)
	r.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	r.apply("{apiVersion: v1, kind: Pod, metadata: {name: old}, spec: " + pod + "}")
	r.setStatus("Pod old", `{phase: Failed, conditions: [{type: Ready, status: "False", lastTransitionTime: "2020-01-01T00:00:00Z"}]}`)
	r.gone("Job old", "Job soon", "Pod old")
	r.onlyWatchesAcrossRestart()
	r.alive("Job running", "Job recent", "Job kept", "Job controlled")
	if events := r.events(); strings.Contains(events, "Warning") || !strings.Contains(events, "old Normal Deleted") {
		t.Errorf("the Events are:\n%s", events)
	}
}

func TestRecipeWebApp(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "webapp")
	available := func(want string) check {
		return func(obj *unstructured.Unstructured) error {
			return equal("the conditions begin as wanted", strings.HasPrefix(cluster.Conditions(obj), "Available="+want), true)
		}
	}
	cluster.Must(t, c.ApplyFiles(t.Context(), r.ns, "../../examples/recipes/objects/webapp.yaml"))
	r.await("Deployment shop", has("2", "spec", "replicas"))
	r.await("WebApp shop", upToDate, available("False"), has("<nil>", "status", "url"))
	cluster.Eventually(t, func() error {
		return explains(r, "WebApp", r.ns, "shop", "children.service waits for children.deployment: Deployment.apps "+r.ns+"/shop does not meet its readyWhen")
	})
	r.onlyWatchesAcrossRestart()
	r.gone("Service shop", "Ingress shop")

	r.setStatus("Deployment shop", "{replicas: 2, readyReplicas: 2, availableReplicas: 2}")
	r.await("WebApp shop", available("True"), has("2", "status", "availableReplicas"), has("http://shop.example.com/", "status", "url"))
	service, ingress := r.await("Service shop"), r.await("Ingress shop")
	r.onlyWatchesAcrossRestart()

	// What waits for the Deployment stays while it is down, and a false when still prunes.
	r.setStatus("Deployment shop", "{readyReplicas: null, availableReplicas: null}")
	r.await("WebApp shop", available("False"), has("http://shop.example.com/", "status", "url"))
	r.untouched(service, ingress)
	r.patch("WebApp shop", "spec: {host: null, replicas: null}")
	r.gone("Ingress shop")
	r.await("WebApp shop", upToDate, has("<nil>", "status", "url"))

	// An autoscaler now has the replicas to itself.
	r.patch("Deployment shop", "{metadata: {annotations: {deployment.kubernetes.io/revision: '1'}}, spec: {replicas: 7}}")
	r.patch("WebApp shop", "spec: {image: other}")
	r.await("WebApp shop", upToDate)
	r.await("Deployment shop", has("7", "spec", "replicas"), func(obj *unstructured.Unstructured) error {
		if !strings.Contains(fmt.Sprint(obj.Object["spec"]), "image:other") {
			return errors.New("it has the old image")
		}
		return nil
	})
	if events := r.events(); strings.Contains(events, "Warning") {
		t.Errorf("the Events are:\n%s", events)
	}
	r.delete("WebApp shop")
	r.gone("Deployment shop", "Service shop")
}

func TestPlanChecksTheFieldsOfTemplates(t *testing.T) {
	t.Parallel()
	const dir = "../../examples/recipes/"
	if out, err := watchwright(t, "plan", "--spec", dir, "--kubeconfig", c.Kubeconfig); err != nil {
		t.Errorf("%v\n%s", err, out)
	}

	misspelt := strings.NewReplacer("spec.?replicas", "spec.?replcas", "self.status.available", "self.status.availble", "targetPort", "targetPrt")
	out, err := watchwright(t, "plan", "--spec", testengine.SpecFile(t, misspelt.Replace(readFile(t, dir+"webapp.yaml"))), "--kubeconfig", c.Kubeconfig)
	if err == nil {
		t.Fatalf("it found nothing wrong:\n%s", out)
	}
	wantParts(t, out+err.Error(), `WebApp has no field spec.replcas; did you mean "replicas"?`, `did you mean "availableReplicas"?`, `did you mean "targetPort"?`)
}
