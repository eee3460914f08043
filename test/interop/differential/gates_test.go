//go:build interop

package differential

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// Each controller in turn serves on Trainer's default port. The tests have a network namespace of their own.
const (
	gates        = "featureGates: {TrainJobStatus: true, TrainJobDynamicResourceAllocation: true}"
	statusServer = "https://127.0.0.1:10443"
)

func TestWithFeatureGatesOn(t *testing.T) {
	cluster.Must(t, os.Symlink(c.Cert.Dir, trainerCertParent+"/serving-certs"))
	certificate, err := os.ReadFile(c.Cert.CertFile)
	cluster.Must(t, err)
	key, err := os.ReadFile(c.Cert.KeyFile)
	cluster.Must(t, err)
	c.MustApply(t, "", "---\n{apiVersion: v1, kind: Namespace, metadata: {name: kubeflow-system}}")
	c.MustApply(t, "kubeflow-system", fmt.Sprintf(
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: kubeflow-trainer-webhook-cert}, stringData: {ca.crt: %q, tls.crt: %q, tls.key: %q}}", c.Cert.CA, certificate, key))

	ourRuntimes, jobs := generate(*seed, *jobCount/16+3, *jobCount/4, true)
	keepOnFailure(t, jobs)
	j := &comparison{T: t, table: readTable(t)}

	theirs := newScenario(t, "trainer-gates")
	trainer := theirs.startTrainer(gates)
	theirs.run(ourRuntimes, jobs)
	theirReplies := theirs.postProgress()
	trainer.Kill()

	ours := newScenario(t, "watchwright-gates")
	e := ours.startOurs(gates)
	ours.run(ourRuntimes, jobs)
	ourReplies := ours.postProgress()
	e.Stop()

	j.compare(theirs, ours, jobs)
	checkPodTemplates(t, ours)
	claims := 0
	for _, s := range ours.created.states {
		if s.jobSet() != nil && strings.Contains(fmt.Sprint(s.jobSet().Object["spec"]), "resourceClaims") {
			claims++
		}
	}
	t.Logf("%d JobSets compared, %d identical, %d created with claims; %d posts compared", j.jobSets, j.identical, claims, len(ourReplies))
	if j.identical < len(jobs)/3 || claims < len(jobs)/8 {
		t.Error("that shows too little")
	}
	for i := range theirReplies {
		if theirReplies[i] != ourReplies[i] {
			t.Errorf("Trainer: %s\nours:    %s", theirReplies[i], ourReplies[i])
		}
	}
	takeOver(t, theirs, gates)
}

// postProgress sends good and bad updates for one job. It returns each reply's code, and the status that followed.
func (g *scenario) postProgress() (replies []string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.Cert.CA)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	audience := func(job string) string {
		return "trainer.kubeflow.org/v1alpha1/namespaces/" + g.namespace + "/trainjobs/" + job + "/status"
	}
	token := func(namespace, job string) string {
		c.MustApply(g.T, namespace, "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
		reply, err := c.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(g.Context(), "default",
			&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience(job)}}}, metav1.CreateOptions{})
		cluster.Must(g.T, err)
		return "Bearer " + reply.Status.Token
	}
	status := func(members string) string {
		return `{"trainerStatus": {"lastUpdatedTime": "2026-01-01T00:00:00Z"` + members + `}}`
	}
	job := misspelt.name
	own := token(g.namespace, job)
	for _, p := range []struct{ what, method, job, authorization, body string }{
		{"every field", "POST", job, own, status(`, "progressPercentage": 40, "estimatedRemainingSeconds": 0, "metrics": [{"name": "loss", "value": "0.1"}]`)},
		{"fewer fields, and an unknown one", "POST", job, strings.Replace(own, "Bearer", "bearer ", 1), status(`, "progressPercentage": 0, "other": 1`)},
		{"no status", "POST", job, own, `{}`},
		{"no time", "POST", job, own, `{"trainerStatus": {"progressPercentage": 5}}`},
		{"over 100 percent", "POST", job, own, status(`, "progressPercentage": 101`)},
		{"a number as a metric's value", "POST", job, own, status(`, "metrics": [{"name": "loss", "value": 0.1}]`)},
		{"two documents", "POST", job, own, status("") + "{}"},
		{"too large", "POST", job, own, status(`, "other": "` + strings.Repeat("x", 64<<10) + `"`)},
		{"another method", "PUT", job, own, status("")},
		{"no token", "POST", job, "", status("")},
		{"another job's token", "POST", job, token(g.namespace, "other"), status("")},
		{"another namespace's account", "POST", job, token("default", job), status("")},
		{"no such job", "POST", "missing", token(g.namespace, "missing"), status("")},
	} {
		req, err := http.NewRequestWithContext(g.Context(), p.method, statusServer+"/apis/"+audience(p.job), strings.NewReader(p.body))
		cluster.Must(g.T, err)
		req.Header.Set("Authorization", p.authorization)
		reply, err := client.Do(req)
		cluster.Must(g.T, err)
		body, err := io.ReadAll(reply.Body)
		cluster.Must(g.T, err)
		cluster.Must(g.T, reply.Body.Close())
		if reply.StatusCode != http.StatusOK {
			body = nil // Messages are worded differently.
		}
		stored, err := g.in(trainJobs).Get(g.Context(), job, metav1.GetOptions{})
		cluster.Must(g.T, err)
		after, _ := stored.Object["status"].(map[string]any)
		replies = append(replies, fmt.Sprintf("%s: %d %s, leaving %v", p.what, reply.StatusCode, body, after["trainerStatus"]))
	}
	return replies
}
