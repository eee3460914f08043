package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var fuzzSeeds = []string{
	`{"kind":"Pod","apiVersion":"v1","metadata":{"name":"a","namespace":"b","labels":{"k":"v"},"managedFields":[{}],` +
		`"annotations":{"` + lastApplied + `":"x","k":"\u00e9"},"ownerReferences":[{"uid":"1","controller":true}]},"spec":{"a":[1,{"b":null}]}}`,
	`{"kind":"PodList","apiVersion":"v1","metadata":{"continue":"x"},"items":[{},{"metadata":{"name":"a"}}]}`,
	`{"kind":"Status","status":"Failure","code":410}`,
	`{"metadata":{"annotations":{"` + lastApplied + `":""}},"metadata":[]}`,
	`{"type":"ADDED","object":{"kind":"K"}} {"type":"ERROR"}`,
	`{"items":[1]}`, `{"a":`, `[]`, "{\"\x00\":1}", "\x00\x00\"00",
}

// FuzzAnyInputIsReadOrRefused gives arbitrary bytes to every reader, none of which may panic or write invalid JSON.
func FuzzAnyInputIsReadOrRefused(f *testing.F) {
	for _, seed := range fuzzSeeds {
		f.Add([]byte(seed))
	}
	shape := PartialShape(schema.GroupVersionKind{Version: "v1", Kind: "Pod"}, [][]string{{"spec", "a", "b"}})
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = ReadHeader(data)
		_, _ = DecodeMeta(data)
		objects := decodeEvents(data)
		if obj, err := decode(data, nil); err == nil {
			objects = append(objects, obj)
		}
		list := &unstructured.UnstructuredList{}
		if _, err := decode(data, list); err == nil {
			for i := range list.Items {
				objects = append(objects, &list.Items[i])
			}
		}
		for _, obj := range objects {
			for _, read := range []func(runtime.Object) ([]byte, error){JSON, shape.JSON} {
				if out, err := read(obj); err == nil && !json.Valid(out) {
					t.Errorf("%q became %q", data, out)
				}
			}
		}
	})
}

// FuzzAnEventEqualsItsObject holds the watch's one-pass reader to the reader of plain replies.
func FuzzAnEventEqualsItsObject(f *testing.F) {
	for _, seed := range fuzzSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		want, err := decode(data, nil)
		if err != nil || len(data) > 9000 { // The event adds one level to the limit of 10,000 on nesting.
			return
		}
		event := append(append([]byte(`{"type":"ADDED","object":`), data...), '}')
		if got := decodeEvents(bytes.Repeat(event, 2)); !reflect.DeepEqual(got, []runtime.Object{want, want}) {
			t.Errorf("%q as an event gave %v, want twice %v", data, got, want)
		}
	})
}

// decodeEvents reads a watch's body up to its first error, a byte at a time and into a small buffer.
func decodeEvents(body []byte) (objects []runtime.Object) {
	frames := framer{}.NewFrameReader(io.NopCloser(iotest.OneByteReader(bytes.NewReader(body))))
	var frame []byte
	for {
		part := make([]byte, 16)
		n, err := frames.Read(part)
		if frame = append(frame, part[:n]...); errors.Is(err, io.ErrShortBuffer) {
			continue
		}
		var event metav1.WatchEvent
		if err == nil {
			_, _, err = eventSerializer{}.Decode(frame, nil, &event)
		}
		var obj runtime.Object
		if err == nil {
			obj, err = decode(event.Object.Raw, nil)
		}
		if err != nil {
			return objects
		}
		objects, frame = append(objects, obj), nil
	}
}
