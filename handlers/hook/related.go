package hook

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

// Limits on the related objects of one parent.
const (
	maxRelatedBytes = 16 << 20
	// maxRelatedLists bounds the list requests of one reconcile: a namespaceSelector takes one for each namespace.
	maxRelatedLists = 10_000
)

// gatherRelated calls the customize hook, reads the objects that it asks for into found, and watches their metadata.
func (h *handler) gatherRelated(ctx context.Context, p *children.Parent, found collection) error {
	if h.config.CustomizeURL == "" {
		return nil
	}
	var reply customizeReply
	if err := h.caller.call(ctx, "customize", h.config.CustomizeURL, customizeRequest{h.controller, wellknown.WithoutInventory(p.Object)}, &reply); err != nil {
		return eventError{reasonHookFailed, err}
	}
	rules, err := reply.rules()
	if err != nil {
		return refused("customize", err)
	}
	scopes := make([]engine.Ref, len(rules))
	for i, rule := range rules {
		if scopes[i], err = h.resolveScope(ctx, rule, p.Ref.Namespace); err != nil {
			return refused("customize", fmt.Errorf("relatedResources[%d]: %w", i, err))
		}
	}

	r := &relatedReader{handler: h, parent: p.Ref.Key(), found: found}
	h.related.BeginRead(r.parent)
	defer func() {
		if h.relatedWatches.Release(r.parent, r.watches...); h.related.EndRead(r.parent) {
			h.client.Enqueue(r.parent)
		}
	}()
	for i, rule := range rules {
		if err := r.readRule(ctx, rule, scopes[i]); err != nil {
			return err
		}
	}
	return nil
}

func (h *handler) resolveScope(ctx context.Context, rule relatedRule, parentNamespace string) (engine.Ref, error) {
	resource, err := h.client.Describe(ctx, rule.version, rule.Resource)
	if err != nil {
		return engine.Ref{}, err
	}
	if resource.Kind.GroupKind() == wellknown.Secret.GroupKind() && !h.config.AllowSecrets {
		return engine.Ref{}, errors.New("the rule asks for Secrets, and the config does not set allowSecrets")
	}
	return rule.scope(&h.config, resource, parentNamespace)
}

// relatedReader reads the related objects of one parent, and records in the index what it read.
type relatedReader struct {
	*handler
	parent engine.Key

	found        collection
	watches      []watchconfig.Watch
	bytes, lists int
}

func (r *relatedReader) readRule(ctx context.Context, rule relatedRule, scope engine.Ref) error {
	r.found.declare(scope.Kind)
	namespaces, err := r.selectNamespaces(ctx, rule, scope.Namespace)
	if err != nil {
		return err
	}
	names := rule.Names
	if len(names) == 0 {
		names = []string{""}
	}
	if r.lists += len(names) * len(namespaces); r.lists > maxRelatedLists {
		return refused("customize", fmt.Errorf("the rules need more than %d list requests, one for each selector or name in each namespace", maxRelatedLists))
	}
	var selections []related.Selection
	for _, name := range names {
		for _, namespace := range namespaces {
			selections = append(selections, related.Selection{Scope: engine.Ref{Kind: scope.Kind, Namespace: namespace, Name: name}, Selector: rule.selector})
		}
	}
	if err := r.watch(ctx, selections...); err != nil {
		return fmt.Errorf("reading related %s: %w", scope.Kind.Kind, err)
	}
	for _, s := range selections {
		if err := r.readObjects(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// watch starts the watches on some selections and waits for them. A read before that could miss a deletion.
func (r *relatedReader) watch(ctx context.Context, selections ...related.Selection) error {
	first := len(r.watches)
	for _, s := range selections {
		w := ondemand.MetadataWatch(s.Scope, s.Selector.String())
		r.related.AddSelection(r.parent, s)
		r.watches = append(r.watches, w)
		if err := r.relatedWatches.Acquire(r.parent, w); err != nil {
			return err
		}
	}
	for _, w := range r.watches[first:] {
		if err := r.relatedWatches.Await(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

// selectNamespaces applies the rule's namespaceSelector to one namespace, or to all if namespace is empty.
func (r *relatedReader) selectNamespaces(ctx context.Context, rule relatedRule, namespace string) ([]string, error) {
	if rule.namespaceSelector.Empty() {
		return []string{namespace}, nil
	}
	s := related.Selection{Scope: engine.Ref{Kind: wellknown.Namespace, Name: namespace}, Selector: rule.namespaceSelector, MatchOnly: true}
	if err := r.watch(ctx, s); err != nil {
		return nil, fmt.Errorf("listing Namespaces for a namespaceSelector: %w", err)
	}
	var names []string
	for meta, err := range r.client.ListMetadata(ctx, s.Query()) {
		if err != nil {
			return nil, fmt.Errorf("listing Namespaces for a namespaceSelector: %w", err)
		}
		if !r.config.allowsNamespace(r.parent.Namespace, meta.Name) {
			return nil, refused("customize", fmt.Errorf("namespaceSelector: %w", namespaceNotAllowed(meta.Name, r.parent.Namespace)))
		}
		r.related.AddObject(r.parent, engine.Ref{Kind: wellknown.Namespace, Name: meta.Name}.Key(), meta)
		names = append(names, meta.Name)
	}
	return names, nil
}

// readObjects leaves the objects as JSON, which takes a fraction of the memory of decoded maps.
func (r *relatedReader) readObjects(ctx context.Context, s related.Selection) error {
	for data, err := range r.client.List(ctx, s.Query()) {
		if err != nil {
			return fmt.Errorf("reading related %s: %w", s.Scope.Kind.Kind, err)
		}
		if r.bytes += len(data); r.bytes > maxRelatedBytes {
			return refused("customize", fmt.Errorf("the related objects take more than %d MiB", maxRelatedBytes>>20))
		}
		var obj metav1.PartialObjectMetadata
		if err := kjson.Unmarshal(data, &obj); err != nil {
			return err
		}
		ref := engine.Ref{Kind: s.Scope.Kind, Namespace: obj.Namespace, Name: obj.Name}
		r.found.add(ref, data)
		r.related.AddObject(r.parent, ref.Key(), &obj.ObjectMeta)
	}
	return nil
}

// enqueueRelatedParents enqueues the parents whose hook was last sent an outdated view of this object.
func (h *handler) enqueueRelatedParents(ctx context.Context, key engine.Key) error {
	parents, err := h.related.Outdated(ctx, h.client, key)
	for _, parent := range parents {
		h.client.Enqueue(parent)
	}
	return err
}
