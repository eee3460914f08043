//go:build interop

package dropin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/test/cluster"
)

// endpointLag is how long a Service goes on sending new connections to a Pod that is being deleted.
const endpointLag = 2 * time.Second

// servicePort stands in for one port of a Service. It gives each connection to the next endpoint, and tries no other.
type servicePort struct {
	address string

	mu sync.Mutex
	// endpoints is a queue, and connections counts those that each address has been given.
	endpoints   []string
	connections map[string]int
}

func newServicePort(t *testing.T) *servicePort {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	cluster.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &servicePort{address: listener.Addr().String(), connections: map[string]int{}}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.forward(t.Context(), client)
		}
	}()
	return p
}

func (p *servicePort) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.next())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func (p *servicePort) next() (endpoint string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.endpoints) > 0 {
		endpoint = p.endpoints[0]
		p.endpoints = append(p.endpoints[1:], endpoint)
		p.connections[endpoint]++
	}
	return endpoint
}

func (p *servicePort) set(endpoint string, ready bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endpoints = slices.DeleteFunc(p.endpoints, func(e string) bool { return e == endpoint }); ready {
		p.endpoints = append(p.endpoints, endpoint)
	}
}

// waitUsed returns once an endpoint has been given a connection.
func (p *servicePort) waitUsed(t *testing.T, endpoint string) {
	cluster.Eventually(t, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		return differ(endpoint+" has had a connection", true, p.connections[endpoint] > 0)
	})
}

// replicaSet stands in for the Deployment controller and the kubelet.
type replicaSet struct {
	t                 *testing.T
	deployment        appsv1.Deployment
	spec              string
	admission, status *servicePort
}

type replica struct {
	controller
	admission, status string
}

// start adds a replica to the Service at the first moment at which its readiness probe could pass.
func (s replicaSet) start() (r replica) {
	for _, address := range []*string{&r.admission, &r.status} {
		var err error
		*address, err = cluster.FreeAddress()
		cluster.Must(s.t, err)
	}
	r.controller = startReplica(s.t, s.deployment, s.spec+"      statusServerAddress: "+r.status+"\n", r.admission)
	s.admission.set(r.admission, true)
	s.status.set(r.status, true)
	return r
}

// terminate deletes a replica's Pod, with the Deployment's preStop hook and grace period.
func (s replicaSet) terminate(r replica) {
	pod := s.deployment.Spec.Template.Spec
	grace := time.Duration(ptr.Deref(pod.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)) * time.Second
	defer time.AfterFunc(grace, r.Kill).Stop()
	time.AfterFunc(endpointLag, func() {
		s.admission.set(r.admission, false)
		s.status.set(r.status, false)
	})
	time.Sleep(time.Duration(pod.Containers[0].Lifecycle.PreStop.Sleep.Seconds) * time.Second)
	if err := r.Stop(); err != nil {
		s.t.Errorf("a replica ended with %v", err)
	}
}

// reporter returns a function that posts a job's progress with the URL, the CA and the token that its Pods get.
func (j job) reporter(service *servicePort) func(percent int) error {
	var url, audience string
	await(j, j.jobSets(), func(set jobSet) error {
		pod := set.Spec.Jobs[0].Template.Spec.Template.Spec
		env := pod.Containers[0].Env
		url = env[slices.IndexFunc(env, func(e corev1.EnvVar) bool { return e.Name == "KUBEFLOW_TRAINER_SERVER_URL" })].Value
		audience = pod.Volumes[len(pod.Volumes)-1].Projected.Sources[0].ServiceAccountToken.Audience
		return nil
	})
	ca, err := c.Kube.CoreV1().ConfigMaps(j.namespace).Get(j.t.Context(), j.name+"-tls-config", metav1.GetOptions{})
	cluster.Must(j.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca.Data["ca.crt"]))
	token, err := c.Kube.CoreV1().ServiceAccounts(j.namespace).CreateToken(j.t.Context(), "default",
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}}}, metav1.CreateOptions{})
	cluster.Must(j.t, err)
	// The client keeps its connections if it may, and never repeats a post.
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, service.address)
		},
	}}
	return func(percent int) error {
		body := fmt.Sprintf(`{"trainerStatus": {"lastUpdatedTime": "2026-01-01T00:00:00Z", "progressPercentage": %d}}`, percent)
		req, _ := http.NewRequestWithContext(j.t.Context(), http.MethodPost, url, io.NopCloser(strings.NewReader(body)))
		req.Header.Set("Authorization", "Bearer "+token.Status.Token)
		reply, err := client.Do(req)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if text, err := io.ReadAll(reply.Body); err != nil || reply.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", reply.Status, text)
		}
		return nil
	}
}

func TestNoPostFailsDuringARollingUpdate(t *testing.T) {
	objects, err := cluster.Kustomize(cluster.Path("deploy", "overlays", "trainer-status"))
	cluster.Must(t, err)
	set := replicaSet{t: t, admission: newServicePort(t), status: newServicePort(t)}
	set.deployment, set.spec = applyOverlay(t, objects, set.admission.address)
	t.Cleanup(func() {
		cluster.Must(t, c.Kube.RbacV1().ClusterRoleBindings().Delete(context.WithoutCancel(t.Context()), "watchwright-status-server", metav1.DeleteOptions{}))
	})
	// The default strategy replaces two replicas one at a time, and deletes an old one once a new one is ready.
	equal(t, "the replicas", 2, *set.deployment.Spec.Replicas)
	equal(t, "the strategy", appsv1.DeploymentStrategy{}, set.deployment.Spec.Strategy)
	old := []replica{set.start(), set.start()}

	ns := c.Namespace(t)
	c.MustApply(t, ns, "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	var posting, terminating sync.WaitGroup
	var done atomic.Bool
	var posts atomic.Int32
	defer posting.Wait()
	defer done.Store(true)
	defer terminating.Wait()
	jobs := []job{submit(t, ns, "a", "runtimeRef: "+torch), submit(t, ns, "b", "runtimeRef: "+torch), submit(t, ns, "c", "runtimeRef: "+torch)}
	for _, j := range jobs {
		post := j.reporter(set.status)
		// The rate limit delays these, so each job nearly always has one under way.
		posting.Go(func() {
			for percent := 0; percent < 100; posts.Add(1) {
				if percent = (percent + 1) % 100; done.Load() {
					percent = 100
				}
				if err := post(percent); err != nil {
					t.Errorf("a post of job %s failed: %v", j.name, err)
					return
				}
			}
		})
	}

	first := leader(t)
	for _, r := range old {
		set.status.waitUsed(t, r.status)
	}
	for _, r := range old {
		replacement := set.start()
		terminating.Go(func() { set.terminate(r) })
		set.status.waitUsed(t, replacement.status)
	}
	terminating.Wait()
	waitNewLeader(t, first)
	done.Store(true)
	posting.Wait()
	t.Logf("%d posts", posts.Load())
	for _, j := range jobs {
		stored, err := j.trainJobs().Get(t.Context(), j.name, metav1.GetOptions{})
		cluster.Must(t, err)
		percent, _, _ := unstructured.NestedInt64(stored.Object, "status", "trainerStatus", "progressPercentage")
		equal(t, "the last progress of job "+j.name, 100, percent)
	}
}
