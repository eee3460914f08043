package children

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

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

// undeclaredField finds the paths of unknown fields in the server's refusal of an apply.
var undeclaredField = regexp.MustCompile(`(?m)(?:^|\s)\.(\S.*?): field not declared in schema`)

// unknownFields returns an error if a strict child was refused for fields that its kind lacks.
func (c *child) unknownFields(refusal error) error {
	var paths []string
	for _, match := range undeclaredField.FindAllStringSubmatch(refusal.Error(), -1) {
		paths = append(paths, match[1])
	}
	if !c.strict || len(paths) == 0 {
		return nil
	}
	if c.sensitive {
		return fmt.Errorf(`it has a field that a %s lacks. The name is withheld, as it may come from a Secret; "watchwright plan" finds a misspelt one`, c.Kind)
	}
	return fmt.Errorf("a %s has no field %s", c.Kind, strings.Join(paths, " or "))
}

// create creates a child, and fails with AlreadyExists if its name is taken.
func (r *requests) create(ctx context.Context, c *child) (*unstructured.Unstructured, error) {
	reply := &unstructured.Unstructured{}
	opts := r.writeOptions(reply, false)
	opts.CreateOnly = true
	refusal := r.writer.Apply(ctx, r.owner.marked(c, nil, c.desired), opts)
	if !breaksSchema(c, refusal) {
		return reply, refusal
	}
	if err := c.unknownFields(refusal); err != nil {
		return nil, err
	}
	if err := r.writer.Create(ctx, r.owner.marked(c, nil, unclaimed), r.writeOptions(reply, false)); err != nil {
		return nil, err
	}
	r.warnNotApplied(ctx, c, refusal)
	_, err := r.claim(ctx, c, reply, c.desired)
	return reply, err
}

// warnNotApplied is how the user learns of a misspelt field in a child that is not strict, which any write but an apply drops.
func (r *requests) warnNotApplied(ctx context.Context, c *child, refusal error) {
	r.warn(ctx, "ApplyRefused", fmt.Errorf("%s was written without server-side apply, which refuses it: %w", c, c.redact(refusal)))
}

// update brings an existing child to its desired form, and returns the result. Where an apply cannot get there, it merges
// in the client and patches.
func (r *requests) update(ctx context.Context, c *child, live *unstructured.Unstructured, dryRun bool) (*unstructured.Unstructured, error) {
	if !dryRun {
		var err error
		if live, err = r.releaseReplicas(ctx, c, live); err != nil {
			return nil, err
		}
	}
	reply := &unstructured.Unstructured{}
	refusal := r.writer.Apply(ctx, r.owner.marked(c, live, c.desired), r.writeOptions(reply, dryRun))
	if !apierrors.IsInvalid(refusal) && !breaksSchema(c, refusal) {
		return reply, refusal
	}
	if err := c.unknownFields(refusal); err != nil {
		return nil, err
	}
	_, fields, err := r.readOwnership(ctx, c, live)
	if err != nil {
		return nil, err
	}
	fix := &repair{requests: r, child: c, live: live, want: r.owner.marked(c, live, unclaimed), owners: fields.root()}
	if err := fix.search(ctx); err != nil || dryRun {
		return fix.result, err
	}
	if annotation(live, desiredAnnotation) == c.desired && r.owner.sameContent(fix.result, live) {
		return live, nil
	}
	if reply, err = fix.send(ctx, false); err != nil {
		return nil, err
	}
	if breaksSchema(c, refusal) {
		r.warnNotApplied(ctx, c, refusal)
	}
	fix.reportDropped(ctx)
	_, err = r.claim(ctx, c, reply, c.desired)
	return reply, err
}

// refusesChange reports whether the server has refused an update for what it changes, so that a new object may still be accepted.
// Validation answers with 422. Admission may deny with any code: controller-runtime's webhooks use 403, and the default is 400.
func refusesChange(err error) bool {
	unauthorized := apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot patch resource ")
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) && !unauthorized || apierrors.IsBadRequest(err)
}

// mustReplace updates the child as a dry run. Only the server knows its defaults, and a wrong guess would delete a running
// Pod.
func (r *requests) mustReplace(ctx context.Context, c *child, live *unstructured.Unstructured) (bool, error) {
	after, err := r.update(ctx, c, live, true)
	if !refusesChange(err) {
		return err == nil && !r.owner.sameContent(after, live), err
	}
	// Either a field is immutable, or the desired object is invalid and could not replace the child. The server validates
	// and admits an object before it checks whether the name is taken, so AlreadyExists means success.
	err = r.writer.Create(ctx, r.owner.marked(c, nil, c.desired), r.writeOptions(&unstructured.Unstructured{}, true))
	if err == nil || apierrors.IsAlreadyExists(err) {
		return true, nil
	}
	return false, fmt.Errorf("it is left as it is, since its replacement is refused: %w", err)
}
