package watchconfig

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/yamltext"
)

// The values of [Spec.OnRemoval].
const (
	// Release leaves the children in place, with no mark of the spec. It is the default.
	Release = "Release"
	// Prune deletes the children, except for those that hold data or are to be kept.
	Prune = "Prune"
)

// Metadata names a spec. A file may have the other fields of an object's metadata too, which are not read.
type Metadata struct {
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// Status is the status of a WatchSpec object.
type Status struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	Objects            int64              `json:"objects" description:"The objects in the spec's caches."`
	Bytes              *resource.Quantity `json:"bytes,omitempty" description:"The size of the spec's caches, to within a quarter."`
	LastGood           string             `json:"lastGood,omitempty" description:"The last version that was put in effect, as JSON."`
	LastGoodGeneration int64              `json:"lastGoodGeneration,omitempty"`
	Former             []string           `json:"former,omitempty" description:"Earlier versions with a handler, kind or namespace that an edit has dropped."`
}

// ParseObject is [Parse] for a WatchSpec that the API server has returned, without its metadata. Errors have no line numbers,
// because the user's file is not known.
func ParseObject(name types.NamespacedName, data []byte) (*Spec, error) {
	return parse(&source{unnumbered: true}, yamltext.FromJSON(data), func(spec *Spec, ps *problems) {
		spec.Metadata = Metadata{Name: name.Name, Namespace: name.Namespace}
		ps.required(top.field("serviceAccountName"), spec.ServiceAccountName)
		spec.validate(ps)
	})
}

// Account returns the user that the spec runs as, or "" if it has no service account.
func (s *Spec) Account() string {
	if s.ServiceAccountName == "" {
		return ""
	}
	return fmt.Sprintf("system:serviceaccount:%s:%s", s.Metadata.Namespace, s.ServiceAccountName)
}

// Owner returns the name of the handler's spec, if that has a service account. It is set by [Spec.Instances].
func (h Handler) Owner() (name types.NamespacedName, ok bool) { return h.owner, h.owner.Name != "" }

// StoredName returns the name that marks the handler's objects. For a handler with an [Handler.Owner] it ends in a hash of the
// spec's namespace and name, so that no other spec can choose it. It is stored, so the way that it is made must never change.
func (h Handler) StoredName() string {
	if _, owned := h.Owner(); !owned {
		return h.Name
	}
	sum := sha256.Sum256([]byte(h.owner.String() + "/" + h.Name))
	return fmt.Sprintf("%.42s.%.20s", h.Name, strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])))
}

func (s *Spec) validateAccount(ps *problems) {
	check := func(at *path, value string, problems []string) {
		if value != "" && len(problems) > 0 {
			ps.add(at, `%s is not a valid name; use lower-case letters, digits and "-"`, quote(value))
		}
	}
	metadata := top.field("metadata")
	check(metadata.field("name"), s.Metadata.Name, validation.IsDNS1123Subdomain(s.Metadata.Name))
	check(metadata.field("namespace"), s.Metadata.Namespace, validation.IsDNS1123Label(s.Metadata.Namespace))
	check(top.field("serviceAccountName"), s.ServiceAccountName, validation.IsDNS1123Subdomain(s.ServiceAccountName))
	switch {
	case s.ServiceAccountName != "" && s.Metadata.Name == "":
		ps.add(metadata.field("name"), "is required in a spec with a serviceAccountName")
	case !slices.Contains([]string{"", Release, Prune}, s.OnRemoval):
		ps.add(top.field("onRemoval"), "must be %s or %s, not %s", Release, Prune, quote(s.OnRemoval))
	case s.OnRemoval != "" && s.ServiceAccountName == "":
		ps.add(top.field("onRemoval"), "is only for a WatchSpec object, which needs a serviceAccountName")
	}
}

// withoutServerFields returns a spec's document without its status, and without the metadata that [Metadata] leaves out.
func withoutServerFields(n *node) *node {
	without := func(n *node, drop func(key string) bool) *node {
		rest := *n
		rest.keys = slices.DeleteFunc(slices.Clone(n.keys), drop)
		return &rest
	}
	if metadata := n.fields["metadata"]; metadata != nil {
		ours, theirs := jsonFields(reflect.TypeFor[Metadata]()), jsonFields(reflect.TypeFor[metav1.ObjectMeta]())
		n.fields["metadata"] = without(metadata, func(key string) bool { return ours[key].Type == nil && theirs[key].Type != nil })
	}
	return without(n, func(key string) bool { return key == "status" })
}
