package template_test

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

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// watchwright runs the program and returns its standard output. The error has its standard error.
func watchwright(t testing.TB, args ...string) (string, error) {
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
func startRecipe(t *testing.T, name string) *Scenario {
	t.Helper()
	return startSpecFile(t, "../../examples/recipes/"+name+".yaml")
}

func startSpecFile(t *testing.T, file string) *Scenario {
	t.Helper()
	r := NewScenario(t)
	roles, err := watchwright(t, "rbac", "--spec", file, "--namespace", r.NS, "--service-account", r.NS)
	cluster.Must(t, err)
	r.Cluster.MustApply(t, r.NS, roles+"\n---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: "+r.NS+"}")
	user, err := r.Cluster.ServiceAccount(t.Context(), r.NS, r.NS)
	cluster.Must(t, err)
	r.Run(ReadFile(t, file), user.Config)
	return r
}

// onlyWatchesAcrossRestart checks that a restart sends nothing but lists and watches.
func onlyWatchesAcrossRestart(r *Scenario) {
	r.T.Helper()
	r.RestsAcrossRestart()
	if sent := r.Proxy.Requests(notListOrWatch); len(sent) > 0 {
		r.T.Errorf("a restart sent %v", sent)
	}
}

func notListOrWatch(req cluster.Request) bool {
	return !slices.Contains([]string{"list", "watch", "discovery"}, req.Verb)
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// Both recipes reconcile the same Namespaces, so each keeps an inventory there.
func TestRecipesForTeamNamespaces(t *testing.T) {
	t.Parallel()
	copies, teams := startRecipe(t, "copy-secret"), startRecipe(t, "team-namespace")
	names := []string{"search", "team-b", "team-c"}
	for _, name := range names[1:] {
		teams.Apply(Namespace(name + ", labels: {team: shop}"))
	}
	cluster.Eventually(t, func() error {
		return explains(copies, "Namespace", "", "team-b", "children.copy waits for inputs.source: Secret infra/registry does not exist")
	})
	cluster.Must(t, teams.Cluster.ApplyFiles(t.Context(), "", "../../examples/recipes/objects/team.yaml"))
	for _, name := range names {
		copies.Await("Secret "+name+"/registry", Has(encoded("not-a-real-token"), "data", "token"))
		teams.Await("ResourceQuota "+name+"/team", Has("50", "spec", "hard", "pods"))
		teams.Await("RoleBinding "+name+"/team", Has("edit", "roleRef", "name"))
		teams.Await("NetworkPolicy " + name + "/team")
	}
	teams.Settle()
	onlyWatchesAcrossRestart(copies)
	onlyWatchesAcrossRestart(teams)
	for _, req := range copies.Proxy.Requests(cluster.On("", "secrets")) {
		if req.Query.Get("labelSelector")+req.Query.Get("fieldSelector") == "" {
			t.Errorf("%v asks for every Secret", req)
		}
	}

	copies.Proxy.Reset()
	copies.Patch("Secret infra/registry", "stringData: {token: second}")
	for _, name := range names {
		copies.Await("Secret "+name+"/registry", Has(encoded("second"), "data", "token"))
	}
	copies.Settle()
	if sent := copies.Proxy.Requests(nil); len(sent) != len(names) {
		t.Errorf("the change took %v, want one request for each copy", sent)
	}

	teams.Patch("Namespace team-b", "metadata: {labels: {team: ads}}")
	teams.Await("RoleBinding team-b/team", Has("[map[apiGroup:rbac.authorization.k8s.io kind:Group name:ads]]", "subjects"))
	copies.Patch("Namespace team-c", "metadata: {labels: {team: null}}")
	copies.Gone("Secret team-c/registry", "RoleBinding team-c/team", "ResourceQuota team-c/team")
	policy := teams.Await("NetworkPolicy team-c/team", Has("<nil>", "metadata", "labels"))
	teams.Patch("Namespace team-c", "metadata: {labels: {team: mail}}")
	teams.Await("NetworkPolicy team-c/team", sameObject(policy), Has("[map[from:[map[namespaceSelector:map[matchLabels:map[team:mail]]]]]]", "spec", "ingress"))
	teams.Patch("Namespace team-b", `metadata: {labels: {team: ""}}`)
	teams.Gone("RoleBinding team-b/team")
	copies.Delete("Secret infra/registry")
	cluster.Eventually(t, func() error { return explains(copies, "Namespace", "", "search", "does not exist") })
	copies.Alive("Secret search/registry", "Secret team-b/registry")
}

func TestPatchFollowsInputsThatTheObjectNames(t *testing.T) {
	t.Parallel()
	r := startSpecFile(t, "testdata/restart-on-change.yaml")
	for _, name := range []string{"volume", "projected", "env", "init", "unused"} {
		r.Apply(ConfigMap(name, "1"))
	}
	r.Apply(Secret)
	r.Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: app, labels: {restart-on-change: "true"}},
  spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {
    volumes: [{name: a, configMap: {name: volume}}, {name: b, projected: {sources: [{configMap: {name: projected}}, {secret: {name: late, optional: true}}]}},
      {name: c, secret: {secretName: s}}, {name: d, emptyDir: {}}],
    initContainers: [{name: i, image: a, envFrom: [{configMapRef: {name: init}}]}],
    containers: [{name: a, image: a, env: [{name: A, value: a}, {name: B, valueFrom: {configMapKeyRef: {name: env, key: k}}}]}]}}}}`)
	const key = "restart-on-change/digest"
	noted := ""
	awaitNewDigest := func() *unstructured.Unstructured {
		t.Helper()
		obj := r.Await("Deployment app", func(obj *unstructured.Unstructured) error {
			return Equal("the digest has changed", obj.GetAnnotations()[key] != noted, true)
		})
		noted = obj.GetAnnotations()[key]
		return obj
	}
	cluster.Must(t, Has("<nil>", "spec", "template", "metadata", "annotations")(awaitNewDigest()))
	for _, change := range []string{
		ConfigMap("volume", "2"), ConfigMap("projected", "2"), ConfigMap("env", "2"), ConfigMap("init", "2"),
		strings.Replace(Secret, "hunter2", "other", 1), strings.Replace(Secret, "name: s", "name: late", 1),
	} {
		r.Apply(change)
		obj := awaitNewDigest()
		cluster.Must(t, Has(noted, "spec", "template", "metadata", "annotations", key)(obj))
	}
	// An edit of the references is a rollout already, and no second one follows.
	restartedFor := noted
	r.Patch("Deployment app", "spec: {template: {spec: {initContainers: null}}}")
	cluster.Must(t, Has(restartedFor, "spec", "template", "metadata", "annotations", key)(awaitNewDigest()))

	// A required ConfigMap that is deleted and made again restarts nothing.
	generation := r.Await("Deployment app").GetGeneration()
	r.Delete("ConfigMap env")
	r.Settle()
	r.Apply(ConfigMap("env", "2"))
	r.Settle()
	cluster.Must(t, Equal("the generation", r.Await("Deployment app").GetGeneration(), generation))

	onlyWatchesAcrossRestart(r)
	r.Proxy.Reset()
	r.Apply(ConfigMap("unused", "2"))
	r.Patch("ConfigMap volume", "metadata: {labels: {a: b}}")
	r.Settle()
	if sent := r.Proxy.Requests(nil); len(sent) > 0 {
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
	owner := r.Apply(ConfigMap("owner", "1"))
	const pod = "{restartPolicy: Never, containers: [{name: a, image: a}]}"
	job := func(metadata string, age time.Duration) {
		t.Helper()
		obj := r.Apply("{apiVersion: batch/v1, kind: Job, metadata: {name: " + metadata + "}, spec: {template: {spec: " + pod + "}}}")
		if age > 0 {
			r.SetStatus("Job "+obj.GetName(), strings.ReplaceAll(`{startTime: AT, completionTime: AT, conditions: [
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
	r.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	r.Apply("{apiVersion: v1, kind: Pod, metadata: {name: old}, spec: " + pod + "}")
	r.SetStatus("Pod old", `{phase: Failed, conditions: [{type: Ready, status: "False", lastTransitionTime: "2020-01-01T00:00:00Z"}]}`)
	r.Holds(3)
	r.Alive("Job old", "Job soon", "Pod old")
	r.Confirm()
	r.Gone("Job old", "Job soon", "Pod old")
	onlyWatchesAcrossRestart(r)
	r.Alive("Job running", "Job recent", "Job kept", "Job controlled")
	if events := r.Events(); strings.Count(events, "Warning") != strings.Count(events, "Warning DeletionHeld") || !strings.Contains(events, "old Normal Deleted") {
		t.Errorf("the Events are:\n%s", events)
	}
}

func TestRecipeWebApp(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "webapp")
	Available := func(want string) Check {
		return func(obj *unstructured.Unstructured) error {
			return Equal("the conditions begin as wanted", strings.HasPrefix(cluster.Conditions(obj), "Available="+want), true)
		}
	}
	cluster.Must(t, r.Cluster.ApplyFiles(t.Context(), r.NS, "../../examples/recipes/objects/webapp.yaml"))
	r.Await("Deployment shop", Has("2", "spec", "replicas"))
	r.Await("WebApp shop", UpToDate, Available("False"), ready("False ChildNotReady", "Deployment.apps "+r.NS+"/shop"), Has("<nil>", "status", "url"))
	cluster.Eventually(t, func() error {
		return explains(r, "WebApp", r.NS, "shop", "children.service waits for children.deployment: Deployment.apps "+r.NS+"/shop does not meet its readyWhen")
	})
	onlyWatchesAcrossRestart(r)
	r.Gone("Service shop", "Ingress shop")

	r.SetStatus("Deployment shop", "{replicas: 2, readyReplicas: 2, availableReplicas: 2}")
	r.Await("WebApp shop", Available("True"), Has("2", "status", "availableReplicas"), Has("http://shop.example.com/", "status", "url"))
	service, ingress := r.Await("Service shop"), r.Await("Ingress shop")
	r.Await("WebApp shop", ready("True Reconciled", ""))
	onlyWatchesAcrossRestart(r)

	// What waits for the Deployment stays while it is down, and a false when still prunes.
	r.SetStatus("Deployment shop", "{readyReplicas: null, availableReplicas: null}")
	r.Await("WebApp shop", Available("False"), Has("http://shop.example.com/", "status", "url"))
	r.Untouched(service, ingress)
	r.Patch("WebApp shop", "spec: {host: null, replicas: null}")
	r.Gone("Ingress shop")
	r.Await("WebApp shop", UpToDate, Has("<nil>", "status", "url"))

	// An autoscaler now has the replicas to itself.
	r.Patch("Deployment shop", "{metadata: {annotations: {deployment.kubernetes.io/revision: '1'}}, spec: {replicas: 7}}")
	r.Patch("WebApp shop", "spec: {image: other}")
	r.Await("WebApp shop", UpToDate)
	r.Await("Deployment shop", Has("7", "spec", "replicas"), func(obj *unstructured.Unstructured) error {
		if !strings.Contains(fmt.Sprint(obj.Object["spec"]), "image:other") {
			return errors.New("it has the old image")
		}
		return nil
	})
	if events := r.Events(); strings.Contains(events, "Warning") {
		t.Errorf("the Events are:\n%s", events)
	}
	r.SetStatus("Deployment shop", "{replicas: 7, readyReplicas: 7, availableReplicas: 7}")
	r.Patch("WebApp shop", "spec: {host: Not_A_Host}")
	r.Await("WebApp shop", ready("False SyncFailed", `Ingress.networking.k8s.io "shop" is invalid`))
	r.Delete("WebApp shop")
	r.Gone("Deployment shop", "Service shop")
}

func TestPlanChecksTheFieldsOfTemplates(t *testing.T) {
	r := NewScenario(t)
	t.Parallel()
	const dir = "../../examples/recipes/"
	if out, err := watchwright(t, "plan", "--spec", dir, "--kubeconfig", r.Cluster.Kubeconfig); err != nil {
		t.Errorf("%v\n%s", err, out)
	}

	misspelt := strings.NewReplacer("spec.?replicas", "spec.?replcas", "self.status.available", "self.status.availble", "targetPort", "targetPrt")
	out, err := watchwright(t, "plan", "--spec", testengine.SpecFile(t, misspelt.Replace(ReadFile(t, dir+"webapp.yaml"))), "--kubeconfig", r.Cluster.Kubeconfig)
	if err == nil {
		t.Fatalf("it found nothing wrong:\n%s", out)
	}
	wantParts(t, out+err.Error(), `WebApp has no field spec.replcas; did you mean "replicas"?`, `did you mean "availableReplicas"?`, `did you mean "targetPort"?`)
}
