package store

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/rawjson"
)

// Options says what a Packer keeps.
type Options struct {
	Kind schema.GroupVersionKind
	// MetadataOnly keeps apiVersion, kind and metadata.
	MetadataOnly bool
	// Fields keeps these paths as well as those three. Default: the whole object.
	Fields [][]string
}

// Packer turns the objects of one watch into entries. It is safe for concurrent use.
type Packer struct {
	kind   schema.GroupVersionKind
	shape  rawjson.Shape
	secret bool

	mu sync.Mutex
	// current is weak: entries alone keep a dictionary alive.
	current weak.Pointer[dictionary]
	trial   trial
	// first holds hashes of the names of the first objects packed, until there are more than fewObjects.
	first []uint64
}

// fewObjects is how many objects a watch packs with the fixed dictionary. A learned one would cost about as much as
// it saves, and would make a small cache's size depend on the order of its events.
const fewObjects = 8

var nameSeed = maphash.MakeSeed()

// NewPacker returns a Packer, which costs a few hundred bytes.
func NewPacker(opts Options) *Packer {
	p := &Packer{kind: opts.Kind, secret: opts.Kind.GroupKind() == schema.GroupKind{Kind: "Secret"}}
	switch {
	case opts.MetadataOnly:
		p.shape = rawjson.PartialShape(opts.Kind, nil)
	case len(opts.Fields) > 0:
		p.shape = rawjson.PartialShape(opts.Kind, opts.Fields)
	default:
		p.shape = rawjson.WholeShape(opts.Kind)
	}
	return p
}

// Pack takes whatever rawjson.JSON takes, and leaves it unchanged. An Entry is returned as it is,
// because client-go may transform an object twice. Errors hold no more of an object than its name.
func (p *Packer) Pack(obj runtime.Object) (*Entry, error) {
	if e, ok := obj.(*Entry); ok {
		return e, nil
	}
	e, err := p.pack(obj)
	if err != nil {
		namespace, name, _, _ := rawjson.Identity(obj)
		return nil, fmt.Errorf("packing %s %s/%s: %w", p.kind.Kind, namespace, name, err)
	}
	return e, nil
}

func (p *Packer) pack(obj runtime.Object) (*Entry, error) {
	data, err := p.shape.JSON(obj)
	if err != nil {
		return nil, err
	}
	header, err := rawjson.ReadHeader(data)
	if err != nil {
		return nil, err
	}
	e := newEntry(header)
	e.plainSize = uint32(len(data))
	e.dictionary, e.body, err = p.compress(data, maphash.Comparable(nameSeed, [2]string{header.Namespace, header.Name}))
	return e, err
}

func (p *Packer) compress(data []byte, name uint64) (*dictionary, []byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.first) <= fewObjects && !slices.Contains(p.first, name) {
		p.first = append(p.first, name)
	}
	if p.secret || len(p.first) <= fewObjects {
		body, err := fixedDictionary.compress(data)
		return fixedDictionary, body, err
	}
	d := p.current.Value()
	if d == nil {
		d = newDictionary(data)
		p.current, p.trial = weak.Make(d), trial{}
	}
	body, err := d.compress(data)
	if err != nil {
		return nil, nil, err
	}
	winner, err := p.trial.observe(data, len(body))
	if winner != nil {
		p.current = weak.Make(winner)
	}
	if winner == nil || err != nil {
		return d, body, err
	}
	body, err = winner.compress(data)
	return winner, body, err
}

const (
	// A trial starts once the output since the last one is this many times the size of a dictionary,
	// which bounds the share of memory that new dictionaries can take.
	trialSpacing = 8
	// Each lost trial doubles the spacing, up to this many times.
	maxTrialBackoff = 4
	// trialLength is how many objects a trial compresses both ways.
	trialLength = 4
)

// trial keeps the dictionary up to date. Now and then an object becomes a rival dictionary, and replaces the current
// one if it packs the next few objects into two thirds of the space. So data that does not change shape keeps one
// dictionary, however often it is updated.
type trial struct {
	output int // bytes since the last trial
	losses int

	rival                    *dictionary
	objects                  int
	currentBytes, rivalBytes int
}

// observe records that the current dictionary packed data into size bytes. It returns a better dictionary, or nil.
func (t *trial) observe(data []byte, size int) (*dictionary, error) {
	if t.rival == nil {
		t.output += size
		if t.output >= min(len(data), maxDictionary)*trialSpacing<<t.losses {
			t.rival = newDictionary(data)
		}
		return nil, nil
	}
	body, err := t.rival.compress(data)
	if err != nil {
		return nil, err
	}
	t.objects++
	t.currentBytes += size
	t.rivalBytes += len(body)
	switch {
	case 3*t.rivalBytes > 2*t.currentBytes:
		*t = trial{losses: min(t.losses+1, maxTrialBackoff)}
	case t.objects == trialLength:
		winner := t.rival
		*t = trial{}
		return winner, nil
	}
	return nil, nil
}
