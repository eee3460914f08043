package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"runtime"
	"runtime/debug"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/internal/watchdog"
)

const (
	// maxBody has room for an old and a new object at the API server's limit of 3 MiB.
	maxBody = 8 << 20

	// These are the default and the largest timeoutSeconds of a webhook.
	defaultTimeout, maxTimeout = 10 * time.Second, 30 * time.Second
)

// failure is a call that reached no verdict.
type failure struct {
	code int
	// result labels the metric.
	result, message string
}

func badRequest(code int, format string, args ...any) *failure {
	return &failure{code, "bad_request", fmt.Sprintf(format, args...)}
}

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	hook, ok := (*s.hooks.Load())[r.URL.Path]
	if !ok {
		http.Error(w, "no handler in the watch spec serves a webhook at this path", http.StatusNotFound)
		return
	}
	start := time.Now()
	review, failed := readReview(w, r)
	var response *admissionv1.AdmissionResponse
	if failed == nil {
		response, failed = s.decide(r, hook, review.Request)
	}
	if failed != nil {
		s.metrics.observe(hook.Name, failed.result, start)
		http.Error(w, fmt.Sprintf("webhook %s: %s", hook.Name, failed.message), failed.code)
		return
	}
	result := "denied"
	if response.Allowed {
		result = "allowed"
	}
	s.metrics.observe(hook.Name, result, start)
	response.UID = review.Request.UID
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}); err != nil {
		s.log.Debug("the caller did not wait for the verdict", "webhook", hook.Name, "error", err)
	}
}

func readReview(w http.ResponseWriter, r *http.Request) (*admissionv1.AdmissionReview, *failure) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return nil, badRequest(http.StatusMethodNotAllowed, "want POST")
	}
	if media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media != "application/json" {
		return nil, badRequest(http.StatusUnsupportedMediaType, "want application/json")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, badRequest(http.StatusRequestEntityTooLarge, "the request is larger than %d MiB", maxBody>>20)
	}
	var review admissionv1.AdmissionReview
	if err == nil {
		err = json.Unmarshal(body, &review)
	}
	if err != nil {
		return nil, badRequest(http.StatusBadRequest, "reading the request: %v", err)
	}
	if review.GroupVersionKind() != admissionv1.SchemeGroupVersion.WithKind("AdmissionReview") || review.Request == nil {
		return nil, badRequest(http.StatusBadRequest, "want an admission.k8s.io/v1 AdmissionReview with a request")
	}
	return &review, nil
}

// timeout is a little less than the API server says it will wait, so that the user hears why.
func timeout(r *http.Request) time.Duration {
	d, err := time.ParseDuration(r.URL.Query().Get("timeout"))
	if err != nil || d <= 0 {
		d = defaultTimeout
	}
	return min(d, maxTimeout) * 9 / 10
}

// decide calls the hook in a goroutine of its own, so that one that ignores its context holds up no reply.
func (s *Server) decide(r *http.Request, hook Hook, req *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, *failure) {
	limit := timeout(r)
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	log := s.log.With("webhook", hook.Name, "namespace", req.Namespace, "name", req.Name)

	done := make(chan *admissionv1.AdmissionResponse, 1)
	task := watchdog.NewTask()
	go func() {
		task.Enter()
		defer close(done)
		defer func() {
			if value := recover(); value != nil {
				// Any value but the runtime's own could quote the object, which may be a Secret.
				if _, safe := value.(runtime.Error); !safe {
					value = fmt.Sprintf("a value of type %T", value)
				}
				log.Error("the webhook panicked", "panic", value, "stack", string(debug.Stack()))
			}
		}()
		done <- verdict(ctx, hook, req)
	}()

	var response *admissionv1.AdmissionResponse
	select {
	case response = <-done:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		log.Warn("the webhook did not answer in time", "limit", limit, "stack", task.Stack())
		return nil, &failure{http.StatusGatewayTimeout, "timeout", fmt.Sprintf("no answer within %s", limit)}
	case response == nil:
		return nil, &failure{http.StatusInternalServerError, "error", "the handler panicked; see the controller's log"}
	case response.Patch != nil && json.Unmarshal(response.Patch, new([]struct{})) != nil:
		return nil, &failure{http.StatusInternalServerError, "error", "the handler returned something that is not a JSON patch"}
	}
	return response, nil
}

func verdict(ctx context.Context, hook Hook, req *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	var (
		response admissionv1.AdmissionResponse
		patch    []byte
		err      error
	)
	if hook.Default != nil {
		patch, err = hook.Default(ctx, req)
	} else {
		response.Warnings, err = hook.Validate(ctx, req)
	}
	if err != nil {
		response.Result = refusal(err)
		return &response
	}
	response.Allowed = true
	if len(patch) > 0 {
		response.Patch, response.PatchType = patch, new(admissionv1.PatchTypeJSONPatch)
	}
	return &response
}

func refusal(err error) *metav1.Status {
	status := metav1.Status{Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden}
	var api apierrors.APIStatus
	if errors.As(err, &api) {
		status = api.Status()
	}
	status.Message = err.Error() // This keeps what was wrapped around a status.
	return &status
}
