package children

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MadeFor reports whether an object that [Parent.Children] has returned is the parent's own, and not one that it only shares.
func MadeFor(child, parent metav1.Object) bool {
	uid := annotation(child, parentUIDAnnotation)
	return uid != "" && uid == string(parent.GetUID())
}
