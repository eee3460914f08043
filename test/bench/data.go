package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"strings"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

// dice makes the same random data in every run.
type dice struct{ *rand.Rand }

func newDice(stream uint64, seed int) dice { return dice{rand.New(rand.NewPCG(stream, uint64(seed)))} }

func (d dice) text(alphabet string, n int) string {
	out := make([]byte, n)
	for i := range out {
		out[i] = alphabet[d.IntN(len(alphabet))]
	}
	return string(out)
}

// The exported methods are for pod.yaml.tmpl.

func (d dice) Hex(n int) string { return d.text("0123456789abcdef", n) }

func (d dice) Word() string { return d.text("abcdefghijklmnopqrstuvwxyz", 4+d.IntN(6)) }

func (d dice) Suffix(n int) string { return d.text("bcdfghjklmnpqrstvwxz2456789", n) }

func (d dice) UID() string {
	return strings.Join([]string{d.Hex(8), d.Hex(4), d.Hex(4), d.Hex(4), d.Hex(12)}, "-")
}

//go:embed pod.yaml.tmpl
var podText string

var podKind = corev1.SchemeGroupVersion.WithKind("Pod")

const (
	podNamespaces = 20
	podsPerApp    = 50
)

// loadPods stores the Pods numbered from first up to last, in apps of the usual size, and returns their names.
func (s *server) loadPods(ctx context.Context, first, last int) ([]types.NamespacedName, error) {
	for i := 0; first == 0 && i < podNamespaces; i++ {
		if err := s.createNamespace(ctx, fmt.Sprintf("team-%02d", i)); err != nil {
			return nil, err
		}
	}
	return s.loadApps(ctx, first, last, podsPerApp, false)
}

// loadApps is loadPods once the namespaces exist. Pod i belongs to app i/perApp. One Pod of each app goes through the
// API, for the server's defaults and managedFields, and gives its place to copies that differ from it as real replicas do.
func (s *server) loadApps(ctx context.Context, first, last, perApp int, varied bool) ([]types.NamespacedName, error) {
	log.Printf("loading %d Pods, %d to an app", last-first, perApp)
	text, err := template.New("pod").Parse(podText)
	if err != nil {
		return nil, err
	}
	names := make([]types.NamespacedName, last-first)
	err = inParallel(ctx, (len(names)+perApp-1)/perApp, func(ctx context.Context, app int) error {
		d := newDice(1, first+app)
		model, err := s.modelPod(ctx, text, d, fmt.Sprintf("team-%02d", app%podNamespaces), varied)
		if err != nil {
			return err
		}
		var batch []keyValue
		for i := app * perApp; i < min((app+1)*perApp, len(names)); i++ {
			names[i] = types.NamespacedName{Namespace: model.Namespace, Name: model.Name}
			if len(batch) > 0 {
				names[i].Name = fmt.Sprintf("%s%s%02d", model.GenerateName, d.Suffix(3), len(batch))
			}
			value, err := replica(model, names[i].Name, d)
			if err != nil {
				return err
			}
			batch = append(batch, keyValue{[]byte("/registry/pods/" + names[i].String()), value})
		}
		return s.put(ctx, batch)
	})
	if err != nil {
		return nil, err
	}
	return names, s.waitForIdle(ctx)
}

func (s *server) modelPod(ctx context.Context, text *template.Template, d dice, namespace string, varied bool) (*corev1.Pod, error) {
	var filled bytes.Buffer
	if err := text.Execute(&filled, d); err != nil {
		return nil, err
	}
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict(filled.Bytes(), &pod); err != nil {
		return nil, err
	}
	if varied {
		vary(&pod, d)
	}
	status, err := json.Marshal(map[string]corev1.PodStatus{"status": pod.Status})
	if err != nil {
		return nil, err
	}
	client := s.Kube.CoreV1().Pods(namespace)
	if _, err := client.Create(ctx, &pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"}); err != nil {
		return nil, err
	}
	return client.Patch(ctx, pod.Name, types.MergePatchType, status, metav1.PatchOptions{FieldManager: "kubelet"}, "status")
}

