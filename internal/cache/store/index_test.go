package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestALookupAlwaysEqualsAScan(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), New()
	packer := jsonPacker(Options{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Pod"}})
	pick := func(prefix string, n int) string { return fmt.Sprint(prefix, random.IntN(n)) }
	for step := range 3000 {
		namespace, name := pick("ns", 3), pick("pod", 30)
		switch random.IntN(100) {
		case 0:
			s.DropIndex(OwnerIndex.Name)
		case 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20:
			s.Delete(namespace, name)
		default:
			s.Put(pack(t, packer, rawObject(t, fmt.Sprintf(
				`{"metadata":{"namespace":%q,"name":%q,"labels":{%q:%q},"ownerReferences":[{"uid":%q},{"uid":%q}]}}`,
				namespace, name, pick("key", 2), pick("v", 4), pick("v", 4), pick("v", 4)))))
		}
		index, value := []Index{OwnerIndex, LabelIndex("key0")}[step%2], pick("v", 4)
		if step%3 == 0 {
			namespace = ""
		}
		want := slices.DeleteFunc(s.List(namespace), func(e *Entry) bool { return !slices.Contains(index.Values(e), value) })
		if slices.SortFunc(want, compareNames); !slices.Equal(s.Lookup(index, namespace, value), want) {
			t.Fatalf("step %d: the %s index has other entries under %s in %q than a scan finds", step, index.Name, value, namespace)
		}
	}

	indexed := s.Bytes()
	if s.DropIndex(OwnerIndex.Name); s.Bytes() >= indexed {
		t.Error("an index is not counted in the store's bytes")
	}
	for _, e := range s.List("") {
		s.Delete(e.Namespace(), e.Name())
	}
	if s.Bytes() != 0 {
		t.Errorf("an empty store counts %d bytes", s.Bytes())
	}
}
