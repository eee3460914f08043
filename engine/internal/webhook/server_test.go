package webhook

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	validatePath = "/validate-toys-example-com-v1-widget"
	mutatePath   = "/mutate-toys-example-com-v1-widget"
)

var widget = schema.GroupVersionKind{Group: "toys.example.com", Version: "v1", Kind: "Widget"}

func validator(f func(context.Context, *admissionv1.AdmissionRequest) ([]string, error)) Hook {
	return Hook{Configuration: "toys", Name: "check.toys.example.com", Kind: widget, Validate: f}
}

// defaulter returns the request's name as its patch.
var defaulter = Hook{Configuration: "toys", Name: "fill.toys.example.com", Kind: widget,
	Default: func(_ context.Context, req *admissionv1.AdmissionRequest) ([]byte, error) {
		return []byte(req.Name), nil
	}}

type served struct {
	*Server
	client   *http.Client
	registry *prometheus.Registry
	logFile  string
	stop     func() error
}

func serve(t *testing.T, hooks ...Hook) served {
	t.Helper()
	cert, err := cluster.NewCertificate(t.TempDir())
	cluster.Must(t, err)
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	cluster.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert.CA)
	s := served{
		client:   &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
		registry: prometheus.NewRegistry(), logFile: log.Name(),
	}
	s.Server, err = New(Options{BindAddress: address, CertDir: cert.Dir, Metrics: s.registry, Log: slog.New(slog.NewTextHandler(log, nil))})
	cluster.Must(t, errors.Join(err, Check(hooks)))
	s.SetHooks(hooks)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- s.Run(ctx) }()
	s.stop = sync.OnceValue(func() error { cancel(); return <-done })
	t.Cleanup(func() { cluster.Must(t, errors.Join(s.stop(), log.Close())) })
	cluster.Eventually(t, s.Ready)
	return s
}

func review(name string) string {
	return fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "u", "name": %q}}`, name)
}

// send returns the status code and the body, or the response alone if there is one.
func (s served) send(method, path, contentType, body string) string {
	req, err := http.NewRequestWithContext(context.Background(), method, "https://"+s.address+path, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	req.Header.Set("Content-Type", contentType)
	reply, err := s.client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = reply.Body.Close() }()
	text, _ := io.ReadAll(reply.Body)
	var parsed struct{ Response json.RawMessage }
	if json.Unmarshal(text, &parsed) == nil {
		text = parsed.Response
	}
	return fmt.Sprintf("%d %s", reply.StatusCode, text)
}

func (s served) post(path, body string) string {
	return s.send(http.MethodPost, path, "application/json", body)
}

func contains(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, w := range want {
		if !strings.Contains(got, w) {
			t.Errorf("got %q, want it to hold %q", got, w)
		}
	}
}

func TestReplies(t *testing.T) {
	s := serve(t, defaulter, validator(func(_ context.Context, req *admissionv1.AdmissionRequest) ([]string, error) {
		switch req.Name {
		case "refused":
			return []string{"old"}, errors.New("too round")
		case "status":
			return nil, fmt.Errorf("checking: %w", apierrors.NewBadRequest("no colour"))
		case "panic":
			panic("password=hunter2")
		case "deaf":
			<-t.Context().Done()
		}
		return []string{"old"}, nil
	}))
	padded := func(size int) string { return review("a") + strings.Repeat(" ", size-len(review("a"))) }
	for _, tc := range []struct{ path, body, want string }{
		{validatePath, review("panic"), "500 webhook check.toys.example.com: the handler panicked"},
		{validatePath + "?timeout=100ms", review("deaf"), "504 webhook check.toys.example.com: no answer within 90ms"},
		{validatePath, review("a"), `200 {"uid":"u","allowed":true,"warnings":["old"]}`},
		{validatePath, review("refused"), `"allowed":false,"status":{"metadata":{},"status":"Failure","message":"too round","reason":"Forbidden","code":403},"warnings":["old"]`},
		{validatePath, review("status"), `"message":"checking: no colour","reason":"BadRequest","code":400`},
		{mutatePath, review(""), `200 {"uid":"u","allowed":true}`},
		{mutatePath, review("[]"), `"patch":"W10=","patchType":"JSONPatch"`},
		{mutatePath, review("{}"), "500 webhook fill.toys.example.com: the handler returned something that is not a JSON patch"},
		{validatePath, padded(maxBody), "200 "},
		{validatePath, padded(maxBody + 1), "413 webhook check.toys.example.com: the request is larger than 8 MiB"},
		{validatePath, "{", "400 "},
		{validatePath, strings.Repeat("[", 1<<20), "400 "},
		{validatePath, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`, "400 "},
		{validatePath, strings.Replace(review("a"), "/v1", "/v1beta1", 1), "400 "},
		{"/other", review("a"), "404 "},
	} {
		contains(t, s.post(tc.path, tc.body), tc.want)
	}
	contains(t, s.send(http.MethodGet, validatePath, "application/json", ""), "405 ")
	contains(t, s.send(http.MethodPost, validatePath, "text/plain", review("a")), "415 ")

	log, err := os.ReadFile(s.logFile)
	cluster.Must(t, err)
	contains(t, string(log), "the webhook panicked", "server_test.go")
	if strings.Contains(string(log), "hunter2") {
		t.Error("the panic's text is in the log")
	}
	metrics, err := cluster.Gather(s.registry)
	cluster.Must(t, err)
	for result, want := range map[string]float64{"allowed": 4, "denied": 2, "error": 2, "timeout": 1, "bad_request": 7} {
		if got := metrics.Sum("watchwright_admission_requests_total", "result", result); got != want {
			t.Errorf("%v requests are counted as %s, want %v", got, result, want)
		}
	}
}

