//go:build interop

package differential

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

var (
	trainJobs = schema.GroupVersionResource{Group: "trainer.kubeflow.org", Version: "v1alpha1", Resource: "trainjobs"}
	runtimes  = trainJobs.GroupVersion().WithResource("trainingruntimes")
	jobSets   = schema.GroupVersionResource{Group: "jobset.x-k8s.io", Version: "v1alpha2", Resource: "jobsets"}
	events    = schema.GroupVersionResource{Version: "v1", Resource: "events"}
	children  = []schema.GroupVersionResource{
		jobSets, {Version: "v1", Resource: "configmaps"}, {Version: "v1", Resource: "secrets"},
		{Group: "scheduling.x-k8s.io", Version: "v1alpha1", Resource: "podgroups"},
		{Group: "scheduling.volcano.sh", Version: "v1beta1", Resource: "podgroups"},
	}
)

// verdict is admission's answer.
type verdict struct {
	refusal  string
	warnings []string
}

type verdictKey struct{}

type warningRecorder struct{}

func (warningRecorder) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if v, ok := ctx.Value(verdictKey{}).(*verdict); ok {
		v.warnings = append(v.warnings, text)
	}
}

// state is a job and its children, by "Kind name".
type state struct {
	job      *unstructured.Unstructured
	children map[string]*unstructured.Unstructured
	// stuck is the error that the controller has reported.
	stuck string
}

func (s state) jobSet() *unstructured.Unstructured { return s.children["JobSet "+s.job.GetName()] }

// round is what followed one request for each job.
type round struct {
	verdicts map[string]verdict
	states   map[string]state
}

// scenario is one controller's handling of the generated objects, in a namespace of its own.
type scenario struct {
	*testing.T

	namespace       string
	client          dynamic.Interface
	informers       dynamicinformer.DynamicSharedInformerFactory
	runtimes        map[string]verdict
	created, edited round
	// ours says that Watchwright is the controller.
	ours bool
	// waitIdle returns once the controller has no key queued or running.
	waitIdle func()
}

func newScenario(t *testing.T, namespace string) *scenario {
	config := rest.CopyConfig(c.Config)
	config.WarningHandlerWithContext = warningRecorder{}
	client, err := dynamic.NewForConfig(config)
	cluster.Must(t, err)
	c.MustApply(t, "", "---\n{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}")
	g := &scenario{T: t, namespace: namespace, client: client}
	// Trainer serves every namespace, so the next test's would spend its time on these.
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		for _, resource := range []schema.GroupVersionResource{trainJobs, jobSets} {
			cluster.Must(t, g.in(resource).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		}
	})
	g.follow()
	return g
}

func (g *scenario) in(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return g.client.Resource(resource).Namespace(g.namespace)
}

// send creates an object from each text, or with edit set, patches the one of that name.
func (g *scenario) send(resource schema.GroupVersionResource, texts map[string]string, edit bool) map[string]verdict {
	var group errgroup.Group
	group.SetLimit(4)
	answers := map[string]*verdict{}
	for name, text := range texts {
		v := &verdict{}
		answers[name] = v
		group.Go(func() error {
			ctx := context.WithValue(g.Context(), verdictKey{}, v)
			data, err := yaml.YAMLToJSON([]byte(text))
			var object unstructured.Unstructured
			if err == nil && edit {
				_, err = g.in(resource).Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{FieldValidation: "Strict"})
			} else if err == nil {
				if err = object.UnmarshalJSON(data); err == nil {
					_, err = g.in(resource).Create(ctx, &object, metav1.CreateOptions{FieldValidation: "Strict"})
				}
			}
			if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
				v.refusal = err.Error()
			} else if err != nil {
				return fmt.Errorf("%s: %w\n%s", name, err, text)
			}
			return nil
		})
	}
	cluster.Must(g.T, group.Wait())
	verdicts := map[string]verdict{}
	for name, v := range answers {
		verdicts[name] = *v
	}
	return verdicts
}

// follow caches the scenario's objects: listing them again and again would starve the controllers.
func (g *scenario) follow() {
	g.informers = dynamicinformer.NewFilteredDynamicSharedInformerFactory(g.client, 0, g.namespace, nil)
	for _, resource := range append([]schema.GroupVersionResource{trainJobs, events}, children...) {
		g.informers.ForResource(resource)
	}
	g.informers.Start(g.Context().Done())
	g.informers.WaitForCacheSync(g.Context().Done())
}

func (g *scenario) cached(resource schema.GroupVersionResource) (objects []*unstructured.Unstructured) {
	for _, object := range g.informers.ForResource(resource).Informer().GetStore().List() {
		if u, ok := object.(*unstructured.Unstructured); ok {
			objects = append(objects, u)
		}
	}
	return objects
}

func (g *scenario) stored(resource schema.GroupVersionResource) (objects []*unstructured.Unstructured) {
	list, err := g.in(resource).List(g.Context(), metav1.ListOptions{})
	cluster.Must(g.T, err)
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects
}

func (g *scenario) observe() map[string]state { return g.states(g.stored) }

