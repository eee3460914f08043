// Package progress is the status server, to which training code posts its progress.
//
// It speaks the protocol of Kubeflow Trainer's TrainJobStatus feature: a POST of JSON over HTTPS, with a service
// account token whose audience names the job. The body is applied to the TrainJob's status.trainerStatus.
package progress

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/lru"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

const (
	maxBodyBytes = 64 << 10
	// requestTimeout covers the whole of a request, and maxDelay the wait for one rate limiter.
	requestTimeout, maxDelay = 10 * time.Second, 3 * time.Second
	// stopTimeout is within the time that the engine gives a server to stop.
	stopTimeout = 4500 * time.Millisecond
	// The rates, per second and replica, of one job's updates, of all updates, and of reviews of tokens that are not cached.
	jobRate, jobBurst       = 1, 5
	totalRate, totalBurst   = 50, 100
	reviewRate, reviewBurst = 50, 100
	// cacheSize is how many jobs' rate limiters, and how many token reviews, are kept.
	cacheSize = 4096
	// fieldManager is Trainer's. Because it applies, a field that an update leaves out is removed.
	fieldManager = "trainer-status"
)

// Server is safe for concurrent use.
type Server struct {
	client *engine.Client
	log    *slog.Logger

	total, reviews *rate.Limiter
	reviewed       *cache.LRUExpireCache

	// mu makes finding or adding a job's limiter one step.
	mu       sync.Mutex
	limiters *lru.Cache
}

// NewServer returns a server that is not listening yet.
func NewServer(client *engine.Client, log *slog.Logger) *Server {
	return &Server{
		client: client, log: log, reviewed: cache.NewLRUExpireCache(cacheSize), limiters: lru.New(cacheSize),
		total: rate.NewLimiter(totalRate, totalBurst), reviews: rate.NewLimiter(reviewRate, reviewBurst),
	}
}

// Permissions returns the RBAC permissions that a server needs, given the Secret with its certificate.
func Permissions(secret engine.Ref) []engine.Permission {
	return []engine.Permission{
		{Kind: tokenReviewKind, Verbs: []string{"create"}, ClusterWide: true},
		{Kind: api.PodKind, Verbs: []string{"get"}},
		{Kind: api.TrainJobKind, Subresource: "status", Verbs: []string{"patch"}},
		{Kind: secret.Kind, Verbs: []string{"get"}, Names: []string{secret.Name}, Namespaces: []string{secret.Namespace}},
	}
}

// Serve listens on address until ctx ends, finishes the requests under way, and returns nil. It adds the certificate to a copy of settings.
func (s *Server) Serve(ctx context.Context, address string, settings *tls.Config, certificate *Certificate) error {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /apis/"+api.StatusAudience("{namespace}", "{name}"), func(w http.ResponseWriter, r *http.Request) {
		body, err := s.update(w, r)
		reply(w, body, err)
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, nil, statusError(http.StatusNotFound, metav1.StatusReasonNotFound, "only POST to a TrainJob's status is served"))
	})
	server := &http.Server{
		Addr: address, Handler: mux, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		ReadTimeout: requestTimeout, WriteTimeout: requestTimeout + time.Second, MaxHeaderBytes: 16 << 10,
		TLSConfig: settings.Clone(), Protocols: new(http.Protocols),
		BaseContext: func(net.Listener) context.Context { return context.WithoutCancel(ctx) },
	}
	// HTTP/2's streams make floods cheap, and it refuses to start with some lists of cipher suites.
	server.Protocols.SetHTTP1(true)
	// A connection that stayed open would still lead here after this Pod has left the Service, and fail as it stops.
	server.SetKeepAlivesEnabled(false)
	server.TLSConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, _, err := certificate.Get(context.WithoutCancel(ctx))
		return pair, err
	}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServeTLS("", "") }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if server.Shutdown(finish) != nil {
		_ = server.Close() // The clients of the remaining requests can post again to another replica.
	}
	<-failed
	return nil
}

// update is the body of a request, and of the reply to it.
type update struct {
	TrainerStatus *api.TrainerStatus `json:"trainerStatus,omitempty"`
}

func (s *Server) update(w http.ResponseWriter, r *http.Request) (*update, error) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	job := engine.Ref{Kind: api.TrainJobKind, Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	if err := s.authorize(ctx, r.Header.Get("Authorization"), job); err != nil {
		return nil, err
	}
	if err := wait(ctx, s.limiterOf(job)); err != nil {
		return nil, err
	}
	var body update
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, apierrors.NewRequestEntityTooLargeError("the limit is 64 KiB")
	} else if err == nil {
		err = api.Decode(data, &body)
	}
	if err != nil {
		return nil, statusError(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, err.Error())
	}
	if body.TrainerStatus == nil {
		return &body, nil
	}
	if err := wait(ctx, s.total); err != nil {
		return nil, err
	}
	return &body, s.write(ctx, job, body)
}

func (s *Server) write(ctx context.Context, job engine.Ref, status update) error {
	err := s.client.Apply(ctx, struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   update            `json:"status"`
	}{api.TypeMeta(job.Kind), metav1.ObjectMeta{Namespace: job.Namespace, Name: job.Name}, status},
		engine.WriteOptions{FieldManager: fieldManager, Subresource: "status"})
	switch {
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return statusError(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, err.Error())
	case apierrors.IsNotFound(err):
		return statusError(http.StatusNotFound, metav1.StatusReasonNotFound, job.String()+" does not exist")
	case err != nil:
		return s.internalError(job, err)
	}
	return nil
}

func (s *Server) limiterOf(job engine.Ref) *rate.Limiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	cached, _ := s.limiters.Get(job)
	limiter, found := cached.(*rate.Limiter)
	if !found {
		limiter = rate.NewLimiter(jobRate, jobBurst)
		s.limiters.Add(job, limiter)
	}
	return limiter
}

// wait delays a request, so that a client that posts in a loop is slowed down and loses no update. It refuses the
// request only if too many are waiting already.
func wait(ctx context.Context, limiter *rate.Limiter) error {
	ctx, cancel := context.WithTimeout(ctx, maxDelay)
	defer cancel()
	if limiter.Wait(ctx) != nil {
		return apierrors.NewTooManyRequests("too many status updates", 0)
	}
	return nil
}

func statusError(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

// internalError keeps the details, which are about the controller and not the job, in the log.
func (s *Server) internalError(job engine.Ref, err error) error {
	s.log.Warn("Could not store a TrainJob's progress", "key", job.String(), "error", err)
	return statusError(http.StatusInternalServerError, metav1.StatusReasonInternalError, "the status could not be stored; the controller's log has the cause")
}

func reply(w http.ResponseWriter, body any, err error) {
	w.Header().Set("Content-Type", "application/json")
	if failure, failed := errors.AsType[*apierrors.StatusError](err); failed {
		if apierrors.IsTooManyRequests(err) {
			w.Header().Set("Retry-After", "3")
		}
		w.WriteHeader(int(failure.ErrStatus.Code))
		body = failure.ErrStatus
	}
	_ = json.NewEncoder(w).Encode(body) // If this fails, the client has gone.
}
