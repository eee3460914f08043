package engine

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
)

// batchBytes is how much is packed into a real store before that is measured and dropped.
const batchBytes = 8 << 20

// estimate works out the size of a cache from the objects that it would hold, and keeps few of them.
type estimate struct {
	maxBytes int64
	// selects is nil if the cache holds every object.
	selects func(*metav1.ObjectMeta) bool
	objects int
	// forms has the cache as its watch asks for it and, if it can run over maxBytes, as metadata.
	forms []*form
}

type form struct {
	packer  *store.Packer
	batch   *store.Store
	dropped int64
}

func (f *form) bytes() int64 { return f.dropped + f.batch.Bytes() }

// newEstimate takes the namespaces of the scope, of which "" stands for all. match may be nil.
func newEstimate(scope cache.Scope, namespaces []string, match func(*metav1.ObjectMeta) bool) (*estimate, error) {
	e := &estimate{maxBytes: scope.MaxBytes}
	addForm := func(options store.Options) {
		e.forms = append(e.forms, &form{packer: store.NewPacker(scope.Kind, store.JSON(options)), batch: store.New()})
	}
	addForm(store.Options{Kind: scope.Kind, MetadataOnly: scope.MetadataOnly, Fields: scope.Keep})
	if scope.MaxBytes > 0 && !scope.MetadataOnly {
		addForm(store.Options{Kind: scope.Kind, MetadataOnly: true})
	}
	byLabel, err := labels.Parse(scope.Labels)
	if err != nil {
		return nil, err
	}
	byAnnotation, err := labels.Parse(scope.Annotations)
	if in := sets.New(namespaces...); scope.PerNamespace() || scope.Labels+scope.Annotations != "" || match != nil {
		e.selects = func(meta *metav1.ObjectMeta) bool {
			return in.HasAny("", meta.Namespace) && byLabel.Matches(labels.Set(meta.Labels)) &&
				byAnnotation.Matches(labels.Set(meta.Annotations)) && (match == nil || match(meta))
		}
	}
	return e, err
}

// add counts an object if the watch selects it. data is its JSON.
func (e *estimate) add(obj runtime.Object, data []byte) error {
	if e.selects != nil {
		if meta, err := rawjson.DecodeMeta(data); err != nil || !e.selects(meta) {
			return err
		}
	}
	return e.pack(obj)
}

func (e *estimate) pack(obj runtime.Object) error {
	e.objects++
	for _, f := range e.forms {
		entry, err := f.packer.Pack(obj)
		if err != nil {
			return err
		}
		if f.batch.Put(entry); f.batch.Bytes() > batchBytes {
			f.dropped, f.batch = f.bytes(), store.New()
		}
	}
	return nil
}

func (e *estimate) bytes() int64 { return e.forms[0].bytes() }

// state returns the one that maxBytes would put the watch in.
func (e *estimate) state() cache.State {
	switch {
	case e.maxBytes == 0 || e.bytes() <= e.maxBytes:
		return cache.Synced
	case e.forms[len(e.forms)-1].bytes() <= e.maxBytes:
		return cache.Degraded
	}
	return cache.Failed
}
