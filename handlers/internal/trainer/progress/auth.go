package progress

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

var (
	tokenReviewKind = authenticationv1.SchemeGroupVersion.WithKind("TokenReview")
	errForbidden    = statusError(http.StatusForbidden, metav1.StatusReasonForbidden, "the request needs this TrainJob's own token")
)

// reviewTTL is how long the result of a review is reused. The API server caches its own for as long.
const reviewTTL = 10 * time.Second

// authorize returns nil if the Authorization header holds a token that may write the job's status.
func (s *Server) authorize(ctx context.Context, header string, job engine.Ref) error {
	words := strings.Fields(header)
	if len(words) != 2 || !strings.EqualFold(words[0], "Bearer") {
		return errForbidden
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", job.Namespace, job.Name, words[1]))
	cached, _ := s.reviewed.Get(key)
	allowed, found := cached.(bool)
	if !found {
		err := wait(ctx, s.reviews)
		if err != nil {
			return err
		}
		if allowed, err = s.review(ctx, words[1], job); err != nil {
			return s.internalError(job, err)
		}
		s.reviewed.Add(key, allowed, reviewTTL)
	}
	if !allowed {
		return errForbidden
	}
	return nil
}

// review accepts a token that has the job's audience and belongs to a service account in the job's namespace.
// Any Pod can ask for any audience, so a token that is bound to a Pod must be bound to one of the job's.
func (s *Server) review(ctx context.Context, token string, job engine.Ref) (bool, error) {
	audience := api.StatusAudience(job.Namespace, job.Name)
	var reply authenticationv1.TokenReview
	if err := s.client.Create(ctx, authenticationv1.TokenReview{
		TypeMeta: api.TypeMeta(tokenReviewKind), Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{audience}},
	}, engine.WriteOptions{Into: &reply}); err != nil {
		return false, fmt.Errorf("reviewing the token: %w", err)
	}
	status := reply.Status
	if !status.Authenticated || !slices.Contains(status.Audiences, audience) || !strings.HasPrefix(status.User.Username, "system:serviceaccount:"+job.Namespace+":") {
		return false, nil
	}
	names := status.User.Extra["authentication.kubernetes.io/pod-name"]
	if len(names) == 0 {
		return true, nil
	}
	pod, err := s.client.GetMetadata(ctx, engine.Ref{Kind: api.PodKind, Namespace: job.Namespace, Name: names[0]})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && pod.Labels[api.JobSetNameLabel] == job.Name, err
}
