package childrentest

import (
	"context"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/test/cluster"
)

// warningLog collects the server's warnings, which the program would log.
type warningLog struct {
	mu   sync.Mutex
	text string
}

// HandleWarningHeaderWithContext implements [rest.WarningHandlerWithContext].
func (w *warningLog) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text += text + "\n"
}

func (w *warningLog) take() (text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	text, w.text = w.text, ""
	return text
}

// QuoteInWarnings installs an admission policy whose warnings quote the data of the namespace's Secrets and ConfigMaps. It returns
// an administrator to run an engine as, and a check that the engine got warnings and that none of them quotes a value.
func (r *Scenario) QuoteInWarnings() (admin *rest.Config, wantWithheld func(values ...string)) {
	r.T.Helper()
	r.Apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: NS}, spec: {
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}},
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets, configmaps]}]},
  validations: [{expression: "false", messageExpression: "object.data.map(k, string(object.data[k])).join(' ')"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: NS},
  spec: {policyName: NS, validationActions: [Warn]}}`)
	warnings := &warningLog{}
	admin = rest.CopyConfig(r.Cluster.Config)
	admin.WarningHandlerWithContext = warnings
	client, err := kubernetes.NewForConfig(admin)
	cluster.Must(r.T, err)
	cluster.Eventually(r.T, func() error {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Data: map[string]string{"k": "quoted"}}
		_, err := client.CoreV1().ConfigMaps(r.NS).Create(r.T.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		cluster.Must(r.T, err)
		return Equal("the policy quotes", strings.Contains(warnings.take(), "quoted"), true)
	})
	return admin, func(values ...string) {
		r.T.Helper()
		text := warnings.take()
		WantText(r.T, text, "a warning from ValidatingAdmissionPolicy '"+r.NS+"' is withheld")
		for _, value := range values {
			cluster.Must(r.T, Equal(value+" is in the warnings "+text, strings.Contains(text, value), false))
		}
	}
}
