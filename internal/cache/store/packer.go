package store

import (
	"hash/maphash"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

// Packer turns the objects of one watch into entries. It is safe for concurrent use.
type Packer struct {
	encode Encoder
	secret bool

	// siblings holds, for each controller, the entry that its other children are packed against.
	siblings *weakTable[Entry]

	mu         sync.Mutex
	dictionary learner
	// first holds hashes of the names of the first objects packed, until there are more than fewObjects.
	first []uint64
}

// fewObjects is how many objects a watch packs with the fixed dictionary. A learned one would cost about as much as
// it saves, and would make a small cache's size depend on the order of its events.
const fewObjects = 8

var seed = maphash.MakeSeed()

// NewPacker returns a Packer, which costs a few hundred bytes.
func NewPacker(kind schema.GroupVersionKind, encode Encoder) *Packer {
	return &Packer{encode: encode, secret: kind.GroupKind() == schema.GroupKind{Kind: "Secret"}, siblings: &weakTable[Entry]{}}
}

// Pack leaves the object unchanged. An Entry is returned as it is, because client-go may transform an object twice.
func (p *Packer) Pack(obj runtime.Object) (*Entry, error) {
	if e, ok := obj.(*Entry); ok {
		return e, nil
	}
	h, text, err := p.encode(obj)
	if err != nil {
		return nil, err
	}
	return p.pack(h, text), nil
}

func (p *Packer) pack(h rawjson.Header, text []byte) *Entry {
	e := newEntry(h)
	c := codecs.Get().(*codec)
	defer codecs.Put(c)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.first) <= fewObjects {
		if name := maphash.Comparable(seed, [2]string{h.Namespace, h.Name}); !slices.Contains(p.first, name) {
			p.first = append(p.first, name)
		}
	}
	switch {
	case p.secret || len(p.first) <= fewObjects:
		e.base, e.body = fixedDictionary, string(c.pack(e, fixedDictionary, text))
	case h.Controller == nil:
		p.dictionary.pack(c, e, text)
	default:
		p.packChild(c, e, text, maphash.String(seed, h.Controller.UID))
	}
	return e
}

// packChild packs an entry against a sibling, if that leaves much less than the dictionary does. Otherwise the entry
// becomes the base of the siblings that follow.
func (p *Packer) packChild(c *codec, e *Entry, text []byte, controller uint64) {
	sibling := p.siblings.get(controller)
	// A base outlives its object, so an entry must not hold its own earlier version, nor a sibling that takes more
	// memory than the entry's whole text.
	if sibling == nil || sibling.Name() == e.Name() || len(sibling.body) > len(text) {
		p.dictionary.pack(c, e, text)
		p.siblings.set(controller, e)
		return
	}
	body := string(c.pack(e, sibling, text))
	// The sibling's own size usually settles it, which saves packing twice.
	if !muchSmaller(len(body), len(sibling.body)) {
		if p.dictionary.pack(c, e, text); !muchSmaller(len(body), len(e.body)) {
			p.siblings.set(controller, e)
			return
		}
	}
	e.base, e.body = sibling, body
}
