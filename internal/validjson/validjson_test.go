package validjson

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

type (
	inner struct {
		A string `json:"a"`
		B *int8  `json:"b,omitempty"`
	}
	// Inner is exported so that a pointer to it can be embedded.
	Inner inner

	// everything has a field of each sort that is decoded here, and of each that is left to apimachinery.
	everything struct {
		inner    `json:",inline"`
		Untagged bool
		Skipped  string                     `json:"-"`
		Self     *everything                `json:"self"`
		List     []everything               `json:"list"`
		Map      map[string]*inner          `json:"map"`
		Any      any                        `json:"any"`
		Bytes    []byte                     `json:"bytes"`
		Time     metav1.Time                `json:"time"`
		Times    []*metav1.Time             `json:"times"`
		Raw      json.RawMessage            `json:"raw"`
		Port     intstr.IntOrString         `json:"port"`
		Number   json.Number                `json:"number"`
		Float    float32                    `json:"float"`
		Array    [2]uint                    `json:"array"`
		ByInt    map[int]string             `json:"byInt"`
		Address  netip.Addr                 `json:"address"`
		Pointer  struct{ *Inner }           `json:"pointer"`
		Promoted struct{ metav1.MicroTime } `json:"promoted"`
		Quoted   struct {
			B int `json:"b,string"`
		} `json:"quoted"`
		Shadow struct {
			inner
			C string `json:"a"`
		} `json:"shadow"`
	}

	// keeper breaks the rule that an Unmarshaler copies what it keeps.
	keeper struct{ data []byte }
)

func (k *keeper) UnmarshalJSON(data []byte) error {
	k.data = data
	return nil
}

func agree[T any](t *testing.T, data []byte) (fits bool) {
	t.Helper()
	var got, want T
	input := bytes.Clone(data)
	gotErr, wantErr := Unmarshal(input, &got), kjson.Unmarshal(data, &want)
	clear(input)
	if fmt.Sprint(gotErr) != fmt.Sprint(wantErr) || !reflect.DeepEqual(got, want) {
		t.Fatalf("%s\n got %+v (%v)\nwant %+v (%v)", data, got, gotErr, want, wantErr)
	}
	return wantErr == nil
}

func agreeOnAll(t *testing.T, data []byte) (fits bool) {
	t.Helper()
	agree[any](t, data)
	agree[map[string]any](t, data)
	agree[map[string]keeper](t, data)
	agree[unstructured.Unstructured](t, data)
	agree[metav1.PartialObjectMetadata](t, data)
	agree[corev1.Secret](t, data)
	return agree[everything](t, data)
}

const pod = `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"a","Name":"b","creationTimestamp":"2026-01-02T03:04:05Z","labels":{"k":"\u00e9\\"}},
	"spec":{"containers":[{"name":"c","args":[],"resources":{"limits":{"cpu":"100m"}},"readinessProbe":{"httpGet":{"port":80}}}],"hostPID":true},
	"status":{"startTime":null,"unknown":[{"}":"\"]"}]}}`

func TestCommonTypesAreDecodedHere(t *testing.T) {
	decodedHere[corev1.Pod](t)
	decodedHere[unstructured.Unstructured](t)
}

func decodedHere[T any](t *testing.T) {
	t.Helper()
	agree[T](t, []byte(pod))
	stock := testing.AllocsPerRun(10, func() { _ = kjson.Unmarshal([]byte(pod), new(T)) })
	if ours := testing.AllocsPerRun(10, func() { _ = Unmarshal([]byte(pod), new(T)) }); ours >= stock {
		t.Errorf("%T: %v allocations, and apimachinery makes %v", new(T), ours, stock)
	}
}

func TestAnUnstructuredNeedsAKind(t *testing.T) {
	for text, want := range map[string]bool{
		`{"kind":"A"}`: true, `{"kind":"AList","apiVersion":"a/v1","items":[{}]}`: true, `{"kind":"","kind":"A"}`: true,
		`{"apiVersion":"v1"}`: false, `{"kind":1}`: false, `{"kind":"A","apiVersion":"a/b/c"}`: false, `{"kind":"A","n":1e400}`: false, `null`: false,
	} {
		if fits := agree[unstructured.Unstructured](t, []byte(text)); fits != want {
			t.Errorf("%s fits: %t", text, fits)
		}
		agree[[]*unstructured.Unstructured](t, []byte("["+text+"]"))
	}
}

