package children

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestVerifiedChildrenAgreeWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	word := func() string { return []string{"", "a", "b"}[r.IntN(3)] }
	randomID := func() id { return id{schema.GroupKind{Group: word(), Kind: word()}, word(), word()} }
	var verified verifiedChildren
	model := map[id]verifiedChild{}
	for step := range 2000 {
		if child := randomID(); r.IntN(2) == 0 {
			model[child] = verifiedChild{entry: entry{id: child}, resourceVersion: fmt.Sprint(step)}
			verified.set(model[child])
		} else {
			delete(model, child)
			verified.delete(child)
		}
		child := randomID()
		want, wantFound := model[child]
		if got, found := verified.get(child); got != want || found != wantFound || len(verified) != len(model) {
			t.Fatalf("step %d: got %v among %d children, want %v among %d", step, got, len(verified), want, len(model))
		}
	}
}
