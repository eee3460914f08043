package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

// These benchmarks measure the program's own process. They need more events than an API server on the same machine could send
// without drowning that, so a stand-in serves Pods.

// podServer lists its Pods to a watch with no label selector, and then sends that whatever comes from events.
type podServer struct {
	pods   [][]byte
	events chan []byte
}

const versionMark = `"resourceVersion":"1"`

func newPodServer(b *testing.B, count int) *podServer {
	s, text := &podServer{events: make(chan []byte)}, template.Must(template.New("pod").Parse(podText))
	var pod corev1.Pod
	for i := range count {
		d := newDice(1, i)
		if i%podsPerApp == 0 {
			var filled bytes.Buffer
			pod = corev1.Pod{}
			cluster.Must(b, text.Execute(&filled, d))
			cluster.Must(b, yaml.Unmarshal(filled.Bytes(), &pod))
		}
		pod.Namespace, pod.Name, pod.UID, pod.ResourceVersion = teamName(i/podsPerApp%podNamespaces), pod.GenerateName+d.Suffix(5), types.UID(d.UID()), "1"
		data, err := json.Marshal(pod)
		cluster.Must(b, err)
		s.pods = append(s.pods, data)
	}
	return s
}

func (s *podServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch query := r.URL.Query(); {
	case r.URL.Path == "/api/v1":
		fmt.Fprint(w, `{"groupVersion":"v1","resources":[{"name":"pods","kind":"Pod","namespaced":true},{"name":"configmaps","kind":"ConfigMap","namespaced":true}]}`)
	case !query.Has("watch"):
		fmt.Fprint(w, `{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"1"},"items":[]}`)
	default:
		var events chan []byte
		if !query.Has("labelSelector") {
			events = s.events
		}
		if query.Has("sendInitialEvents") {
			for i := 0; events != nil && i < len(s.pods); i++ {
				fmt.Fprintf(w, `{"type":"ADDED","object":%s}`, s.pods[i])
			}
			fmt.Fprint(w, `{"type":"BOOKMARK","object":{"kind":"Pod","apiVersion":"v1","metadata":{`+versionMark+`,"annotations":{"k8s.io/initial-events-end":"true"}}}}`)
		}
		for _ = http.NewResponseController(w).Flush(); ; _ = http.NewResponseController(w).Flush() {
			select {
			case event := <-events:
				_, _ = w.Write(event)
			case <-r.Context().Done():
				return
			}
		}
	}
}

