//go:build node

package node

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// operatorManifests sets no GOMEMLIMIT, because the one line must be enough.
const operatorManifests = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
rules: [{apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [list, watch, create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]
---
apiVersion: v1
kind: Pod
metadata: {name: operator, labels: {app: operator}}
spec:
  containers:
    - name: operator
      image: images.test/operator:1
      args: [-spill-dir=/var/cache/operator, "-metrics-address=:8080", -cache-sync-timeout=1h]
      resources: {limits: {memory: 128Mi}}
      volumeMounts: [{name: cache, mountPath: /var/cache/operator}]
  volumes: [{name: cache, emptyDir: {sizeLimit: 5Gi}}]`

// addRandomSecrets creates Secrets of 512 KiB, which no cache can compress.
func addRandomSecrets(t *testing.T, namespace string, count int) {
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(4)
	for range count {
		group.Go(func() error {
			data := make([]byte, 512<<10)
			_, _ = rand.Read(data) // It never fails.
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "unrelated-"}, Data: map[string][]byte{"value": data}}
			_, err := n.Kube.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
			return err
		})
	}
	cluster.Must(t, group.Wait())
}

// cacheVolumeBytes returns what the kubelet has counted in the operator's emptyDir. It evicts by that figure.
func cacheVolumeBytes(t *testing.T, namespace string) (int64, error) {
	var summary struct {
		Pods []struct {
			PodRef struct{ Namespace string }
			Volume []struct {
				Name      string
				UsedBytes int64
			}
		}
	}
	reply, err := n.Kube.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", Name, "proxy/stats/summary").DoRaw(t.Context())
	if err := errors.Join(err, json.Unmarshal(reply, &summary)); err != nil {
		return 0, err
	}
	for _, pod := range summary.Pods {
		for _, volume := range pod.Volume {
			if pod.PodRef.Namespace == namespace && volume.Name == "cache" {
				return volume.UsedBytes, nil
			}
		}
	}
	return 0, errors.New("the kubelet does not report the volume")
}

// The file's pages in the page cache count towards the container's limit, which only a real cgroup can show.
func TestAnOperatorWithNoSpecBesideAGigabyte(t *testing.T) {
	program := filepath.Join(t.TempDir(), "operator")
	n.MustRun(t, "go", "-C", "examples/operator", "build", "-o", program, ".")
	n.Import(t, Image{Name: "images.test/operator:1", Entrypoint: []string{"/operator"}, User: "65532", Fill: func(tree *Tree) { tree.Program("/operator", program) }})
	unrelated := n.Cluster.Namespace(t)
	t.Cleanup(func() { n.Kubectl(t, "delete", "namespace", unrelated) })
	ns := n.Namespace(t)
	t.Cleanup(func() { n.Kubectl(t, "delete", "--ignore-not-found", "clusterrole,clusterrolebinding", ns) })

	// The first list is twice the limit. The rest comes in steps, because under emulation one list of it all would expire.
	const first, step, all = 512, 128, 2048
	addRandomSecrets(t, unrelated, first)
	n.MustApply(t, ns, fmt.Sprintf(operatorManifests, ns))
	n.Kubectl(t, "-n", ns, "wait", "--for=condition=Ready", "--timeout=10m", "pod/operator")
	pods := n.Pods(t, ns, "app=operator")
	var m cluster.Metrics
	for created := first; ; created += step {
		n.Eventually(t, func() (err error) {
			if checkNeverRestarted(t, pods); t.Failed() {
				t.FailNow()
			}
			if m, err = n.Metrics(t.Context(), pods[0]); err == nil && m.Sum("watchwright_cache_objects", "kind", "Secret") < float64(created) {
				err = fmt.Errorf("the operator has not cached %d Secrets", created)
			}
			return err
		})
		t.Logf("with %d Secrets, it has %.0f MiB resident and %.0f MiB in its file",
			created, m.Sum("process_resident_memory_bytes")/(1<<20), m.Sum("watchwright_spill_bytes")/(1<<20))
		if created == all {
			break
		}
		addRandomSecrets(t, unrelated, step)
	}

	n.MustApply(t, ns, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: reporter, annotations: {example.com/password: "true"}}}`)
	n.Eventually(t, func() error {
		_, err := n.Kube.CoreV1().Secrets(ns).Get(t.Context(), "reporter-password", metav1.GetOptions{})
		return err
	})
	var counted int64
	n.Eventually(t, func() (err error) {
		if counted, err = cacheVolumeBytes(t, ns); err == nil && counted < 1<<30 {
			err = fmt.Errorf("the kubelet counts %d bytes, want a GiB", counted)
		}
		return err
	})
	t.Logf("the kubelet counts %d MiB", counted>>20)
	checkNeverRestarted(t, pods)
}
