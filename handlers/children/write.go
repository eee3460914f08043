package children

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// marked returns the desired object with its marks, ready to be written over live. Live is nil for a new child.
func (p *Parent) marked(c *child, live metav1.Object, desired string) *unstructured.Unstructured {
	obj := c.body.DeepCopy()
	p.mark(obj, c.id, kept(obj) || live != nil && kept(live))
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), map[string]string{desiredAnnotation: desired}))
	if live != nil {
		obj.SetUID(live.GetUID())
	}
	return obj
}

func (p *Parent) writeOptions(reply *unstructured.Unstructured, dryRun bool) engine.WriteOptions {
	return engine.WriteOptions{FieldManager: p.m.fieldManager(), Quiet: true, Into: reply, DryRun: dryRun}
}

// breaksSchema reports whether an apply failed because the object does not fit its kind's schema, as when a list repeats a
// key or a field is unknown. Other writes accept both. The server gives this failure no reason of its own.
func breaksSchema(c *child, err error) bool {
	var api apierrors.APIStatus
	if !errors.As(err, &api) || !apierrors.IsInternalError(err) {
		return false
	}
	// The engine withholds the message about a Secret.
	return c.GroupKind == wellknown.Secret.GroupKind() || strings.Contains(api.Status().Message, "failed to create typed patch object")
}

// create creates a child, and fails with AlreadyExists if its name is taken.
func (p *Parent) create(ctx context.Context, c *child) (*unstructured.Unstructured, error) {
	reply := &unstructured.Unstructured{}
	opts := p.writeOptions(reply, false)
	opts.CreateOnly = true
	refusal := p.writer.Apply(ctx, p.marked(c, nil, c.desired), opts)
	if !breaksSchema(c, refusal) {
		return reply, refusal
	}
	if err := p.writer.Create(ctx, p.marked(c, nil, unclaimed), p.writeOptions(reply, false)); err != nil {
		return nil, err
	}
	p.warnNotApplied(ctx, c, refusal)
	_, err := p.claim(ctx, c, reply, c.desired)
	return reply, err
}

// warnNotApplied is how the user learns of a misspelt field, which any write but an apply drops.
func (p *Parent) warnNotApplied(ctx context.Context, c *child, refusal error) {
	p.Warn(ctx, "ApplyRefused", fmt.Errorf("%s was written without server-side apply, which refuses it: %w", c, c.redact(refusal)))
}

// update brings an existing child to its desired form, and returns the result. Where an apply cannot get there, it merges
// in the client and patches.
func (p *Parent) update(ctx context.Context, c *child, live *unstructured.Unstructured, dryRun bool) (*unstructured.Unstructured, error) {
	reply := &unstructured.Unstructured{}
	refusal := p.writer.Apply(ctx, p.marked(c, live, c.desired), p.writeOptions(reply, dryRun))
	if !apierrors.IsInvalid(refusal) && !breaksSchema(c, refusal) {
		return reply, refusal
	}
	_, fields, err := p.readOwnership(ctx, c, live)
	if err != nil {
		return nil, err
	}
	r := &repair{Parent: p, child: c, live: live, want: p.marked(c, live, unclaimed), owners: fields.root()}
	if err := r.search(ctx); err != nil || dryRun {
		return r.result, err
	}
	if live.GetAnnotations()[desiredAnnotation] == c.desired && p.sameContent(r.result, live) {
		return live, nil
	}
	if reply, err = r.send(ctx, false); err != nil {
		return nil, err
	}
	if breaksSchema(c, refusal) {
		p.warnNotApplied(ctx, c, refusal)
	}
	r.reportDropped(ctx)
	_, err = p.claim(ctx, c, reply, c.desired)
	return reply, err
}

func (p *Parent) sameContent(a, b *unstructured.Unstructured) bool {
	return same(p.appliedFields(a), p.appliedFields(b))
}