func TestSelect(t *testing.T) {
	const document = `{"a": {"b": {"c": 1, "d": 2}, "list": [{"x": 1, "y": 2}], "text": "t", "null": null}, "e\u0073caped": 3, "other": {}}`
	for paths, want := range map[string]string{
		"a.b.c":                      `{"a":{"b":{"c":1}}}`,
		"a.b.c a.b":                  `{"a":{"b":{"c":1,"d":2}}}`,
		"a.absent.x absent":          `{"a":{}}`,
		"a.list.x a.text.x a.null.x": `{"a":{"list":[{"x":1,"y":2}],"null":null,"text":"t"}}`,
		"escaped":                    `{"escaped":3}`,
	} {
		var split [][]string
		for path := range strings.FieldsSeq(paths) {
			split = append(split, strings.Split(path, "."))
		}
		if got, err := json.Marshal(Select([]byte(document), split)); string(got) != want {
			t.Errorf("%s: got %s, %v; want %s", paths, got, err, want)
		}
	}
}

func TestTheTargetIsReplaced(t *testing.T) {
	got := inner{A: "old", B: new(int8(1))}
	if err := Unmarshal([]byte(`{"a":"new"}`), &got); err != nil || got != (inner{A: "new"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if Unmarshal([]byte(`{}`), got) == nil || Unmarshal([]byte(`{}`), (*inner)(nil)) == nil {
		t.Error("decoded into something that cannot be set")
	}
}

var (
	names = strings.Fields(`a A \u0061 b Untagged untagged Skipped - self list map any bytes time times raw port number float array byInt
		address pointer promoted quoted shadow 1 \"é`)
	scalars = strings.Fields(`null null true false 0 -0 1 300 1.0 1e2 1e400 9007199254740993 99999999999999999999 "" "1" "YQ==" "::1" "\\"
		"\ud800\n\"" "2026-01-02T03:04:05+01:00" "2026-01-02T03:04:05.000001Z" {} []` + " \"\xff\"")
)

func randomJSON(r *rand.Rand, depth int) string {
	parts, space := make([]string, 1+r.IntN(2)), []string{"", "", " \n"}[r.IntN(3)]
	kind := r.IntN(5)
	if depth == 0 || depth < 3 && kind < 2 {
		return scalars[r.IntN(len(scalars))]
	}
	for i := range parts {
		if parts[i] = space + randomJSON(r, depth-1) + space; kind != 2 {
			parts[i] = `"` + names[r.IntN(len(names))] + `"` + space + ":" + parts[i]
		}
	}
	if kind == 2 {
		return "[" + strings.Join(parts, ",") + "]"
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func TestAgreesWithApimachinery(t *testing.T) {
	r, fitted := rand.New(rand.NewPCG(1, 1)), 0
	for range 4000 {
		if agreeOnAll(t, []byte(randomJSON(r, 3))) {
			fitted++
		}
	}
	if fitted < 500 {
		t.Errorf("only %d documents fitted their type", fitted)
	}
}

func FuzzAgreesWithApimachinery(f *testing.F) {
	f.Add([]byte(pod))
	f.Add([]byte(`{"list":[{"a":"1"}],"list":[{"b":1}],"map":{"k":null},"map":{"l":{}},"self":{"times":[null]},"bytes":"YQ=="}`))
	f.Add([]byte(`{"a":["\`))
	r := rand.New(rand.NewPCG(2, 2))
	for range 20 {
		f.Add([]byte(randomJSON(r, 3)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		members, elements := map[string]json.RawMessage{}, []json.RawMessage{}
		for name, value := range Members(data) {
			members[string(Unquote(name))] = value
		}
		for value := range Elements(data) {
			elements = append(elements, value)
		}
		if !json.Valid(data) {
			_ = Unmarshal(data, &everything{}) // It must only return.
			return
		}
		agreeOnAll(t, data)
		var wantMembers map[string]json.RawMessage
		if json.Unmarshal(data, &wantMembers) == nil && wantMembers != nil && !reflect.DeepEqual(members, wantMembers) {
			t.Errorf("the members of %s are %s", data, members)
		}
		var wantElements []json.RawMessage
		if json.Unmarshal(data, &wantElements) == nil && wantElements != nil && !reflect.DeepEqual(elements, wantElements) {
			t.Errorf("the elements of %s are %s", data, elements)
		}
	})
}
