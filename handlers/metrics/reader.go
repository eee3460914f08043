package metrics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

// reader reads as much of an object as the handler's watches keep, so that their caches can always answer.
type reader struct {
	client *engine.Client
	kinds  map[schema.GroupKind]kept
}

// kept is what all the watches of one kind keep. With no fields and not metadataOnly, that is the whole object.
type kept struct {
	metadataOnly bool
	fields       []string
}

func newReader(setup engine.Setup) (reader, error) {
	byKind := map[schema.GroupKind][]watchconfig.Watch{}
	var errs []error
	for _, w := range setup.Watches() {
		if w.Owner != nil {
			errs = append(errs, fmt.Errorf("the watch %s has an owner, but a gauge reads only the watched object; watch %s itself", w.Name, w.Owner.Kind))
		}
		kind := w.GroupVersionKind().GroupKind()
		byKind[kind] = append(byKind[kind], w)
	}
	r := reader{client: setup.Client, kinds: map[schema.GroupKind]kept{}}
	for kind, watches := range byKind {
		r.kinds[kind] = keptByAll(slices.Concat(watches, byKind[wholeGroup(kind)]))
	}
	return r, errors.Join(errs...)
}

func wholeGroup(kind schema.GroupKind) schema.GroupKind {
	return schema.GroupKind{Group: kind.Group, Kind: kinds.Wildcard}
}

func (r reader) kept(kind schema.GroupKind) (k kept, watched bool) {
	if k, watched = r.kinds[kind]; !watched {
		k, watched = r.kinds[wholeGroup(kind)]
	}
	return k, watched
}

// keptByAll relies on the spec's validation for the syntax of the fields.
func keptByAll(watches []watchconfig.Watch) (k kept) {
	for _, w := range watches {
		if k.metadataOnly = k.metadataOnly || w.MetadataOnly; len(w.Fields) > 0 {
			k.fields = append(append(k.fields, "metadata"), w.Fields...)
		}
	}
	for _, w := range watches {
		if paths, _ := fieldpath.ParseAll(w.Fields); len(paths) > 0 {
			k.fields = slices.DeleteFunc(k.fields, func(field string) bool {
				path, _ := fieldpath.Parse(field)
				return !fieldpath.Within(path, paths)
			})
		}
	}
	return k
}

func (r reader) readsSecrets() bool {
	k, watched := r.kinds[schema.GroupKind{Kind: "Secret"}]
	return watched && !k.metadataOnly
}

// selected returns nil if none of the handler's watches selects the object, although another cache may hold it.
func (r reader) selected(ctx context.Context, ref engine.Ref) (json.RawMessage, error) {
	k, watched := r.kept(ref.Kind.GroupKind())
	if !watched {
		return nil, nil // A watch that a reload has changed still queued this key.
	}
	object, err := r.read(ctx, ref, k)
	if err != nil {
		return nil, err
	}
	if selected, err := r.client.Selected(ctx, ref); !selected {
		return nil, err
	}
	return object, nil
}

// read trusts a miss, because an object that a watch's cache lacks has no series, whether or not it exists.
func (r reader) read(ctx context.Context, ref engine.Ref, k kept) (object json.RawMessage, err error) {
	if !k.metadataOnly {
		err = r.client.Get(ctx, ref, &object, engine.TrustMiss(), engine.Fields(k.fields...))
		return object, err
	}
	meta, err := r.client.GetMetadata(ctx, ref, engine.TrustMiss())
	if err != nil {
		return nil, err
	}
	apiVersion, kind := ref.Kind.ToAPIVersionAndKind()
	return json.Marshal(metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}, ObjectMeta: *meta})
}
