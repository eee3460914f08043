package objects

import (
	"reflect"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/randfill"
)

func roundTrip(t *testing.T, want any) {
	t.Helper()
	body, ok := Encode(want)
	if !ok || !IsExact(body) {
		t.Fatalf("refused %+v", want)
	}
	got := reflect.New(reflect.TypeOf(want).Elem()).Interface()
	err := Decode(body, got)
	clear(body)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestRandomObjectsComeBackExactly(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0.3).NumElements(0, 2)
	for range 100 {
		for _, obj := range []any{&corev1.Pod{}, &corev1.Secret{}, &corev1.Service{}, &corev1.Node{}, &appsv1.StatefulSet{}} {
			filler.Fill(obj)
			roundTrip(t, obj)
		}
	}
}

func TestWhatJSONWouldChangeComesBackExactly(t *testing.T) {
	roundTrip(t, &unstructured.Unstructured{Object: map[string]any{
		"whole": 1.0, "int": int64(1), "null": nil, "empty": []any{}, "nil": []any(nil), "bytes": "\xff", "nested": []any{map[string]any{}, false},
	}})
	roundTrip(t, &corev1.ResourceList{"cpu": resource.MustParse("1500m"), "huge": resource.MustParse("123456789012345678901234567890.5")})
	roundTrip(t, &[]metav1.Time{{}, {Time: time.Unix(1, 2)}, {Time: time.Unix(1, 2).UTC()}})
}

func TestWhatCannotBeRestoredIsRefused(t *testing.T) {
	type node struct{ Left, Right *node }
	cycle := &node{}
	cycle.Left, cycle.Right = cycle, cycle
	for name, obj := range map[string]any{
		"cycle": cycle, "function": &struct{ F func() }{func() {}}, "private pointer": &struct{ p *int }{new(1)},
		"zone": new(time.Unix(0, 0).In(time.FixedZone("", 60))),
	} {
		if _, ok := Encode(obj); ok {
			t.Errorf("%s was accepted", name)
		}
	}
	if body, _ := Encode(&corev1.Pod{}); Decode(body, &corev1.Secret{}) == nil {
		t.Error("a Pod was decoded into a Secret")
	}
}
