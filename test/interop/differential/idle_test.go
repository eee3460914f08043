//go:build interop

package differential

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

const idleWebhook = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: idle-jobsets}
webhooks:
  - name: idle-jobsets.watchwright.test
    clientConfig: {url: %q, caBundle: %s}
    rules: [{apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], resources: [jobsets], operations: [CREATE]}]
    matchConditions: [{name: most, expression: "!request.name.endsWith('1')"}]
    admissionReviewVersions: [v1]
    sideEffects: None
`

// idleMostJobSets saves CPU by giving nine JobSets in ten another manager, so that JobSet's controller makes no Jobs
// for them. JobSet's webhook still sees them all. A MutatingAdmissionPolicy would be shorter, but Kubernetes 1.34
// does not serve that kind by default. The webhook's server ends with the process.
func idleMostJobSets(ctx context.Context, c *cluster.Cluster) error {
	certificate, err := tls.LoadX509KeyPair(c.Cert.CertFile, c.Cert.KeyFile)
	if err != nil {
		return err
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(setAnotherManager))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	if _, err := c.Apply(ctx, "", fmt.Sprintf(idleWebhook, server.URL, base64.StdEncoding.EncodeToString(c.Cert.CA))); err != nil {
		return err
	}
	return c.SyncWebhooks(ctx)
}

func setAnotherManager(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{
		UID:       review.Request.UID,
		Allowed:   true,
		PatchType: new(admissionv1.PatchTypeJSONPatch),
		Patch:     []byte(`[{"op": "add", "path": "/spec/managedBy", "value": "example.com/nobody"}]`),
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // The API server reports a reply that it did not get.
}
