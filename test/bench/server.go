package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// server is a control plane that the benchmark started. Going straight to its etcd loads and removes
// objects many times faster than the API does, and counts them at no cost to the API server.
type server struct {
	*cluster.Cluster
	etcd string
}

func startServer(ctx context.Context, install []cluster.Manifests) (*server, error) {
	c, err := cluster.Start(ctx, cluster.Options{Install: install})
	if err != nil {
		return nil, err
	}
	args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", c.APIServer().Pid))
	if err != nil {
		c.Stop()
		return nil, err
	}
	_, rest, _ := strings.Cut(string(args), "--etcd-servers=")
	etcd, _, _ := strings.Cut(rest, "\x00")
	return &server{c, etcd}, nil
}

// describe says where and when figures were measured.
func (s *server) describe() (string, error) {
	version, err := s.Kube.Discovery().ServerVersion()
	if err != nil {
		return "", err
	}
	processor := runtime.GOARCH
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	if _, rest, ok := strings.Cut(string(cpuinfo), "model name\t: "); ok {
		processor, _, _ = strings.Cut(rest, "\n")
	}
	meminfo, _ := os.ReadFile("/proc/meminfo")
	var kib float64
	if _, err := fmt.Sscanf(string(meminfo), "MemTotal: %f", &kib); err != nil {
		return "", fmt.Errorf("reading /proc/meminfo: %w", err)
	}
	return fmt.Sprintf("Measured on %s: %d cores (%s), %.0f GiB, Kubernetes %s, %s.",
		time.Now().Format(time.DateOnly), runtime.NumCPU(), processor, kib/(1<<20), version.GitVersion, runtime.Version()), nil
}

func (s *server) createNamespace(ctx context.Context, name string) error {
	_, err := s.Kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

// keyValue and keyRange are messages of etcd's JSON gateway.
type keyValue struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

type keyRange struct {
	Key       []byte `json:"key"`
	End       []byte `json:"range_end"`
	CountOnly bool   `json:"count_only,omitempty"`
}

// under is the range of the keys in a folder of the registry.
func under(folder string) keyRange {
	return keyRange{Key: []byte("/registry/" + folder + "/"), End: []byte("/registry/" + folder + "0")}
}

// put stores up to 128 objects.
func (s *server) put(ctx context.Context, objects []keyValue) error {
	var ops []map[string]keyValue
	for _, kv := range objects {
		ops = append(ops, map[string]keyValue{"request_put": kv})
	}
	return post(ctx, s.etcd+"/v3/kv/txn", map[string][]map[string]keyValue{"success": ops}, &struct{}{})
}

func (s *server) remove(ctx context.Context, folder string) error {
	return s.removeRange(ctx, under(folder))
}

func (s *server) removeRange(ctx context.Context, keys keyRange) error {
	return post(ctx, s.etcd+"/v3/kv/deleterange", keys, &struct{}{})
}

func (s *server) count(ctx context.Context, folder string) (int, error) {
	return s.countRange(ctx, under(folder))
}

func (s *server) countRange(ctx context.Context, request keyRange) (int, error) {
	request.CountOnly = true
	var reply struct {
		Count int `json:"count,string"`
	}
	err := post(ctx, s.etcd+"/v3/kv/range", request, &reply)
	return reply.Count, err
}

func post(ctx context.Context, url string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(resp.Body); err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return json.Unmarshal(body, reply)
}

// requests counts finished requests by "VERB resource".
type requests map[string]int

// requests reads the API server's own counters, so that no proxy stands in a contender's way.
func (s *server) requests(ctx context.Context) (requests, error) {
	text, err := s.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	const name = "apiserver_request_total"
	var wanted bytes.Buffer
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, []byte(name+"{")) {
			wanted.Write(line)
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	counts := requests{}
	for _, m := range families[name].GetMetric() {
		labels := map[string]string{}
		for _, pair := range m.GetLabel() {
			labels[pair.GetName()] = pair.GetValue()
		}
		// The API server renews a Lease of its own, and no contender here holds one.
		if resource := labels["resource"]; resource != "" && resource != "leases" {
			counts[labels["verb"]+" "+resource] += int(m.GetUntyped().GetValue())
		}
	}
	return counts, err
}

func (r requests) since(before requests) requests {
	added := requests{}
	for key, n := range r {
		if n > before[key] {
			added[key] = n - before[key]
		}
	}
	return added
}

func (r requests) about(resources ...string) requests {
	some := requests{}
	for key, n := range r {
		if _, resource, _ := strings.Cut(key, " "); slices.Contains(resources, resource) {
			some[key] = n
		}
	}
	return some
}

func (r requests) total(verbs ...string) (total int) {
	for key, n := range r {
		if verb, _, _ := strings.Cut(key, " "); slices.Contains(verbs, verb) {
			total += n
		}
	}
	return total
}

func (r requests) reads() int { return r.total("GET", "LIST") }

func (r requests) writes() int { return r.total("POST", "PUT", "PATCH", "APPLY", "DELETE") }

// cpuTime returns the CPU time that a process has used.
func cpuTime(p *cluster.Process) (time.Duration, error) {
	// This is the clock that clock_getcpuclockid(3) gives on Linux. /proc counts only hundredths of a second.
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^p.Pid<<3|2), &used); err != nil {
		return 0, fmt.Errorf("the process has ended: %w\n%s", err, p.Tail(20))
	}
	return time.Duration(used.Nano()), nil
}

// waitIdle returns once a process has spent a whole second within its allowance of CPU time.
func waitIdle(ctx context.Context, p *cluster.Process, allowance time.Duration) error {
	for last := -time.Hour; ; {
		now, err := cpuTime(p)
		if err != nil || now-last <= allowance {
			return err
		}
		last = now
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// waitForIdle waits until the API server has processed what was loaded or removed.
func (s *server) waitForIdle(ctx context.Context) error {
	return waitIdle(ctx, s.APIServer(), 100*time.Millisecond)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// inParallel calls f for 0 to n-1, sixteen at a time.
func inParallel(ctx context.Context, n int, f func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return f(groupCtx, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