func TestRemovedHookIsGoneWithItsMetrics(t *testing.T) {
	s := serve(t, defaulter)
	contains(t, s.post(mutatePath, review("")), "200 ")
	s.SetHooks(nil)
	contains(t, s.post(mutatePath, review("")), "404 ")
	metrics, err := cluster.Gather(s.registry)
	if err != nil || len(metrics) != 1 || metrics.Sum("watchwright_admission_certificate_expiry_timestamp_seconds") == 0 {
		t.Errorf("got %v, %v, want only the certificate's expiry", metrics, err)
	}
}

func TestStopFinishesRequestsUnderWay(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	s := serve(t, validator(func(ctx context.Context, _ *admissionv1.AdmissionRequest) ([]string, error) {
		close(entered)
		<-release
		return nil, ctx.Err()
	}))
	reply := make(chan string)
	go func() { reply <- s.post(validatePath+"?timeout=30s", review("a")) }()
	<-entered
	go func() { _ = s.stop() }()
	cluster.Eventually(t, func() error {
		if s.Ready() == nil {
			return errors.New("still ready")
		}
		return nil
	})
	close(release)
	contains(t, <-reply, `"allowed":true`)
}

func TestSetUpFailures(t *testing.T) {
	for want, opts := range map[string]Options{
		"bind address":        {BindAddress: "9443", Secret: "a/b"},
		"give a directory":    {BindAddress: "127.0.0.1:0"},
		"no such file":        {BindAddress: "127.0.0.1:0", CertDir: filepath.Join(t.TempDir(), "missing")},
		"want namespace/name": {BindAddress: "127.0.0.1:0", Secret: "cert", Hosts: []string{"a"}},
		"at least one host":   {BindAddress: "127.0.0.1:0", Secret: "a/b"},
		`host "a:443"`:        {BindAddress: "127.0.0.1:0", Secret: "a/b", Hosts: []string{"a:443"}},
	} {
		_, err := New(opts)
		contains(t, fmt.Sprint(err), want)
	}

	second, err := New(Options{BindAddress: serve(t).address, CertDir: t.TempDir(), Metrics: prometheus.NewRegistry()})
	cluster.Must(t, err)
	second.SetHooks([]Hook{defaulter})
	contains(t, fmt.Sprint(second.Run(t.Context())), "webhook fill.toys.example.com: ", "address already in use")
}

func TestCheckNamesTheWebhook(t *testing.T) {
	for want, spoil := range map[string]func(*Hook){
		`"b.example.com": path ` + mutatePath + ` is taken by webhook "fill.toys.example.com"`: func(h *Hook) { h.Kind = widget },
		`"fill.toys.example.com": the name is used twice`:                                      func(h *Hook) { h.Name = defaulter.Name },
		`"short.name": the name must be a domain`:                                              func(h *Hook) { h.Name = "short.name" },
		`"b.example.com": "" cannot be the name of its configuration`:                          func(h *Hook) { h.Configuration = "" },
		`"b.example.com": it needs a group, a version and a kind`:                              func(h *Hook) { h.Kind.Version = "a/v1" },
		`"b.example.com": it must either validate or default`:                                  func(h *Hook) { h.Default = nil },
	} {
		h := defaulter
		h.Name, h.Kind.Kind = "b.example.com", "Gadget"
		cluster.Must(t, Check([]Hook{defaulter, h}))
		spoil(&h)
		contains(t, fmt.Sprint(Check([]Hook{defaulter, h})), "webhook "+want)
	}
}
