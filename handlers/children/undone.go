package children

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// writeKind tells apart the writes to one object that are counted separately.
type writeKind int

const (
	creation writeKind = iota
	childUpdate
	parentPatch
	parentStatus
)

// undoneError is the error of a write that is put off because someone else keeps undoing it.
type undoneError string

func (e undoneError) Error() string {
	return fmt.Sprintf("%s; it is now written at most every %s", string(e), repeatInterval)
}

func (p *Parent) writeKey(target engine.Ref, kind writeKind) uint64 {
	return maphash.Comparable(seed, struct {
		parent types.UID
		target engine.Key
		kind   writeKind
	}{p.owner.uid, target.Key(), kind})
}

// throttle calls write, unless its changes have been undone too often of late. write returns those that it has really made.
func (p *Parent) throttle(key uint64, changes []uint64, explain func() string, write func() ([]uint64, error)) error {
	contested, wait, cause := p.m.writes.check(key, changes, time.Now())
	if contested {
		if cause == "" {
			cause = explain()
			p.m.writes.setCause(key, cause)
		}
		// After a write too the parent is reconciled again, to take the report back if the other side has given up.
		if p.undone, p.retryAfter = cause, repeatInterval; wait > 0 {
			p.retryAfter = wait
			return undoneError(cause)
		}
	}
	made, err := write()
	if len(made) > 0 {
		p.m.writes.add(key, made, time.Now())
	}
	return err
}

// unlessUndone throttles a write that makes the changes of a JSON merge patch to the parent.
func (p *Parent) unlessUndone(ctx context.Context, kind writeKind, patch map[string]any, write func() error) error {
	changes := changesBy(nil, "", patch, p.Object.Object)
	explain := func() string { return p.api.whoUndoes(ctx, p.Ref, patch, changes[0].path, p.sensitive) }
	return p.throttle(p.writeKey(p.Ref, kind), hashes(changes), explain, func() ([]uint64, error) {
		if err := write(); err != nil {
			return nil, err
		}
		// A value that the server rewrites or drops differs every time, and nobody has undone it.
		lost := changesBy(nil, "", patch, p.Object.Object)
		return hashes(slices.DeleteFunc(changes, func(c change) bool { return slices.Contains(lost, c) })), nil
	})
}

func hashes(changes []change) []uint64 {
	out := make([]uint64, len(changes))
	for i, c := range changes {
		out[i] = c.hash()
	}
	return out
}

// unlessChildUndone throttles a write that brings a child to its desired form. live is nil for a create.
func (s *syncer) unlessChildUndone(ctx context.Context, c *child, live *unstructured.Unstructured, write func() (changed bool, err error)) error {
	kind, explain := creation, func() string { return "someone keeps deleting " + c.String() }
	if live != nil {
		kind, explain = childUpdate, func() string {
			path := ".metadata"
			if changes := changesBy(nil, "", c.body.Object, live.Object); len(changes) > 0 {
				path = changes[0].path
			}
			return s.api.whoUndoes(ctx, c.ref(), c.body.Object, path, c.sensitive)
		}
	}
	desired := []uint64{maphash.String(seed, c.desired)}
	return s.throttle(s.writeKey(c.ref(), kind), desired, explain, func() ([]uint64, error) {
		changed, err := write()
		if !changed {
			return nil, err
		}
		return desired, err
	})
}

// whoUndoes names a wanted field that another manager has taken, and that manager. A field that was removed has no manager,
// so then it names differing, and whoever else wrote the object last.
func (r *requests) whoUndoes(ctx context.Context, target engine.Ref, want map[string]any, differing string, sensitive bool) string {
	who, path := "someone", differing
	if meta, err := r.managedFields(ctx, target); err == nil {
		manager, taken := rival(meta.ManagedFields, r.owner.handler.fieldManager(), want)
		switch {
		case taken != "":
			who, path = fmt.Sprintf("the field manager %q", manager), taken
		case manager != "":
			who = fmt.Sprintf("someone, perhaps the field manager %q,", manager)
		}
	}
	path = strings.TrimPrefix(path, ".")
	if end := strings.IndexAny(path, ".["); sensitive && end > 0 {
		path = path[:end] // Keys can come from a Secret too.
	}
	return fmt.Sprintf("%s keeps changing %.200s of %s", who, path, target)
}
