// Package declared makes and updates the CRDs of the kinds that a spec declares. It never deletes one, never writes another
// owner's, and makes no change that could invalidate or drop what is stored.
package declared

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/internal/kinds"
)

const (
	// settleTime is the wait for the API servers to load a changed schema, which they do not report. Objects that were listed
	// before that would lack its new defaults.
	settleTime     = time.Second
	requestTimeout = 10 * time.Second
	minDelay       = 50 * time.Millisecond
	maxDelay       = 10 * time.Second
)

var resource = kinds.Resource{Kind: crd.Kind, Plural: "customresourcedefinitions"}

// refusal is an error that only an edit of the spec or of the CRD can end.
type refusal struct{ error }

var (
	errNotEstablished = errors.New("it is not established yet")
	errSuperseded     = errors.New("the spec has changed")
)

// Kinds holds the CRDs of one version of a spec. It is safe for concurrent use.
type Kinds struct {
	conn *connection.Connection
	crds []*crd.Definition

	// mu is held during an attempt, so that a spec's watches share one.
	mu sync.Mutex
	// inPlace says that an attempt has succeeded, and changed that one has found a CRD that was changed, by whichever replica.
	inPlace, changed bool
}

// New returns nil for no CRDs. It sends no request.
func New(conn *connection.Connection, crds []*crd.Definition) *Kinds {
	if len(crds) == 0 {
		return nil
	}
	return &Kinds{conn: conn, crds: crds}
}

// Same reports whether both hold equal CRDs.
func (k *Kinds) Same(other *Kinds) bool {
	if k == nil || other == nil {
		return k == other
	}
	return digest(k.crds) == digest(other.crds)
}

// SchemaOf identifies the schema of a kind. It is empty for one that is not declared.
func (k *Kinds) SchemaOf(kind schema.GroupVersionKind) string {
	for i := 0; k != nil && i < len(k.crds); i++ {
		if k.crds[i].Defines() == kind {
			return digest(k.crds[i].Schema())
		}
	}
	return ""
}

func digest(value any) string {
	data, _ := json.Marshal(value) // A CRD holds only what JSON can.
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// Check calls refuse for each CRD, by its index, that must not or cannot be written. It changes nothing. It passes over a request
// that fails, because [Kinds.Await] checks again.
func (k *Kinds) Check(ctx context.Context, refuse func(index int, err error)) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for i := range k.crds {
		live, write, err := k.compare(ctx, k.crds[i])
		if write {
			err = k.apply(ctx, k.crds[i], live, true)
		}
		if errors.As(err, &refusal{}) {
			refuse(i, fmt.Errorf("CRD %s: %w", k.crds[i].Name, err))
		}
	}
}

// Await returns true once every CRD is in place and served, and false if ctx ends first. It reports why it is still waiting.
// A process that does not lead waits for the one that does. While superseded is true it writes nothing, because that could undo
// what a later version of the spec has written.
func (k *Kinds) Await(ctx context.Context, superseded func() bool, report func(cache.Status)) bool {
	for delay := minDelay; k != nil; delay = min(2*delay, maxDelay) {
		err := errSuperseded
		if !superseded() {
			err = k.attempt(ctx)
		}
		switch {
		case err == nil:
			return true
		case errors.As(err, &refusal{}):
			report(cache.Status{State: cache.Failed, Reason: err.Error()})
		case apierrors.IsForbidden(err):
			report(cache.Status{State: cache.Forbidden, Reason: err.Error()})
		case delay > time.Second:
			// Until then it is most likely a race with another replica, or with the election.
			report(cache.Status{State: cache.Syncing, Reason: err.Error()})
		}
		if !async.Sleep(ctx, delay) {
			return false
		}
	}
	return true
}