// run starts the program on a spec file for each text, and returns once it rests.
func (s *podServer) run(b *testing.B, specs ...string) *cluster.Watchwright {
	server, dir := httptest.NewUnstartedServer(s), b.TempDir()
	server.EnableHTTP2 = true
	server.StartTLS()
	b.Cleanup(server.Close)
	c := &cluster.Cluster{Dir: b.TempDir(), Kubeconfig: filepath.Join(dir, "kubeconfig")}
	cluster.Must(b, os.WriteFile(c.Kubeconfig, fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}], users: [{name: c, user: {token: t}}],
  clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`, server.URL), 0o600))
	for i, spec := range specs {
		cluster.Must(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".yaml")), []byte("apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\n"+spec), 0o600))
	}
	w := c.Watchwright(b, cluster.WatchwrightOptions{Spec: dir, Args: []string{"--log-level=warn"}})
	cpuAtRest(b, w)
	return w
}

// cpuAtRest returns the CPU time of a process once that has stopped growing.
func cpuAtRest(b *testing.B, w *cluster.Watchwright) time.Duration {
	cluster.Must(b, waitIdle(b.Context(), w.Process, 10*time.Millisecond))
	cpu, err := cpuTime(w.Process)
	cluster.Must(b, err)
	return cpu
}

func peakMiB(b *testing.B, w *cluster.Watchwright) float64 {
	peak, err := w.PeakRSS()
	cluster.Must(b, err)
	return float64(peak) / (1 << 20)
}

// BenchmarkSpecFiles gives each file a watch and a template. The watches have a namespace and so an informer each, or share one.
func BenchmarkSpecFiles(b *testing.B) {
	for _, c := range []struct{ files, informers int }{{80, 80}, {800, 800}, {80, 1}, {800, 1}} {
		files := c.files
		b.Run(fmt.Sprintf("files=%d/informers=%d", files, c.informers), func(b *testing.B) {
			var specs []string
			for i := range files {
				_, spec, _ := strings.Cut(fmt.Sprintf(teamSpec, teamName(i), 0), "serviceAccountName: automations\n")
				own := strings.NewReplacer("originals", teamName(i), "[copy]", "["+teamName(i)+"]", "name: copy", "name: "+teamName(i),
					"ConfigMap, namespaces: ["+teamName(i), "Pod, namespaces: ["+teamName(i%c.informers))
				specs = append(specs, own.Replace(spec))
			}
			for b.Loop() {
				w := newPodServer(b, 0).run(b, specs...)
				b.ReportMetric(cpuAtRest(b, w).Seconds(), "cpu-s")
				b.ReportMetric(peakMiB(b, w), "peak-MiB")
				m, err := w.Metrics(b.Context())
				if synced := m.Sum("watchwright_watch_state", "state", "Synced"); int(synced) != files {
					b.Fatalf("%v watches have synced, %v:\n%s", synced, err, w.Tail(10))
				}
				w.Kill()
			}
		})
	}
}

func BenchmarkPodEvent(b *testing.B) {
	const pods, rounds = 1000, 20
	const watch, logs = "watches: [{name: pods, apiVersion: v1, kind: Pod, handlers: [h]%s}]\n", "handlers: [{name: h, type: log}]"
	patches := fmt.Sprintf(watch, "") + `handlers: [{name: h, type: template, config: {patch: {metadata: {labels: {failed: "${object.status.phase == 'Failed' ? 'yes' : null}"}}}}}]`
	crowd := []string{"template-beside-800-files", patches}
	for i := range 800 {
		crowd = append(crowd, fmt.Sprintf("watches: [{name: w%d, apiVersion: v1, kind: Pod, namespaces: [n%[1]d], labelSelector: a, handlers: [h%[1]d]}]\n"+
			"handlers: [{name: h%[1]d, type: log}]", i))
	}
	for _, c := range [][]string{
		{"no-rule", fmt.Sprintf(watch, "") + logs},
		{"rule", fmt.Sprintf(watch, `, when: "oldObject == null || object.status.phase != oldObject.status.phase"`) + logs},
		{"rule-that-passes", fmt.Sprintf(watch, `, when: "object.status.phase == 'Running'"`) + logs},
		{"template", patches},
		crowd,
		{"gauge", fmt.Sprintf(watch, "") + "handlers: [{name: h, type: metrics, config: {gauges: [{name: phase, labels: {phase: object.status.phase}}]}}]"},
	} {
		b.Run(c[0], func(b *testing.B) {
			s := newPodServer(b, pods)
			w := s.run(b, c[1:]...)
			began, sent := cpuAtRest(b, w), 0
			for b.Loop() {
				for i := range pods * rounds {
					sent++
					pod := bytes.Replace(s.pods[i%pods], []byte(versionMark), fmt.Appendf(nil, `"resourceVersion":"%d"`, sent+1), 1)
					s.events <- fmt.Appendf(nil, `{"type":"MODIFIED","object":%s}`, pod)
				}
			}
			b.ReportMetric(float64((cpuAtRest(b, w)-began).Microseconds())/float64(sent), "cpu-µs/event")
		})
	}
}

func BenchmarkScrape(b *testing.B) {
	const pods = 10_000
	w := newPodServer(b, pods).run(b, `
watches: [{name: pods, apiVersion: v1, kind: Pod, handlers: [metrics]}]
handlers:
  - name: metrics
    config:
      gauges:
        - {name: pod_info, labels: {node: object.spec.nodeName, uid: object.metadata.uid}}
        - {name: pod_phase, labels: {phase: object.status.phase}}
        - {name: pod_started, value: object.status.startTime}
        - {name: pod_ready, forEach: object.status.containerStatuses, value: item.ready, labels: {container: item.name}}`)
	began, before, scrapes := cpuAtRest(b, w), peakMiB(b, w), 0
	for b.Loop() {
		reply, err := http.Get("http://" + w.MetricsAddress + "/metrics") // It asks for gzip, as Prometheus does.
		cluster.Must(b, err)
		text, err := io.ReadAll(reply.Body)
		reply.Body.Close()
		if scrapes++; bytes.Count(text, []byte("\npod_")) != 4*pods {
			b.Fatalf("%d series, %v", bytes.Count(text, []byte("\npod_")), err)
		}
	}
	b.ReportMetric((cpuAtRest(b, w)-began).Seconds()*1000/float64(scrapes), "cpu-ms/op")
	b.ReportMetric(peakMiB(b, w)-before, "more-peak-MiB")
}
