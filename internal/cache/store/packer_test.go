package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"weak"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

var (
	widgetKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}
	secretKind = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
)

func rawObject(t testing.TB, text string) *unstructured.Unstructured {
	t.Helper()
	obj, err := rawjson.Object([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return obj
}

func jsonPacker(opts Options) *Packer { return NewPacker(opts.Kind, JSON(opts)) }

func pack(t testing.TB, p *Packer, obj apiruntime.Object) *Entry {
	t.Helper()
	e, err := p.Pack(obj)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// decode keeps numbers as they were written.
func decode(data []byte) (out map[string]any, err error) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	err = d.Decode(&out)
	return out, err
}

func wantContent(t testing.TB, e *Entry, want map[string]any) {
	t.Helper()
	data := e.JSON()
	if got, err := decode(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("unpacked %s (%v)\nwant %v", data, err, want)
	}
}

const full = `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"a","namespace":"n","uid":"u","resourceVersion":"7",
	"creationTimestamp":"2026-01-02T03:04:05Z","deletionTimestamp":"2026-01-03T00:00:00Z","labels":{"app":"web","empty":""},
	"annotations":{"note":"kept","kubectl.kubernetes.io/last-applied-configuration":"hunter2"},"managedFields":[{"manager":"m"}],
	"ownerReferences":[{"apiVersion":"v1","kind":"Node","name":"x","uid":"1"},
		{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"web","uid":"2","controller":true}]},"spec":{"size":1}}`

func TestEveryInputGivesTheSameHeader(t *testing.T) {
	plain, partial := &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{}
	for _, into := range []any{plain, partial} {
		if err := json.Unmarshal([]byte(full), into); err != nil {
			t.Fatal(err)
		}
	}
	partial.TypeMeta = metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}
	p := jsonPacker(Options{Kind: widgetKind, MetadataOnly: true})
	for _, obj := range []apiruntime.Object{rawObject(t, full), plain, partial} {
		before := obj.DeepCopyObject()
		e := pack(t, p, obj)
		if !reflect.DeepEqual(obj, before) {
			t.Errorf("Pack changed its %T", obj)
		}
		owner, _ := e.Controller()
		got := fmt.Sprintln(e.Namespace(), e.Name(), e.UID(), e.Version(), e.Created(), e.Deleting(), owner)
		if want := "n a u 7 1767323045 true {apps ReplicaSet web 2}\n"; got != want {
			t.Errorf("%T: header %s, want %s", obj, got, want)
		}
		for text, want := range map[string]bool{"app=web,empty,!web": true, "app=db": false, "other": false} {
			if selector, err := labels.Parse(text); err != nil || selector.Matches(e.Labels()) != want {
				t.Errorf("%T: %q should match: %t (%v)", obj, text, want, err)
			}
		}
		m, err := e.Metadata()
		if err != nil || m.ManagedFields != nil || !reflect.DeepEqual(m.Annotations, map[string]string{"note": "kept"}) {
			t.Errorf("%T: metadata %+v, %v", obj, m, err)
		}
		data := e.JSON()
		if top, err := decode(data); err != nil || len(top) != 3 || top["apiVersion"] != "example.com/v1" || top["kind"] != "Widget" {
			t.Errorf("%T: unpacked %s, %v", obj, data, err)
		}
		if accessor, err := meta.Accessor(e); err != nil || accessor.GetName() != "a" || accessor.GetNamespace() != "n" {
			t.Errorf("%T: accessor %v, %v", obj, accessor, err)
		}
		if pack(t, p, e) != e {
			t.Error("an entry was packed again")
		}
	}
}

func TestBareObjectHasAnEmptyHeader(t *testing.T) {
	e := pack(t, jsonPacker(Options{Kind: widgetKind}), rawObject(t, `{"metadata":{"deletionTimestamp":null}}`))
	if _, owned := e.Controller(); owned || e.Created() != 0 || e.Deleting() || e.Name() != "" || e.Labels().Has("") {
		t.Errorf("entry = %+v", e)
	}
}

func TestErrorsHoldNoData(t *testing.T) {
	p := jsonPacker(Options{Kind: secretKind})
	_, err := p.Pack(&unstructured.Unstructured{Object: map[string]any{"data": json.Number("hunter2"), "x": math.NaN()}})
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("Pack: %v", err)
	}
	_, err = pack(t, p, rawObject(t, `{"metadata":{"creationTimestamp":"hunter2"}}`)).Metadata()
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("Metadata: %v", err)
	}
}