func (k *Kinds) attempt(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.inPlace {
		return nil
	}
	var errs []error
	for _, want := range k.crds {
		if err := k.put(ctx, want); err != nil {
			errs = append(errs, fmt.Errorf("CRD %s: %w", want.Name, err))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	k.inPlace = !k.changed || async.Sleep(ctx, settleTime)
	return ctx.Err()
}

// put returns nil only for a CRD that it has read, and found to be served as the spec declares it.
func (k *Kinds) put(ctx context.Context, want *crd.Definition) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	live, write, err := k.compare(ctx, want)
	if write {
		// Only the list of owners differs otherwise, which is not worth waiting for.
		if err = k.apply(ctx, want, live, false); live != nil && want.SameSpec(live) {
			err = nil
		} else if err == nil {
			err = errNotEstablished
		}
	}
	if err != nil {
		return err
	}
	if names := meta.FindStatusCondition(live.Status.Conditions, "NamesAccepted"); names != nil && names.Status == metav1.ConditionFalse {
		return refusal{errors.New(names.Message)}
	}
	if k.changed = k.changed || live.Generation > 1; !meta.IsStatusConditionTrue(live.Status.Conditions, "Established") {
		return errNotEstablished
	}
	return nil
}

// compare reads a CRD, which is nil if there is none, and reports whether want is to be written over it.
func (k *Kinds) compare(ctx context.Context, want *crd.Definition) (live *crd.Definition, write bool, err error) {
	reply, err := k.conn.Clients.Dynamic.Resource(resource.GVR()).Get(ctx, want.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// A second CRD for the kind would never be served, and never be deleted.
		if served, err := k.conn.Kinds.Resolve(ctx, want.Defines()); err == nil && served.Plural != want.Spec.Names.Plural {
			return nil, false, refusal{fmt.Errorf("the cluster already serves the kind %s, as %s", served.Kind.Kind, served.GVR().GroupResource())}
		}
		return nil, true, nil
	} else if err != nil {
		return nil, false, err
	}
	data, err := rawjson.JSON(reply)
	if err != nil {
		return nil, false, err
	}
	live = &crd.Definition{}
	// Another's CRD can have a schema that the type has no room for.
	unreadable := json.Unmarshal(data, live)
	switch same := unreadable == nil && want.SameSpec(live); {
	case live.DeletionTimestamp != nil && same:
		return live, false, nil // Its objects may be waiting for the finalizers of this spec's handlers.
	case live.DeletionTimestamp != nil:
		return live, false, errors.New("it is being deleted")
	case same:
		return live, want.Owns(live) && live.Annotations[crd.OwnerAnnotation] != want.Annotations[crd.OwnerAnnotation], nil
	case !want.Owns(live):
		return live, false, refusal{fmt.Errorf(`it differs from the declared kind and is not this spec's, so it is left alone. To hand it over, run `+
			`kubectl annotate --overwrite crd %s %s=%q`, want.Name, crd.OwnerAnnotation, want.Annotations[crd.OwnerAnnotation])}
	case unreadable != nil:
		return live, false, refusal{fmt.Errorf("its schema cannot be compared with the declared one: %w", unreadable)}
	}
	if err := want.CheckChange(live); err != nil {
		return live, false, refusal{fmt.Errorf("the change could invalidate or drop what is stored: %w", err)}
	}
	return live, true, nil
}

// apply writes only over the version that was compared. Unlike a create, an apply can be limited to one name by RBAC.
func (k *Kinds) apply(ctx context.Context, want, live *crd.Definition, dryRun bool) error {
	body := *want
	// No object has this version. The server ignores it when it creates, and otherwise answers with a conflict.
	if body.ResourceVersion = "1"; live != nil {
		body.ResourceVersion = live.ResourceVersion
	}
	if dryRun { // A standby must learn of a refusal too, or it would give up the last good version.
		ctx = connection.WithoutLeadership(ctx)
	}
	target := connection.Target{Resource: resource, Name: want.Name}
	err := k.conn.WriteJSON(ctx, connection.Request{Target: target, PatchType: types.ApplyYAMLPatchType, DryRun: dryRun}, body)
	if apierrors.IsInvalid(err) {
		return refusal{err}
	}
	return err
}