func (g *scenario) states(list func(schema.GroupVersionResource) []*unstructured.Unstructured) map[string]state {
	stuck := map[string]string{}
	for _, event := range list(events) {
		if event.Object["reason"] != "TrainJobResourcesCreationFailed" {
			continue
		}
		name, _, _ := unstructured.NestedString(event.Object, "involvedObject", "name")
		message, _, _ := unstructured.NestedString(event.Object, "message")
		// A lost race is retried.
		if !strings.Contains(message, "has been modified") && !strings.Contains(message, "already exists") {
			stuck[name] += message
		}
	}
	states := map[string]state{}
	for _, job := range list(trainJobs) {
		if strings.HasPrefix(job.GetName(), markerPrefix) {
			continue
		}
		if g.ours {
			_, stuck[job.GetName()], _ = strings.Cut(conditions(job), "Stalled=True")
		}
		states[job.GetName()] = state{job, map[string]*unstructured.Unstructured{}, stuck[job.GetName()]}
	}
	for _, resource := range children {
		for _, child := range list(resource) {
			if owner := metav1.GetControllerOf(child); owner != nil && owner.Kind == "TrainJob" && states[owner.Name].job != nil {
				states[owner.Name].children[child.GetKind()+" "+stableName(child)] = child
			}
		}
	}
	return states
}

// hashes end the names of Workloads and their PodGroups. They follow from the TrainJob's UID. A long name
// has part of one hash before the other.
var hashes = regexp.MustCompile(`(-[0-9a-f]{0,10})?-[0-9a-f]{10}\b`)

// stableName is the same for a job's child in either controller's namespace.
func stableName(child *unstructured.Unstructured) string {
	if child.GroupVersionKind().Group != "scheduling.k8s.io" {
		return child.GetName()
	}
	template, _, _ := unstructured.NestedString(child.Object, "spec", "workloadRef", "templateName")
	return "of the template " + template
}

func suspended(u *unstructured.Unstructured) bool {
	value, _, _ := unstructured.NestedBool(u.Object, "spec", "suspend")
	return value
}

// done reports whether the controller has carried out the job's spec.
func (s state) done() bool {
	if manager, _, _ := unstructured.NestedString(s.job.Object, "spec", "managedBy"); manager == "kueue.x-k8s.io/multikueue" {
		return true
	}
	if s.jobSet() == nil || suspended(s.jobSet()) != suspended(s.job) {
		return false
	}
	for _, child := range s.children {
		if child.GetDeletionTimestamp() != nil {
			return false
		}
	}
	mirrored, _, _ := unstructured.NestedSlice(s.job.Object, "status", "jobsStatus")
	counts, _, _ := unstructured.NestedSlice(s.jobSet().Object, "status", "replicatedJobsStatus")
	return len(mirrored) == len(counts) && strings.Contains(conditions(s.job), "Suspended=True") == suspended(s.job)
}

// invalidPods is the condition that only we set. checkPodTemplates tests it.
var invalidPods = regexp.MustCompile(`Stalled=True \(InvalidPodTemplate: .*\)\n`)

func conditions(job *unstructured.Unstructured) string {
	return invalidPods.ReplaceAllString(allConditions(job), "")
}

func allConditions(job *unstructured.Unstructured) string {
	list, _, _ := unstructured.NestedSlice(job.Object, "status", "conditions")
	var text strings.Builder
	for _, entry := range list {
		c, _ := entry.(map[string]any)
		fmt.Fprintf(&text, "%s=%s (%s: %s)\n", c["type"], c["status"], c["reason"], c["message"])
	}
	return text.String()
}

const markerPrefix = "marker-"

// waitCaughtUp returns once the controller has reconciled every change to a TrainJob so far. Its watch delivers them in
// order, so it has queued them all by the time that it acts on one more job.
func (g *scenario) waitCaughtUp() {
	marker := stockJob(markerPrefix+rand.String(8), "", "suspend: true, runtimeRef: {name: torch-distributed}")
	c.MustApply(g.T, g.namespace, "---\n"+marker.text)
	cluster.Must(g.T, cluster.Poll(g.Context(), 5*cluster.Patience, func() error {
		job, err := g.in(trainJobs).Get(g.Context(), marker.name, metav1.GetOptions{})
		if err == nil && !strings.Contains(conditions(job), "Suspended=True") {
			err = fmt.Errorf("%s has not been reconciled", marker.name)
		}
		return err
	}))
	g.waitIdle()
}

// unsettled describes the jobs that are neither done nor stuck.
func unsettled(states map[string]state) (waiting []string) {
	for name, s := range states {
		if !s.done() && s.stuck == "" {
			waiting = append(waiting, fmt.Sprintf("%s, with %v and conditions %s", name, slices.Sorted(maps.Keys(s.children)), conditions(s.job)))
		}
	}
	return waiting
}

// waitUntilStable waits until each job is done or stuck, and the controller has nothing left to do.
func (g *scenario) waitUntilStable() (states map[string]state) {
	defer func(start time.Time) { g.Logf("%s settled in %v", g.namespace, time.Since(start).Round(time.Second)) }(time.Now())
	err := cluster.Poll(g.Context(), 5*cluster.Patience, func() error {
		waiting := unsettled(g.states(g.cached))
		if waiting == nil {
			g.waitCaughtUp()
			states = g.observe()
			waiting = unsettled(states)
		}
		if waiting != nil {
			return fmt.Errorf("in namespace %s these have not settled:\n%s", g.namespace, strings.Join(waiting, "\n"))
		}
		return nil
	})
	cluster.Must(g.T, err)
	return states
}

func (g *scenario) run(ours []runtime, jobs []trainJob) {
	texts, edits := map[string]string{}, map[string]string{}
	for _, r := range ours {
		texts[r.name] = r.text
	}
	g.runtimes = g.send(runtimes, texts, false)
	clear(texts)
	for _, job := range jobs {
		texts[job.name] = job.text
	}
	g.created = round{g.send(trainJobs, texts, false), g.waitUntilStable()}
	for _, job := range jobs {
		if s, exists := g.created.states[job.name]; exists && s.done() {
			edits[job.name] = job.edit
		}
	}
	g.edited = round{g.send(trainJobs, edits, true), g.waitUntilStable()}
}
