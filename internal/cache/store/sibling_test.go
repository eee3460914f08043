package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

func childMeta(name, controller string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{UID: types.UID(controller), Controller: new(true)}}}
}

func packChild(t testing.TB, p *Packer, name, controller, text string) *Entry {
	t.Helper()
	e := p.pack(rawjson.HeaderOf(childMeta(name, controller)), []byte(text))
	if got, _ := e.Unpack([]byte("x")); string(got) != "x"+text {
		t.Fatalf("unpacked %q, want %q", got[1:], text)
	}
	return e
}

func TestABaseLivesAndIsCountedForAsLongAsItIsUsed(t *testing.T) {
	r := rand.New(rand.NewPCG(10, 10))
	p, s, common := learningPacker(), New(), noise(r, 10_000)
	s.Put(packChild(t, p, "other", "0", noise(r, 100)))
	s.Put(packChild(t, p, "a", "1", common+"a"))
	before, base := s.Bytes(), weak.Make(s.Get("", "a"))
	s.Put(packChild(t, p, "b", "1", common+"b"))
	if grown := s.Bytes() - before; grown > 200 {
		t.Errorf("a sibling took %d bytes", grown)
	}

	s.Delete("", "a")
	liveHeap()
	if got := s.Get("", "b").JSON(); string(got) != common+"b" || s.Bytes() < before {
		t.Errorf("with the base deleted, the store has %d bytes, and had %d. The sibling is %.20q", s.Bytes(), before, got)
	}
	s.Delete("", "b")
	liveHeap()
	p.siblings.mu.Lock()
	defer p.siblings.mu.Unlock()
	if base.Value() != nil || s.Bytes() > 2000 || len(p.siblings.values.items) != 1 {
		t.Errorf("with both deleted, the store has %d bytes and the packer %d controllers", s.Bytes(), len(p.siblings.values.items))
	}
	runtime.KeepAlive(s)
}

func TestASiblingIsABaseOnlyWhereThatSavesMemory(t *testing.T) {
	r := rand.New(rand.NewPCG(11, 11))
	common := noise(r, 2000)
	for name, c := range map[string]struct {
		name, text string
		want       bool
	}{
		"a replica":         {"b", common + "b", true},
		"a grown replica":   {"b", common + noise(r, 2000), true},
		"its next version":  {"a", common + "b", false},
		"nothing in common": {"b", noise(r, 2000), false},
		"a small part":      {"b", common[:100], false},
	} {
		p := learningPacker()
		other := packChild(t, p, "other", "0", noise(r, 100))
		first := packChild(t, p, "a", "1", common)
		if got := packChild(t, p, c.name, "1", c.text).base == first; got != c.want {
			t.Errorf("%s is packed against its sibling: %t", name, got)
		}
		runtime.KeepAlive(other)
	}
}

// The count must not depend on the order in which bases and their siblings came and went.
func TestBytesFollowsSiblings(t *testing.T) {
	r := rand.New(rand.NewPCG(12, 12))
	p, s := learningPacker(), New()
	commons := []string{noise(r, 500), noise(r, 500), noise(r, 500)}
	var all []*Entry
	for range 1000 {
		switch id := r.IntN(12); r.IntN(4) {
		case 0:
			s.Delete("", fmt.Sprint(id))
		case 1:
			if len(all) > 0 {
				s.Put(all[r.IntN(len(all))])
			}
		default:
			all = append(all, packChild(t, p, fmt.Sprint(id), fmt.Sprint(id%3), commons[id%3]+noise(r, 20)))
			s.Put(all[len(all)-1])
		}
		fresh := New()
		for _, e := range s.List("") {
			fresh.Put(e)
		}
		own := func(s *Store) int64 {
			if names := s.namespaces.items[""]; names != nil {
				return s.bytes - names.size()
			}
			return s.bytes
		}
		if own(s) != own(fresh) {
			t.Fatalf("counted %d bytes, and %d for the same entries in a new store", own(s), own(fresh))
		}
	}
}

func TestADecodedObjectGivesTheSameHeader(t *testing.T) {
	plain := &unstructured.Unstructured{}
	if err := plain.UnmarshalJSON([]byte(full)); err != nil {
		t.Fatal(err)
	}
	p := jsonPacker(Options{Kind: widgetKind})
	packed := p.pack(rawjson.HeaderOf(plain), nil)
	if want := pack(t, p, plain); packed.identity != want.identity || packed.sharedMeta != want.sharedMeta {
		t.Errorf("got the header %+v, want %+v", packed, want)
	}
}

// checkDelta packs three texts, each against the one before.
func checkDelta(t *testing.T, dictionary, sibling, text []byte) {
	t.Helper()
	c, base := new(codec), newDictionary(dictionary)
	for _, want := range [][]byte{sibling, text} {
		e := &Entry{identity: string(want[len(want)/2:]), sharedMeta: &sharedMeta{}, base: base}
		e.body = string(c.pack(e, base, want))
		if text, _ := c.text(e); !bytes.Equal(text, want) || !bytes.Equal(e.JSON(), want) {
			t.Fatalf("unpacked %q, want %q", e.JSON(), want)
		}
		base = e
	}
}

func TestRandomEditsUnpack(t *testing.T) {
	r := rand.New(rand.NewPCG(13, 13))
	edit := func(text []byte) []byte {
		text = bytes.Clone(text)
		for range r.IntN(30) {
			from := r.IntN(len(text) + 1)
			to := min(from+r.IntN(80), len(text))
			other := r.IntN(len(text) + 1)
			with := []string{noise(r, to-from), noise(r, r.IntN(90)), string(text[other:min(other+40, len(text))]), strings.Repeat(noise(r, 2), r.IntN(200))}
			text = slices.Replace(text, from, to, []byte(with[r.IntN(len(with))])...)
		}
		return text
	}
	for range 200 {
		dictionary := []byte(noise(r, r.IntN(1<<r.IntN(18))))
		sibling := edit(dictionary)
		checkDelta(t, dictionary, sibling, edit(sibling))
	}
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte(""), []byte(""), []byte(""))
	f.Add([]byte(full), []byte(strings.ReplaceAll(full, "web", "db")), []byte(strings.ReplaceAll(full, `"a"`, `"b"`)))
	f.Add([]byte("abcd"), bytes.Repeat([]byte("abcd"), 200), []byte(noise(rand.New(rand.NewPCG(1, 1)), 600)))
	f.Fuzz(checkDelta)
}
