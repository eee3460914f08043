package serve

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/restjson"
)

const (
	allowedTTL, deniedTTL = time.Minute, 10 * time.Second
	maxCachedTokens       = 1024
	maxTokenBytes         = 64 << 10
	reviewTimeout         = 5 * time.Second
	// Anyone who can reach the port can cause a TokenReview, so reviews have their own rate limit.
	reviewQPS, reviewBurst = 20, 40
)

// AuthPermissions are the RBAC permissions that [RequireAuth] needs.
var AuthPermissions = []engine.Permission{
	{Kind: authenticationv1.SchemeGroupVersion.WithKind("TokenReview"), Verbs: []string{"create"}, ClusterWide: true},
	{Kind: authorizationv1.SchemeGroupVersion.WithKind("SubjectAccessReview"), Verbs: []string{"create"}, ClusterWide: true},
}

// RequireAuth passes a request on to next only if its bearer token belongs to a user who may get the
// non-resource URL /metrics. It asks the API server, and caches the answer.
//
// The delegating filters of k8s.io/apiserver do the same, but would link most of an API server into the program.
func RequireAuth(next http.Handler, config *rest.Config, log *slog.Logger) (http.Handler, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = reviewQPS, reviewBurst
	authn, err := restjson.New(config)
	if err != nil {
		return nil, err
	}
	authz, err := restjson.New(config)
	if err != nil {
		return nil, err
	}
	return &authFilter{
		next: next, log: log, tokens: authn, access: authz,
		decisions: cache.NewLRUExpireCache(maxCachedTokens),
	}, nil
}

type authFilter struct {
	next http.Handler
	log  *slog.Logger
	// Each kind of review has its own rate limit.
	tokens, access *restjson.Client

	// Both are keyed by the token's hash, so that no token stays in memory.
	decisions *cache.LRUExpireCache
	inFlight  singleflight.Group
}

// decision is an HTTP status and, unless that is 200, the reason.
type decision struct {
	status int
	reason string
}

var unauthenticated = decision{http.StatusUnauthorized, "a valid bearer token is required"}

func (f *authFilter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d := f.decide(r)
	switch d.status {
	case http.StatusOK:
		f.next.ServeHTTP(w, r)
		return
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	http.Error(w, d.reason, d.status)
}

func (f *authFilter) decide(r *http.Request) decision {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || token == "" || len(token) > maxTokenBytes {
		return unauthenticated
	}
	key := fmt.Sprintf("%x", sha256.Sum256([]byte(token)))
	result, err, _ := f.inFlight.Do(key, func() (any, error) {
		if cached, ok := f.decisions.Get(key); ok {
			return cached, nil
		}
		// Other requests may be waiting for this review, so it outlives the request that started it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), reviewTimeout)
		defer cancel()
		d, err := f.review(ctx, token)
		if err != nil {
			return nil, err
		}
		ttl := deniedTTL
		if d.status == http.StatusOK {
			ttl = allowedTTL
		}
		f.decisions.Add(key, d, ttl)
		return d, nil
	})
	if err != nil {
		f.log.Error("cannot check the credentials of a metrics request", "error", err)
		return decision{http.StatusInternalServerError, "cannot check the credentials; the controller's log has the cause"}
	}
	return result.(decision)
}

func (f *authFilter) review(ctx context.Context, token string) (decision, error) {
	identity, err := restjson.Create(ctx, f.tokens, "/apis/authentication.k8s.io/v1/tokenreviews",
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}})
	if err != nil {
		return decision{}, fmt.Errorf("creating a TokenReview: %w", err)
	}
	if !identity.Status.Authenticated {
		return unauthenticated, nil
	}
	user := identity.Status.User
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: "/metrics"},
	}
	for key, values := range user.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	access, err := restjson.Create(ctx, f.access, "/apis/authorization.k8s.io/v1/subjectaccessreviews",
		&authorizationv1.SubjectAccessReview{Spec: spec})
	if err != nil {
		return decision{}, fmt.Errorf("creating a SubjectAccessReview: %w", err)
	}
	if !access.Status.Allowed {
		return decision{http.StatusForbidden, fmt.Sprintf("user %q may not get the non-resource URL /metrics", user.Username)}, nil
	}
	return decision{status: http.StatusOK}, nil
}
