package reconcile_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// test/interop/differential compares the protocol with Trainer's, and test/node posts from a real Pod.

// statusEngine is a trainerEngine with the status server, whose certificate is in a namespace of its own.
type statusEngine struct {
	*trainerEngine

	home, address string
	client        *http.Client
}

func newStatusEngine(t *testing.T) statusEngine {
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.Cert.CA)
	s := statusEngine{address: address, home: c.Namespace(t), client: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}}
	s.storeCertificate(t, string(c.Cert.CA))
	s.trainerEngine = newTrainerEngine(t, withConfig(fmt.Sprintf("{featureGates: {TrainJobStatus: true}, statusServerAddress: %q, statusServerURL: 'https://%[1]s', statusServerSecret: %s/cert}", address, s.home)))
	s.waitListening(address)
	return s
}

func (s statusEngine) waitListening(address string) {
	cluster.Eventually(s.T, func() error {
		reply, err := s.client.Get("https://" + address)
		if err == nil {
			err = reply.Body.Close()
		}
		return err
	})
}

func (s statusEngine) storeCertificate(t *testing.T, ca string) {
	certificate, err := os.ReadFile(c.Cert.CertFile)
	cluster.Must(t, err)
	key, err := os.ReadFile(c.Cert.KeyFile)
	cluster.Must(t, err)
	c.MustApply(t, s.home, fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: cert}, stringData: {ca.crt: %q, tls.crt: %q, tls.key: %q}}", ca, certificate, key))
}

// start creates a job and returns the URL that its Pods get.
func (s statusEngine) start(name string) string {
	s.submit(name, onTorch)
	return s.jobSet(name).Spec.Job("node").Container("node").Getenv("KUBEFLOW_TRAINER_SERVER_URL")
}

// token returns what the kubelet would give a Pod of the job podOf that asks for the audience of the job name.
func (s statusEngine) token(namespace, podOf, name string) string {
	c.MustApply(s.T, namespace, "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	pod := c.MustApply(s.T, namespace, fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s: %[1]s}}, spec: {serviceAccountName: default, containers: [{name: c, image: i}]}}", podOf, api.JobSetNameLabel))
	reply, err := c.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(s.Context(), "default", &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:      []string{api.StatusAudience(s.ns, name)},
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: podOf, UID: pod.GetUID()},
	}}, metav1.CreateOptions{})
	cluster.Must(s.T, err)
	return reply.Status.Token
}

func (s statusEngine) post(url, token string, percent int) int {
	body := fmt.Sprintf(`{"trainerStatus": {"lastUpdatedTime": "2026-01-01T00:00:00Z", "progressPercentage": %d, "estimatedRemainingSeconds": 90, "metrics": [{"name": "loss", "value": "0.5"}]}}`, percent)
	req, _ := http.NewRequestWithContext(s.Context(), http.MethodPost, url, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+token)
	reply, err := s.client.Do(req)
	if err != nil {
		s.Error(err)
		return 0
	}
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, reply.Body)
	return reply.StatusCode
}