func noise(r *rand.Rand, n int) string {
	out := make([]byte, n)
	for i := range out {
		out[i] = byte('a' + r.IntN(26))
	}
	return string(out)
}

// widget is mostly the text that its common shares.
func widget(t testing.TB, r *rand.Rand, name int, common string) *unstructured.Unstructured {
	t.Helper()
	return rawObject(t, fmt.Sprintf(`{"metadata":{"name":"w%d"},"common":%q,"own":%q}`, name, common, noise(r, 100)))
}

func TestDictionaryFollowsDrift(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	p, s := jsonPacker(Options{Kind: widgetKind}), New()
	var previous weak.Pointer[Entry]
	for generation := range 2 {
		common := noise(r, 1000)
		// Many rounds of steady data, to reach the longest wait between trials.
		for i := range 1200 {
			s.Put(pack(t, p, widget(t, r, i%200, common)))
		}
		if size := s.Bytes() / 200; size > 400 || len(s.bases.items) != 1 {
			t.Fatalf("generation %d: %d bytes an object, %d dictionaries", generation, size, len(s.bases.items))
		}
		liveHeap()
		if previous.Value() != nil {
			t.Fatalf("generation %d: the last one's dictionary is still alive", generation)
		}
		previous = p.dictionary.current
	}
	runtime.KeepAlive(s)
}

// Long-lived entries among short-lived ones must not each keep a dictionary of their own.
func TestChurnAloneKeepsOneDictionary(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	p, s, common := jsonPacker(Options{Kind: widgetKind}), New(), noise(r, 1000)
	for i := range 1000 {
		s.Put(pack(t, p, widget(t, r, i/50, common)))
	}
	if n := len(s.bases.items); n != 1 {
		t.Errorf("%d dictionaries, want one", n)
	}
}

func TestSecretsAreNeverBases(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	password := noise(r, 500)
	for _, opts := range []Options{{Kind: secretKind}, {Kind: secretKind, MetadataOnly: true}, {Kind: secretKind, Fields: [][]string{{"data"}}}} {
		p := jsonPacker(opts)
		for i := range 60 {
			e := pack(t, p, rawObject(t, fmt.Sprintf(`{"metadata":{"name":"s%d","annotations":{"a":%[2]q},
				"ownerReferences":[{"uid":"1","controller":true}]},"data":{"p":%[2]q}}`, i, password)))
			if e.base != fixedDictionary || p.dictionary.rival != nil || len(p.siblings.values.items) > 0 {
				t.Fatalf("%+v: Secret %d has or is a base", opts, i)
			}
		}
	}
}

// learningPacker is past its first few objects, so the next one becomes its dictionary.
func learningPacker() *Packer {
	p := jsonPacker(Options{Kind: widgetKind})
	p.first = make([]uint64, fewObjects+1)
	return p
}

func TestLargeObjects(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	p := learningPacker()
	for _, size := range []int{maxDictionary, 0, maxBlock - 80, 2 * maxBlock, 1 << 20, 1} {
		want := map[string]any{"apiVersion": "v1", "kind": "Widget", "data": strings.Repeat(noise(r, size/2), 2)}
		wantContent(t, pack(t, p, &unstructured.Unstructured{Object: want}), want)
	}
}

// Packers share codecs, so each must load its own base.
func TestConcurrentPackers(t *testing.T) {
	packers := []*Packer{learningPacker(), learningPacker(), jsonPacker(Options{Kind: secretKind})}
	var wg sync.WaitGroup
	for worker := range uint64(4) {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(5, worker))
			common := noise(r, 500)
			for range 40 {
				want := fmt.Sprintf(`{"apiVersion":"v1","kind":"K","x":%q}`, common+noise(r, 50))
				obj, _ := rawjson.Object([]byte(want))
				e, err := packers[r.IntN(len(packers))].Pack(obj)
				if err != nil {
					t.Error(err)
					return
				}
				if got := e.JSON(); string(got) != want {
					t.Errorf("unpacked %s, want %s", got, want)
				}
			}
		})
	}
	wg.Wait()
}

func BenchmarkPack(b *testing.B) {
	for _, watches := range []int{1, 4} {
		b.Run(fmt.Sprint("watches=", watches), func(b *testing.B) {
			r := rand.New(rand.NewPCG(6, 6))
			common, s := noise(r, 4000), make([]*Entry, watches)
			packers := make([]*Packer, watches)
			for i := range packers {
				packers[i] = learningPacker()
				s[i] = pack(b, packers[i], widget(b, r, 0, common))
			}
			obj := widget(b, r, 1, common)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				s[i%watches] = pack(b, packers[i%watches], obj)
			}
		})
	}
}
