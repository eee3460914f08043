package mpi_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	discoveryfake "k8s.io/client-go/discovery/fake"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// These tests use fakes. Package trainjob tests both handlers together against a real server.

const (
	spec = `watches:
  - {name: jobs, apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
  - {name: jobsets, apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet}
  - {name: maps, apiVersion: v1, kind: ConfigMap}
  - {name: secrets, apiVersion: v1, kind: Secret, metadataOnly: true}
  - {name: idle, apiVersion: v1, kind: Event, handlers: [mpi]}
`
	owned = "namespace: ns, labels: {trainer.kubeflow.org/trainjob-name: j}, ownerReferences: [{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, name: j, uid: u, controller: true}]"

	rendered = "j-node-0-0.j slots=1\nj-node-0-1.j slots=1\n"
	jobSet   = "{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: j, uid: s, " + owned + `}, spec: {replicatedJobs: [
  {name: node, template: {spec: {parallelism: 2, completions: 2}}}, {name: launcher}]}}`
	otherJobSet = "{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: j, uid: s, " + owned + `}, spec: {replicatedJobs: [{name: node},
  {name: launcher, template: {spec: {template: {spec: {containers: [{name: node, env: [{name: OMPI_MCA_orte_set_default_slots, value: "8"}]}]}}}}}]}}`
)

func job(spec, rest string) string {
	return "{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: j, namespace: ns, uid: u}, spec: {runtimeRef: {name: r}, trainer: {numNodes: 2}, " + spec + "}, " + rest + "}"
}

func configMap(name, key, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, resourceVersion: '1', %s}, data: {%s: %q}}", name, owned, key, value)
}

func snapshot(policy string) string {
	return configMap("j-runtime-snapshot", "runtime", "{apiVersion: trainer.kubeflow.org/v1alpha1, kind: ClusterTrainingRuntime, metadata: {name: r}, "+
		"spec: {mlPolicy: {"+policy+": {}}, template: {spec: {replicatedJobs: [{name: node}, {name: launcher}]}}}}")
}

func fakes(t *testing.T, texts []string, withKey bool) (*engine.Clients, *dynamicfake.FakeDynamicClient) {
	lists := map[schema.GroupVersionResource]string{}
	served := map[string]*metav1.APIResourceList{}
	discovery := &clienttesting.Fake{}
	for plural, kind := range map[string]schema.GroupVersionKind{
		"trainjobs": api.TrainJobKind, "jobsets": api.JobSetKind, "configmaps": api.ConfigMapKind, "secrets": api.SecretKind, "events": api.EventKind,
	} {
		version := kind.GroupVersion().String()
		if served[version] == nil {
			served[version] = &metav1.APIResourceList{GroupVersion: version}
			discovery.Resources = append(discovery.Resources, served[version])
		}
		served[version].APIResources = append(served[version].APIResources, metav1.APIResource{Name: plural, Kind: kind.Kind, Namespaced: true})
		lists[kind.GroupVersion().WithResource(plural)] = kind.Kind + "List"
	}
	var objects, keys []runtime.Object
	for _, text := range texts {
		decoded, err := cluster.Decode("---\n" + text)
		cluster.Must(t, err)
		objects = append(objects, decoded[0])
	}
	if withKey {
		owner := api.TrainJob{ObjectMeta: metav1.ObjectMeta{Name: "j", Namespace: "ns", UID: "u"}}
		keys = append(keys, &metav1.PartialObjectMetadata{TypeMeta: api.TypeMeta(api.SecretKind), ObjectMeta: owner.ChildMeta(owner.SSHSecretName())})
	}
	partial := metadatafake.NewTestScheme()
	cluster.Must(t, metav1.AddMetaToScheme(partial))
	dynamic := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists, objects...)
	return &engine.Clients{Dynamic: dynamic, Metadata: metadatafake.NewSimpleMetadataClient(partial, keys...), Discovery: &discoveryfake.FakeDiscovery{Fake: discovery}}, dynamic
}

func TestWhatOneReconcileWrites(t *testing.T) {
	for name, test := range map[string]struct {
		objects  []string
		withKey  bool
		writes   []string
		hostfile string
	}{
		"a new job":          {objects: []string{job("", ""), snapshot("mpi")}},
		"both are gone":      {objects: []string{job("", ""), snapshot("mpi"), jobSet}, writes: []string{"create secrets", "create configmaps"}, hostfile: rendered},
		"no snapshot":        {objects: []string{job("", ""), jobSet}},
		"another policy":     {objects: []string{job("", ""), snapshot("torch"), jobSet}},
		"another controller": {objects: []string{job("managedBy: kueue.x-k8s.io/multikueue", ""), snapshot("mpi"), jobSet}},
		"a finished job":     {objects: []string{job("", "status: {conditions: [{type: Complete, status: 'True'}]}"), snapshot("mpi"), jobSet}},
		"all is well":        {objects: []string{job("", ""), snapshot("mpi"), jobSet, configMap("j-mpi-hostfile", "hostfile", rendered)}, withKey: true, hostfile: rendered},
		"an edited hostfile": {
			objects: []string{job("", ""), snapshot("mpi"), jobSet, configMap("j-mpi-hostfile", "hostfile", "x")}, withKey: true,
			writes: []string{"patch configmaps"}, hostfile: rendered,
		},
		"a JobSet unlike the rendering": {
			objects: []string{job("", ""), snapshot("mpi"), otherJobSet}, withKey: true,
			writes: []string{"create configmaps"}, hostfile: "j-node-0-0.j slots=8\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			clients, dynamic := fakes(t, test.objects, test.withKey)
			var handler engine.Handler
			var first sync.Once
			e := testengine.Start(t, spec, engine.Options{Clients: clients, Registry: testengine.Registry(map[string]engine.Factory{
				"mpi": func(s engine.Setup) (engine.Handler, error) {
					h, err := mpi.New(s)
					first.Do(func() { handler = h })
					return h, err
				},
			})})
			e.WaitIdle()
			_, err := handler.Handle(t.Context(), engine.Key{Group: api.Group, Kind: "TrainJob", Namespace: "ns", Name: "j"})
			cluster.Must(t, err)

			var writes []string
			for _, action := range dynamic.Actions() {
				if verb := action.GetVerb(); verb != "get" && verb != "list" && verb != "watch" {
					writes = append(writes, verb+" "+action.GetResource().Resource)
				}
			}
			var hostfile string
			if cm, err := dynamic.Resource(api.ConfigMapKind.GroupVersion().WithResource("configmaps")).Namespace("ns").Get(t.Context(), "j-mpi-hostfile", metav1.GetOptions{}); err == nil {
				hostfile, _, _ = unstructured.NestedString(cm.Object, "data", "hostfile")
			}
			if !slices.Equal(writes, test.writes) || hostfile != test.hostfile {
				t.Errorf("wrote %q, leaving %q; want %q and %q", writes, hostfile, test.writes, test.hostfile)
			}
		})
	}
}