// replica returns a Pod as etcd stores it, with an identity, times, node, addresses and containers of its own.
func replica(model *corev1.Pod, name string, d dice) ([]byte, error) {
	pod := model.DeepCopy()
	pod.SetGroupVersionKind(podKind)
	pod.Name, pod.UID, pod.ResourceVersion = name, types.UID(d.UID()), ""
	at := model.CreationTimestamp.Add(-time.Duration(d.IntN(30*24*3600)) * time.Second)
	next := func() metav1.Time {
		at = at.Add(time.Duration(d.IntN(4)) * time.Second)
		return metav1.NewTime(at)
	}
	pod.CreationTimestamp, pod.Status.StartTime = next(), new(next())
	for i := range pod.Status.Conditions {
		pod.Status.Conditions[i].LastTransitionTime = next()
	}
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		status.ContainerID, status.State.Running.StartedAt = "containerd://"+d.Hex(64), next()
	}
	var encoded strings.Builder
	if err := protobuf.NewSerializer(nil, nil).Encode(pod, &encoded); err != nil {
		return nil, err
	}
	// These also occur inside managedFields. Each keeps its length, and so the encoding stays valid.
	node := fmt.Sprint(100+d.IntN(4), ".", 100+d.IntN(100))
	return []byte(strings.NewReplacer(
		"10.244.100.100", fmt.Sprint("10.244.", 100+d.IntN(150), ".", 100+d.IntN(150)),
		"10.0.100.100", "10.0."+node,
		"ip-10-0-100-100", "ip-10-0-"+strings.ReplaceAll(node, ".", "-"),
		"kube-api-access-xxxxx", "kube-api-access-"+d.Suffix(5),
	).Replace(encoded.String())), nil
}

var recordKind = schema.GroupVersionKind{Group: "bench.watchwright.dev", Version: "v1", Kind: "Record"}

const recordCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: records.bench.watchwright.dev}
spec:
  group: bench.watchwright.dev
  scope: Namespaced
  names: {kind: Record, plural: records}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

// loadRecords creates custom resources that share nothing: keys, values, shapes and labels are all random.
// It returns their mean size as JSON, without managedFields.
func (s *server) loadRecords(ctx context.Context, n int) (float64, error) {
	log.Printf("loading %d custom resources", n)
	client, err := s.Resource(ctx, recordKind, metav1.NamespaceDefault)
	if err != nil {
		return 0, err
	}
	sizes := make([]int, n)
	err = inParallel(ctx, n, func(ctx context.Context, i int) error {
		d := newDice(2, i)
		record := &unstructured.Unstructured{Object: map[string]any{"spec": d.object(4+d.IntN(24), 2)}}
		record.SetGroupVersionKind(recordKind)
		record.SetName(d.Word() + "-" + d.Hex(12))
		record.SetLabels(map[string]string{d.Word(): d.Hex(16)})
		created, err := client.Create(ctx, record, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		created.SetManagedFields(nil)
		data, err := created.MarshalJSON()
		sizes[i] = len(data)
		return err
	})
	if err != nil {
		return 0, err
	}
	var total float64
	for _, size := range sizes {
		total += float64(size)
	}
	return total / float64(n), s.waitForIdle(ctx)
}

const base64Alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

func (d dice) object(members, depth int) map[string]any {
	out := map[string]any{}
	for range members {
		var value any
		switch kind := d.IntN(6); {
		case kind == 0 && depth > 0:
			value = d.object(1+d.IntN(6), depth-1)
		case kind == 1:
			value = []any{d.Word(), d.UID(), d.Int64()}
		case kind == 2:
			value = d.Int64()
		case kind == 3:
			value = d.Hex(64)
		default:
			value = d.text(base64Alphabet, 16+d.IntN(500))
		}
		out[d.Word()] = value
	}
	return out
}

const neighbourSize = 200 << 10

// loadNeighbours creates ConfigMaps and Secrets, half each, that no TrainJob owns.
func (s *server) loadNeighbours(ctx context.Context, n int) error {
	log.Printf("loading %d ConfigMaps and Secrets", n)
	const namespace = "neighbours"
	if err := s.createNamespace(ctx, namespace); err != nil {
		return err
	}
	config := rest.CopyConfig(s.Config)
	config.DisableCompression = true // Compressing the replies would be most of the work.
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	content := newDice(3, 0).text(base64Alphabet, neighbourSize)
	err = inParallel(ctx, n, func(ctx context.Context, i int) (err error) {
		meta := metav1.ObjectMeta{Name: fmt.Sprint("neighbour-", i)}
		if i%2 == 0 {
			configMap := &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"content": content}}
			_, err = client.CoreV1().ConfigMaps(namespace).Create(ctx, configMap, metav1.CreateOptions{})
		} else {
			secret := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"content": []byte(content)}}
			_, err = client.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.waitForIdle(ctx)
}
