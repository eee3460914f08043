package hook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
)

// controller imitates the CompositeController or DecoratorController that Metacontroller sends to a hook.
type controller struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            struct{}          `json:"spec"`
}

func newController(name, mode string) controller {
	kind := "CompositeController"
	if mode == decorator {
		kind = "DecoratorController"
	}
	return controller{
		TypeMeta: metav1.TypeMeta{APIVersion: "metacontroller.k8s.io/v1alpha1", Kind: kind},
		Metadata: metav1.ObjectMeta{Name: name},
	}
}

// collection holds objects by "Kind.apiVersion" and then by name. An object is any value that encodes as JSON.
type collection struct {
	kinds map[string]map[string]any
	// implicitNamespace is left out of the names.
	implicitNamespace string
}

// newCollection returns a collection for a hook of this version. Version v1 leaves out the parent's namespace, and v2 none.
func newCollection(version, parentNamespace string) collection {
	if version == v2 {
		parentNamespace = ""
	}
	return collection{kinds: map[string]map[string]any{}, implicitNamespace: parentNamespace}
}

// declare makes a kind present even if it has no objects.
func (c collection) declare(kind schema.GroupVersionKind) map[string]any {
	key := kind.Kind + "." + kind.GroupVersion().String()
	if c.kinds[key] == nil {
		c.kinds[key] = map[string]any{}
	}
	return c.kinds[key]
}

func (c collection) add(ref engine.Ref, obj any) {
	name := ref.Name
	if ref.Namespace != "" && ref.Namespace != c.implicitNamespace {
		name = ref.Namespace + "/" + name
	}
	c.declare(ref.Kind)[name] = obj
}

// request is what a composite sync or finalize hook is sent. A decorator's request is converted from it.
type request struct {
	Controller controller                 `json:"controller"`
	Parent     *unstructured.Unstructured `json:"parent"`
	Children   map[string]map[string]any  `json:"children"`
	Related    map[string]map[string]any  `json:"related"`
	Finalizing bool                       `json:"finalizing"`
}

type decoratorRequest struct {
	Controller controller                 `json:"controller"`
	Parent     *unstructured.Unstructured `json:"object"`
	Children   map[string]map[string]any  `json:"attachments"`
	Related    map[string]map[string]any  `json:"related"`
	Finalizing bool                       `json:"finalizing"`
}

// reply is a composite hook's reply. A decorator's reply is converted to it.
type reply struct {
	Status             map[string]any     `json:"status"`
	Children           []map[string]any   `json:"children"`
	Labels             map[string]*string `json:"-"`
	Annotations        map[string]*string `json:"-"`
	ResyncAfterSeconds float64            `json:"resyncAfterSeconds"`
	Finalized          bool               `json:"finalized"`
}

type decoratorReply struct {
	Status             map[string]any     `json:"status"`
	Children           []map[string]any   `json:"attachments"`
	Labels             map[string]*string `json:"labels"`
	Annotations        map[string]*string `json:"annotations"`
	ResyncAfterSeconds float64            `json:"resyncAfterSeconds"`
	Finalized          bool               `json:"finalized"`
}

// maxParentKeys bounds the cost of validation, which builds a long error for each invalid key.
const maxParentKeys = 10_000

// check validates everything in a reply except the children themselves.
func (r *reply) check(c *config) error {
	// A missing list is more likely a bug in the hook than a request to delete every child.
	if r.Children == nil && len(c.policies) > 0 && !r.Finalized {
		if c.Mode == decorator {
			return errors.New("it has no list of attachments; send [] to delete them all")
		}
		return errors.New("it has no list of children; send [] to delete them all")
	}
	if len(r.Labels)+len(r.Annotations) > maxParentKeys {
		return fmt.Errorf("it has more than %d labels and annotations", maxParentKeys)
	}
	problems := metavalidation.ValidateLabels(withoutNulls(r.Labels), field.NewPath("labels"))
	problems = append(problems, validation.ValidateAnnotations(withoutNulls(r.Annotations), field.NewPath("annotations"))...)
	if len(problems) > 0 {
		return problems[0]
	}
	return nil
}

// desired pairs each child with its kind's policy and its live object. It refuses a kind that the config does not declare.
func (r *reply) desired(c *config, parent metav1.Object, live liveChildren) ([]rollout.Child, error) {
	var desired []rollout.Child
	for i, object := range r.Children {
		obj := &unstructured.Unstructured{Object: object}
		kind := obj.GroupVersionKind()
		if kind.Kind == "" || kind.Version == "" {
			return nil, fmt.Errorf("object %d: it needs an apiVersion and a kind", i+1)
		}
		if !slices.Contains(c.childKinds, kind) {
			return nil, fmt.Errorf("object %d (%s %q): %s %s is not a declared kind", i+1, kind.Kind, obj.GetName(), obj.GetAPIVersion(), kind.Kind)
		}
		namespaced := engine.Ref{Kind: kind, Namespace: cmp.Or(obj.GetNamespace(), parent.GetNamespace()), Name: obj.GetName()}
		existing := cmp.Or(live[namespaced], live[engine.Ref{Kind: kind, Name: obj.GetName()}])
		if c.GenerateSelector {
			labelWithParentUID(obj, parent)
		}
		policy := c.policies[kind.GroupKind()]
		child := children.Child{Object: obj, UpdateStrategy: policy.Method(), Sensitive: c.AllowSecrets, Handover: c.handover(parent, obj)}
		desired = append(desired, rollout.Child{Child: child, Live: existing, Policy: policy})
	}
	return desired, nil
}

// liveChildren holds the children that a hook was sent.
type liveChildren map[engine.Ref]*unstructured.Unstructured

// setUpdated puts Metacontroller's Updated condition in the status, in place of one that the hook may have sent back.
func (r *reply) setUpdated(progress rollout.Progress) {
	if r.Status == nil {
		r.Status = map[string]any{}
	}
	conditions, isList := r.Status["conditions"].([]any)
	if !isList && r.Status["conditions"] != nil {
		return
	}
	status := "False"
	if progress.Done() {
		status = "True"
	}
	conditions = slices.DeleteFunc(conditions, func(c any) bool {
		fields, _ := c.(map[string]any)
		return fields["type"] == "Updated"
	})
	r.Status["conditions"] = append(conditions, map[string]any{"type": "Updated", "status": status, "reason": progress.Reason, "message": progress.Message})
}

func withoutNulls(changes map[string]*string) map[string]string {
	set := map[string]string{}
	for key, value := range changes {
		if value != nil {
			set[key] = *value
		}
	}
	return set
}

const (
	// minResync keeps a hook from making the handler reconcile in a tight loop.
	minResync = 100 * time.Millisecond
	maxResync = 365 * 24 * time.Hour
)

func (r *reply) resync() time.Duration {
	if r.ResyncAfterSeconds <= 0 {
		return 0
	}
	return max(minResync, time.Duration(min(r.ResyncAfterSeconds, maxResync.Seconds())*float64(time.Second)))
}

type customizeRequest struct {
	Controller controller                 `json:"controller"`
	Parent     *unstructured.Unstructured `json:"parent"`
}
