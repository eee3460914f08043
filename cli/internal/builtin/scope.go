package builtin

import "k8s.io/apimachinery/pkg/runtime/schema"

// Namespaced is the scope that [Guess] gives.
func Namespaced(kind schema.GroupVersionKind) bool {
	resource, _ := Guess(kind)
	return resource.Namespaced
}