func (s statusEngine) gauge(name string, want float64) {
	s.Helper()
	cluster.Eventually(s.T, func() error {
		if got := s.engine.Metrics().Sum(name, "trainjob_namespace", s.ns, "trainjob", "j"); got != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
}

func TestAJobReportsItsProgress(t *testing.T) {
	s := newStatusEngine(t)
	s.equal("the reply", s.post(s.start("j"), s.token(s.ns, "j", "j"), 40), http.StatusOK)
	if got := string(s.conditions("j").Status.TrainerStatus); !strings.Contains(got, `"progressPercentage":40`) || !strings.Contains(got, "loss") {
		t.Errorf("trainerStatus = %s", got)
	}
	s.gauge("watchwright_trainjob_progress_ratio", 0.4)
	s.gauge("watchwright_trainjob_remaining_seconds", 90)
	shown := s.engine.Status().Handlers[1].Progress
	s.equal("the status page", []any{len(shown), shown[0].Object, *shown[0].Percent, *shown[0].RemainingSeconds}, []any{1, s.ns + "/j", 40, 90})

	s.report("j", 0, "Completed")
	s.equal("the progress is kept", len(s.conditions("j", "Complete=True/Done").Status.TrainerStatus) > 0, true)
	s.gauge("watchwright_trainjob_progress_ratio", 0)
}

func TestEveryReplicaServesProgress(t *testing.T) {
	s := newStatusEngine(t)
	path, token := strings.TrimPrefix(s.start("j"), "https://"+s.address), s.token(s.ns, "j", "j")
	s.engine.Stop()
	replica := func(identity string, leads bool) (*testengine.Engine, *cluster.Proxy, string) {
		address, err := cluster.FreeAddress()
		cluster.Must(t, err)
		proxy := c.Proxy(t, c.Config)
		e := testengine.Start(t, strings.ReplaceAll(s.spec, s.address, address), engine.Options{
			Config: proxy.Config, Registry: s.registry(), LeaderElection: testengine.Election(s.ns, identity, 10*time.Second),
		})
		e.WaitLeading(leads)
		s.waitListening(address)
		return e, proxy, "https://" + address + path
	}
	leader, leaderProxy, leaderURL := replica("leader", true)
	standby, _, standbyURL := replica("standby", false)
	s.equal("the standby's reply", s.post(standbyURL, token, 10), http.StatusOK)
	s.equal("it is stored", strings.Contains(string(s.conditions("j").Status.TrainerStatus), `"progressPercentage":10`), true)

	// The leader stops, and gives up its Lease, in the middle of a post.
	arrived := make(chan struct{})
	leaderProxy.Inject(cluster.Fault{Match: cluster.On("create", "tokenreviews"), Times: 1, Before: func(cluster.Request) { close(arrived) }, Delay: time.Second})
	var group sync.WaitGroup
	group.Go(func() { s.equal("the reply of a leader that stops", s.post(leaderURL, token, 20), http.StatusOK) })
	<-arrived
	group.Go(leader.Stop)
	for percent := range 5 {
		s.equal("a reply during the failover", s.post(standbyURL, token, percent), http.StatusOK)
	}
	group.Wait()
	standby.WaitLeading(true)
	s.equal("the new leader's reply", s.post(standbyURL, token, 30), http.StatusOK)
}

func TestOneJobsTokenNeverWritesAnothersStatus(t *testing.T) {
	s := newStatusEngine(t)
	url, otherURL := s.start("j"), s.start("other")
	others := s.token(s.ns, "other", "other")
	s.equal("the other job's own update", s.post(otherURL, others, 1), http.StatusOK)
	for what, token := range map[string]string{
		"no token":                                "",
		"a malformed token":                       "x",
		"another job's token":                     others,
		"another job's Pod, with this audience":   s.token(s.ns, "other", "j"),
		"a job of this name in another namespace": s.token(c.Namespace(t), "j", "j"),
	} {
		s.equal(what, s.post(url, token, 99), http.StatusForbidden)
	}
	s.equal("trainerStatus", len(s.conditions("j").Status.TrainerStatus), 0)
}

func TestAChattyJobIsSlowedDownAndOthersAreNot(t *testing.T) {
	s := newStatusEngine(t)
	url, token := s.start("j"), s.token(s.ns, "j", "j")
	otherURL, otherToken := s.start("other"), s.token(s.ns, "other", "other")
	for percent := range 8 {
		s.equal("an update that waits for the last", s.post(url, token, percent), http.StatusOK)
	}
	var group sync.WaitGroup
	codes := make([]int, 40)
	for i := range codes {
		group.Go(func() { codes[i] = s.post(url, token, 50) })
	}
	s.equal("the other job's update", s.post(otherURL, otherToken, 1), http.StatusOK)
	group.Wait()
	if refused := strings.Count(fmt.Sprint(codes), "429"); refused < len(codes)/2 {
		t.Errorf("of 40 updates at once, only %d were refused: %v", refused, codes)
	}
}

func TestAJobsCopyOfTheCAIsKeptUpToDate(t *testing.T) {
	s := newStatusEngine(t)
	has := func(ca string) func(*corev1.ConfigMap) bool {
		return func(cm *corev1.ConfigMap) bool { return cm.Data["ca.crt"] == ca }
	}
	s.start("j")
	s.wantWrites("apply jobsets", "create configmaps", "create configmaps")
	s.patch(api.ConfigMapKind, "j-tls-config", "{data: {ca.crt: edited}}")
	s.configMap("j-tls-config", has(string(c.Cert.CA)))

	// A job that Trainer started has no options in its snapshot.
	s.engine.Stop()
	s.patch(api.ConfigMapKind, "j-runtime-snapshot", "{metadata: {annotations: null}}")
	both := strings.Repeat(string(c.Cert.CA), 2)
	s.storeCertificate(t, both)
	s.trainerEngine.start()
	s.configMap("j-tls-config", has(both))
}

func TestResourceClaimsWithTheirGateOn(t *testing.T) {
	r := newTrainerEngine(t, withConfig("{featureGates: {TrainJobDynamicResourceAllocation: true}}"))
	spec := onMPI + ", trainer: {resourceClaimsPerNode: [{name: gpu, resourceClaimTemplateName: gpus}]}"
	r.verdict(r.request(r.toJSON(jobYAML("j", spec)), nil), "")
	r.submit("j", spec)
	for _, j := range r.jobSet("j").Spec.ReplicatedJobs {
		r.equal("the claims of "+j.Name, []string{j.Pod().Spec.ResourceClaims[0].Name, j.Container("node").Resources.Claims[0].Name}, "[gpu gpu]")
	}
	r.conditions("j")
}
