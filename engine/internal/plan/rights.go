package plan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/kube"
	"github.com/watchwright/watchwright/engine/internal/wire"
)

// Right is engine.Permission, which documents it.
type Right struct {
	Kind        schema.GroupVersionKind
	Subresource string
	Verbs       []string
	Names       []string
	Namespaces  []string
	ClusterWide bool
}

// checkRights asks the server's authorizer, since a write cannot be tried.
func (s *survey) checkRights(ctx context.Context, rights []Right) error {
	for _, right := range rights {
		resource, err := s.reader.Clients.Kinds.Resolve(ctx, right.Kind)
		if errors.Is(err, kube.ErrNotServed) {
			if s.watch.Owner != nil && right.Kind == s.watch.Subject() {
				s.problem("owner %v", err)
			}
			continue
		} else if err != nil {
			return err
		}
		for _, question := range questions(right, resource) {
			allowed, err := s.allowed(ctx, question)
			if err != nil {
				return err
			}
			if !allowed {
				s.problem("forbidden: %s", describe(question))
			}
		}
	}
	return nil
}

func questions(right Right, resource kube.Resource) []authorizationv1.ResourceAttributes {
	namespaces, names := right.Namespaces, right.Names
	if right.ClusterWide || !resource.Namespaced {
		namespaces = []string{""}
	}
	if len(names) == 0 {
		names = []string{""}
	}
	var all []authorizationv1.ResourceAttributes
	for _, namespace := range namespaces {
		for _, verb := range right.Verbs {
			for _, name := range names {
				all = append(all, authorizationv1.ResourceAttributes{
					Verb: verb, Group: right.Kind.Group, Resource: resource.Plural, Subresource: right.Subresource,
					Namespace: namespace, Name: name,
				})
			}
		}
	}
	return all
}

func describe(q authorizationv1.ResourceAttributes) string {
	text := fmt.Sprintf("%s %s", q.Verb, schema.GroupResource{Group: q.Group, Resource: q.Resource})
	if q.Subresource != "" {
		text += "/" + q.Subresource
	}
	if q.Name != "" {
		text += " " + q.Name
	}
	if q.Namespace != "" {
		text += " in namespace " + q.Namespace
	}
	return text
}

// allowed posts a review, which the server answers and does not store.
func (s *survey) allowed(ctx context.Context, question authorizationv1.ResourceAttributes) (bool, error) {
	gv := authorizationv1.SchemeGroupVersion
	review := authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: gv.String(), Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &question},
	}
	data, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	body, err := s.reader.Clients.Body(data)
	if err != nil {
		return false, err
	}
	reply, err := s.reader.Clients.Dynamic.Resource(gv.WithResource("selfsubjectaccessreviews")).Create(ctx, body, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("checking the right to %s: %w", describe(question), err)
	}
	if data, err = wire.JSON(reply); err == nil {
		err = json.Unmarshal(data, &review)
	}
	return review.Status.Allowed, err
}
