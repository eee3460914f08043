package crcache

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestAPageIsReadAsItArrives(t *testing.T) {
	list := &corev1.SecretList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}, ListMeta: metav1.ListMeta{Continue: "next"}}
	for _, name := range []string{"a", "b", "c"} {
		list.Items = append(list.Items, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"key": make([]byte, 100_000)}})
	}
	var asJSON, asProtobuf bytes.Buffer
	if json.NewEncoder(&asJSON).Encode(list) != nil || protobuf.NewSerializer(nil, nil).Encode(list, &asProtobuf) != nil {
		t.Fatal("cannot encode the list")
	}
	for encoding, reply := range map[string][]byte{"JSON": asJSON.Bytes(), "protobuf": asProtobuf.Bytes()} {
		var names []string
		in := bytes.NewReader(reply)
		page, err := readPage(in, func(body []byte) error {
			if names == nil && in.Len() == 0 {
				t.Errorf("%s: the whole page was read before its first item was visited", encoding)
			}
			obj, err := readObject(body)
			names = append(names, obj.Name)
			return err
		})
		if err != nil || page.Continue != "next" || !slices.Equal(names, []string{"a", "b", "c"}) {
			t.Errorf("%s: got %v, %v and %v", encoding, names, page, err)
		}
	}
}

// The objects that such a page lacks would seem to have been deleted.
func TestAPageThatBreaksOffFails(t *testing.T) {
	const item = "\x12\x05\x0a\x03\x0a\x01a"
	for _, reply := range []string{
		`{"metadata": {"continue": ""}, "items": [{"metadata": {}}, {}]}`, `{"items": null}`,
		string(protobufMagic) + "\x0a\x00\x12\x10\x0a\x00" + item + item,
	} {
		for size := range len(reply) + 1 {
			if _, err := readPage(strings.NewReader(reply[:size]), func([]byte) error { return nil }); (err == nil) != (size == len(reply)) {
				t.Errorf("%q: got %v", reply[:size], err)
			}
		}
	}
}
