package store

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

const lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// expected does with maps what a Packer does with bytes.
func expected(obj map[string]any, fields [][]string) map[string]any {
	if metadata, ok := obj["metadata"].(map[string]any); ok {
		delete(metadata, "managedFields")
		annotations, _ := metadata["annotations"].(map[string]any)
		if _, ok := annotations[lastApplied]; ok {
			if delete(annotations, lastApplied); len(annotations) == 0 {
				delete(metadata, "annotations")
			}
		}
	}
	for key, value := range map[string]string{"apiVersion": "example.com/v1", "kind": "Widget"} {
		if text, _ := obj[key].(string); text == "" {
			obj[key] = value
		}
	}
	if len(fields) == 0 {
		return obj
	}
	kept, _ := keep(obj, append([][]string{{"apiVersion"}, {"kind"}, {"metadata"}}, fields...))
	return kept.(map[string]any)
}

func keep(value any, paths [][]string) (any, bool) {
	below := map[string][][]string{}
	for _, path := range paths {
		if len(path) == 0 {
			return value, true
		}
		below[path[0]] = append(below[path[0]], path[1:])
	}
	switch value := value.(type) {
	case map[string]any:
		out := map[string]any{}
		for key, rest := range below {
			if member, ok := value[key]; ok {
				if kept, ok := keep(member, rest); ok {
					out[key] = kept
				}
			}
		}
		return out, true
	case []any:
		out := make([]any, len(value))
		for i := range value {
			out[i], _ = keep(value[i], paths)
		}
		return out, true
	default:
		return nil, false
	}
}

// checkRoundTrip packs a document as it comes from the wire and as a map.
func checkRoundTrip(t *testing.T, p *Packer, text string, fields [][]string) {
	t.Helper()
	asMap, err := decode([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	fromMap := pack(t, p, &unstructured.Unstructured{Object: asMap})
	fromWire := pack(t, p, rawObject(t, text))
	want := expected(asMap, fields)
	wantContent(t, fromMap, want)
	wantContent(t, fromWire, want)
}

var (
	awkwardKeys = []string{"metadata", "managedFields", "annotations", lastApplied, "kind", "apiVersion", "name", "labels",
		"ownerReferences", "controller", "spec", "a", "b", "", `q"\`, "é😀"}
	awkwardScalars = []string{"9007199254740993", "-9223372036854775808", "123456789012345678901234567890", "1.0", "1E+400", "-0",
		"true", "false", "null", `""`, `"\u0000\n\/\\"`, `"\ud83d\ude00<&>"`, `"\"managedFields\":[}"`, `"managedFields"`}
)

// randomJSON writes objects with keys in any order, some of them escaped, and stray white space.
func randomJSON(r *rand.Rand, depth int, object bool) string {
	space := func() string { return []string{"", "", "", " ", "\n\t"}[r.IntN(5)] }
	var parts []string
	switch kind := r.IntN(6); {
	case object || depth > 0 && kind < 3:
		for _, i := range r.Perm(len(awkwardKeys))[:r.IntN(2*depth+3)] {
			name, _ := json.Marshal(awkwardKeys[i])
			if len(name) > 4 && name[1] < utf8.RuneSelf && r.IntN(4) == 0 {
				name = fmt.Appendf(nil, `"\u%04x%s`, name[1], name[2:])
			}
			parts = append(parts, space()+string(name)+space()+":"+space()+randomJSON(r, depth-1, false))
		}
		return "{" + strings.Join(parts, ",") + space() + "}"
	case depth > 0 && kind == 3:
		for range r.IntN(4) {
			parts = append(parts, space()+randomJSON(r, depth-1, false))
		}
		return "[" + strings.Join(parts, ",") + space() + "]"
	default:
		return awkwardScalars[r.IntN(len(awkwardScalars))]
	}
}

func TestWhatComesOutIsWhatWentIn(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 7))
	for range 30 {
		fields := make([][]string, r.IntN(3)*3)
		for i := range fields {
			for range 1 + r.IntN(3) {
				fields[i] = append(fields[i], awkwardKeys[r.IntN(len(awkwardKeys))])
			}
		}
		p := jsonPacker(Options{Kind: widgetKind, Fields: fields})
		for range 10 {
			checkRoundTrip(t, p, randomJSON(r, 4, true), fields)
		}
	}
}

func TestFields(t *testing.T) {
	p := jsonPacker(Options{Kind: widgetKind, Fields: [][]string{{"status", "phase"}, {"spec", "containers", "image"}}})
	e := pack(t, p, rawObject(t, `{"metadata":{"name":"a"},"data":1,"status":{"phase":"Up","ip":"x"},
		"spec":{"containers":[{"name":"c","image":"i"},{"name":"d"}],"phase":1}}`))
	want := `{"kind":"Widget","apiVersion":"example.com/v1","metadata":{"name":"a"},"status":{"phase":"Up"},"spec":{"containers":[{"image":"i"},{}]}}`
	if got := e.JSON(); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(full, "")
	f.Add(full, "spec.size")
	f.Add(`{"metadata":{"annotations":{"`+lastApplied+`":"x"},"managed\u0046ields":1},"spec":{"metadata":{"managedFields":2}}}`, "")
	f.Add(`{"a":[[{"b":18446744073709551616,"c":"\ud800"}],1],"metadata":null,"kind":7}`, "a.b")
	f.Add(`{"a":1,}`, "")
	f.Add(`[]`, "")
	f.Fuzz(func(t *testing.T, text, path string) {
		_, err := rawjson.Object([]byte(text))
		valid := json.Valid([]byte(text)) && strings.HasPrefix(strings.TrimSpace(text), "{")
		if valid != (err == nil) {
			t.Fatalf("encoding/json finds an object: %t; wire: %v", valid, err)
		}
		var fields [][]string
		if path != "" {
			fields = [][]string{strings.Split(path, ".")}
		}
		// A path through a repeated key or invalid UTF-8, neither of which a server sends, has no one meaning.
		if valid && (fields == nil || jsontext.Value(text).IsValid()) {
			p := jsonPacker(Options{Kind: widgetKind, Fields: fields})
			checkRoundTrip(t, p, text, fields)
			p.first = make([]uint64, fewObjects+1) // Now with a learned dictionary.
			checkRoundTrip(t, p, text, fields)
		}
	})
}
