package children

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

func TestWhoseAnObjectIs(t *testing.T) {
	parts := strings.NewReplacer(
		"MARKED", "labels: {watchwright.dev/handler: h}, annotations: {watchwright.dev/parent-uid: p}",
		"RESTORED", "labels: {watchwright.dev/handler: h}, annotations: {watchwright.dev/parent-uid: former, watchwright.dev/parent: ns/parent}",
		"RENAMED", "labels: {watchwright.dev/handler: old}, annotations: {watchwright.dev/parent-uid: p}",
		"CONTROLLED", "ownerReferences: [{uid: p, controller: true}]",
		"FOREIGN", "ownerReferences: [{uid: other, controller: true}]",
	)
	for _, c := range []struct {
		metadata string
		recorded types.UID
		// want says whether the parent owns the object, and whether it may write it by default, if it adopts nothing, and if it adopts all.
		want, why string
	}{
		{"MARKED", "c", "owned: true true true", ""},
		{"CONTROLLED", "c", "owned: true true true", ""},
		{"MARKED", pending, "owned: true true true", ""},
		{"MARKED, CONTROLLED", "", "not owned: true true true", ""},
		{"RESTORED, CONTROLLED", "", "not owned: true true true", ""},
		{"CONTROLLED", pending, "not owned: true false true", "another controller made it"},
		{"CONTROLLED", "", "not owned: true false true", "another controller made it"},
		{"MARKED", "replaced", "not owned: false false true", "not made for this parent"},
		{"labels: {}", "c", "not owned: false false true", "not made for this parent"},
		{"FOREIGN", "", "not owned: false false false", "not made for this parent"},
		{"deletionTimestamp: '2020-01-01T00:00:00Z'", "", "not owned: false false false", ""},
		{"RESTORED", "c", "not owned: false false false", `run "watchwright adopt"`},
		{"RENAMED, CONTROLLED", "c", "not owned: false false false", "adopt --rename old=h"},
	} {
		live := object(t, "{apiVersion: v1, kind: Pod, metadata: {namespace: ns, name: c, uid: c, "+parts.Replace(c.metadata)+"}}")
		o, err := newOwner("h", engine.Ref{Namespace: "ns", Name: "parent"}, &metav1.ObjectMeta{UID: "p"}, nil)
		if err != nil {
			t.Fatal(err)
		}
		desired := &child{entry: entry{id: idOf(live), uid: c.recorded}}
		if c.recorded != "" {
			o.inventory[desired.id] = desired.entry
		}
		got := map[bool]string{true: "owned:", false: "not owned:"}[o.owns(desired.id, live)]
		answer := func(adopt bool) func(*unstructured.Unstructured) (bool, error) {
			return func(*unstructured.Unstructured) (bool, error) { return adopt, nil }
		}
		for _, desired.adopt = range []func(*unstructured.Unstructured) (bool, error){nil, answer(false), answer(true)} {
			may, _ := o.mayWrite(desired, live)
			got += fmt.Sprint(" ", may)
		}
		if why, _ := o.whyTaken(live); got != c.want || !strings.Contains(why, c.why) {
			t.Errorf("%s, recorded as %q: got %s (%s), want %s (%s)", c.metadata, c.recorded, got, why, c.want, c.why)
		}
	}
}

func TestWantedFinalizers(t *testing.T) {
	for _, c := range []struct {
		have             string
		deleting, needed bool
		want             string
	}{
		{"other", false, true, "other own"},
		{"own other", false, true, "own other"},
		{"old other", false, true, "other own"},
		{"old own other", false, true, "own other"},
		{"old other", true, true, "old other"},
		{"old own other", true, false, "other"},
	} {
		parent := &metav1.ObjectMeta{Finalizers: strings.Fields(c.have)}
		if c.deleting {
			parent.DeletionTimestamp = &metav1.Time{}
		}
		if got := strings.Join(finalizers{own: "own", inherited: "old"}.wanted(parent, c.needed), " "); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
