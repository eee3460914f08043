package cli

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// podReader returns a token that may run podSpec. It is a JWT with an expiry, so it can stand in for an ID token.
func podReader(t *testing.T) string {
	user, err := c.NewUser(t.Context(), cluster.Rule("", "pods", "get", "list", "watch"))
	cluster.Must(t, err)
	return user.Config.BearerToken
}

// kubeconfigWith returns a kubeconfig for the test cluster with these credentials.
func kubeconfigWith(t *testing.T, credentials clientcmdapi.AuthInfo) string {
	config, err := clientcmd.LoadFromFile(c.Kubeconfig)
	cluster.Must(t, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &credentials
	data, err := clientcmd.Write(*config)
	cluster.Must(t, err)
	file, err := c.WriteFile("kubeconfig-*", data)
	cluster.Must(t, err)
	return file
}

// oidcKubeconfig holds an expired ID token. Its issuer exchanges the refresh token "good" for idToken.
func oidcKubeconfig(t *testing.T, refreshToken, idToken string) string {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"token_endpoint": "http://%s/token"}`, r.Host)
	})
	mux.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("refresh_token") != "good" {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error": "invalid_grant"}`)
			return
		}
		fmt.Fprintf(w, `{"access_token": "unused", "refresh_token": "next", "id_token": %q}`, idToken)
	})
	issuer := httptest.NewServer(mux)
	t.Cleanup(issuer.Close)
	return kubeconfigWith(t, clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
		"idp-issuer-url": issuer.URL, "client-id": "watchwright", "refresh-token": refreshToken,
		"id-token": "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 1}`)) + ".e30",
	}}})
}

func TestOIDCTokensAreRefreshedAndSaved(t *testing.T) {
	t.Parallel()
	token := podReader(t)
	kubeconfig := oidcKubeconfig(t, "good", token)
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: testengine.SpecFile(t, podSpec), Kubeconfig: kubeconfig})
	cluster.Must(t, w.WaitSynced(t.Context(), "pods"))

	// An issuer may accept a refresh token only once, so kubectl needs the new one.
	saved, err := clientcmd.LoadFromFile(kubeconfig)
	cluster.Must(t, err)
	got := saved.AuthInfos[saved.Contexts[saved.CurrentContext].AuthInfo].AuthProvider.Config
	if got["refresh-token"] != "next" || got["id-token"] != token {
		t.Errorf("the kubeconfig holds %v", got)
	}
}

func TestCredentialsWorkAsInKubectl(t *testing.T) {
	t.Parallel()
	token, spec := podReader(t), testengine.SpecFile(t, podSpec)
	tokenFile, err := c.WriteFile("token-*", []byte(token+"\n"))
	cluster.Must(t, err)
	provider := func(name string) string {
		return kubeconfigWith(t, clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: name}})
	}
	const execVersion = "client.authentication.k8s.io/v1"
	for _, tc := range []struct {
		name, kubeconfig string
		status           int
		want             string
	}{
		{"oidc", oidcKubeconfig(t, "good", token), 0, "TOTAL"},
		{"token file", kubeconfigWith(t, clientcmdapi.AuthInfo{TokenFile: tokenFile}), 0, "TOTAL"},
		{"exec plugin", kubeconfigWith(t, clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: execVersion, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "echo",
			Args: []string{fmt.Sprintf(`{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}`, execVersion, token)},
		}}), 0, "TOTAL"},
		{"revoked oidc", oidcKubeconfig(t, "revoked", token), 1, "invalid_grant"},
		// Kubernetes has removed these two, and its message names the exec plugin to use.
		{"gcp", provider("gcp"), 1, "gke-gcloud-auth-plugin"},
		{"azure", provider("azure"), 1, "kubelogin"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			stdout, stderr := call(t, tc.status, "plan", "--spec", spec, "--kubeconfig", tc.kubeconfig)
			contains(t, stdout+stderr, tc.want)
		})
	}
}
