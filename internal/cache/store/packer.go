package store

import (
	"cmp"
	"hash/maphash"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

// Packer turns the objects of one watch into entries. It is safe for concurrent use.
type Packer struct {
	encode Encoder
	secret bool
	// spill takes the bodies for which memory has no room. room is what is left of that, in bytes.
	spill *Spill
	room  *atomic.Int64

	// siblings holds, for each controller, the entry that its other children are packed against.
	siblings *WeakTable[uint64, Entry]

	mu         sync.Mutex
	dictionary learner
	// first holds hashes of the names of the first objects packed, until there are more than fewObjects.
	first []uint64
}

// fewObjects is how many objects a watch packs with the fixed dictionary. A learned one would cost about as much as
// it saves, and would make a small cache's size depend on the order of its events.
const fewObjects = 8

const (
	// memoryBudget is how many bytes of bodies a packer keeps in memory. Each has its own, so that a kind with many
	// objects does not push a small one into the file.
	memoryBudget = 1 << 20
	// A body under minSpilled takes no more memory than its place in a file would. One over maxKept would use up the budget.
	minSpilled, maxKept = 128, 16 << 10
)

var seed = maphash.MakeSeed()

// NewPacker returns a Packer, which costs a few hundred bytes.
func NewPacker(kind schema.GroupVersionKind, encode Encoder) *Packer {
	return &Packer{encode: encode, secret: kind.GroupKind() == schema.GroupKind{Kind: "Secret"}, siblings: &WeakTable[uint64, Entry]{}}
}

// SpillTo makes the packer hold bodies in a file, if that is not nil, once they take a small budget of memory. That is at
// most a quarter of maxBytes, unless maxBytes is zero. It must be called before Pack.
func (p *Packer) SpillTo(file *Spill, maxBytes int64) {
	if file == nil {
		return
	}
	p.spill, p.room = file, new(atomic.Int64)
	if p.room.Store(memoryBudget); maxBytes > 0 {
		p.room.Store(min(memoryBudget, maxBytes/4))
	}
}

// place returns the entry itself, or one whose body is in the file. The caller must hold p.mu.
func (p *Packer) place(c *codec, e *Entry) *Entry {
	size, room := int64(len(e.body)), p.room
	if p.spill == nil || size < minSpilled {
		return e
	}
	if size > maxKept || size > room.Load() {
		return cmp.Or(p.spill.write(c, e), e)
	}
	room.Add(-size)
	runtime.AddCleanup(e, func(size int64) { room.Add(size) }, size)
	return e
}

// Pack leaves the object unchanged. An Entry is returned as it is, because client-go may transform an object twice.
func (p *Packer) Pack(obj apiruntime.Object) (*Entry, error) {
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
		// A body that goes to the file needs no copy.
		e.base, e.body = fixedDictionary, stringOf(c.pack(e, fixedDictionary, text))
		e = p.place(c, e)
		e.body = strings.Clone(e.body)
		return e
	case h.Controller == nil:
		p.dictionary.pack(c, e, text)
	default:
		controller := maphash.String(seed, h.Controller.UID)
		if isBase := p.packChild(c, e, text, controller); isBase {
			if e = p.place(c, e); e.spilled() == nil {
				p.siblings.Set(controller, e)
			}
			return e
		}
	}
	return p.place(c, e)
}

// packChild packs an entry against a sibling, if that leaves much less than the dictionary does. Otherwise the entry
// can be the base of the siblings that follow.
func (p *Packer) packChild(c *codec, e *Entry, text []byte, controller uint64) (isBase bool) {
	sibling := p.siblings.Get(controller)
	// A base outlives its object, so an entry must not hold its own earlier version, nor a sibling that takes more
	// memory than the entry's whole text.
	if sibling == nil || sibling.Name() == e.Name() || len(sibling.body) > len(text) {
		p.dictionary.pack(c, e, text)
		return true
	}
	body := string(c.pack(e, sibling, text))
	// The sibling's own size usually settles it, which saves packing twice.
	if !muchSmaller(len(body), len(sibling.body)) {
		if p.dictionary.pack(c, e, text); !muchSmaller(len(body), len(e.body)) {
			return true
		}
	}
	e.base, e.body = sibling, body
	return false
}
