package hookcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	strictjson "sigs.k8s.io/json"

	"github.com/watchwright/watchwright/handlers/children"

	"github.com/watchwright/watchwright/watchconfig"
)

// defaultTimeout is both Metacontroller's and the hook handler's.
const defaultTimeout = 10 * time.Second

// converter builds one spec from many controllers.
type converter struct {
	in   *input
	spec spec
	// controller names the one being converted, for messages.
	controller               string
	warnings                 []string
	problems                 []error
	handlerNames, watchNames sets.Set[string]
}

// convert returns the spec and a warning for each setting that is not in it, or else every problem.
func convert(ctx context.Context, in *input) (spec, []string, error) {
	if len(in.controllers) == 0 {
		return spec{}, nil, errors.New("found no CompositeController and no DecoratorController")
	}
	c := &converter{
		in: in, spec: spec{APIVersion: watchconfig.APIVersion, Kind: watchconfig.Kind},
		handlerNames: sets.New[string](), watchNames: sets.New[string](),
	}
	// A handler's name is stored on its children, so it must not depend on the order of the files.
	slices.SortFunc(in.controllers, func(a, b object) int {
		return cmp.Or(cmp.Compare(a.Metadata.Name, b.Metadata.Name), cmp.Compare(a.Kind, b.Kind))
	})
	for _, obj := range in.controllers {
		previous := c.controller
		if c.controller = obj.Kind + " " + obj.Metadata.Name; c.controller == previous {
			c.fail("metadata.name", errors.New("is given twice"))
			continue
		}
		c.addController(ctx, obj)
	}
	return c.spec, c.warnings, errors.Join(c.problems...)
}

func (c *converter) warn(field, text string) {
	c.warnings = append(c.warnings, fmt.Sprintf("%s: %s: %s", c.controller, field, text))
}

// fail records err, if it is not nil.
func (c *converter) fail(field string, err error) {
	if err != nil {
		c.problems = append(c.problems, fmt.Errorf("%s: %s: %w", c.controller, field, err))
	}
}

func (c *converter) addController(ctx context.Context, obj object) {
	h := &handler{Name: uniqueName(c.handlerNames, obj.Metadata.Name), Type: "hook", Config: hookConfig{TakeOver: obj.Metadata.Name}}
	if obj.Kind == compositeKind {
		var s compositeSpec
		if !c.decode(obj, &s) {
			return
		}
		if h.Config.GenerateSelector = s.GenerateSelector; !s.GenerateSelector && len(s.ChildResources) > 0 {
			c.warn("spec.generateSelector", "is not set, and a parent's spec.selector is not used: orphans that match it are not adopted")
		}
		c.addWatch(ctx, h, "spec.parentResource", decoratedRule{parentRule: s.ParentResource}, s.ResyncPeriodSeconds)
		c.addChildren(ctx, h, "spec.childResources", s.ChildResources)
		c.addHooks(h, s.commonSpec)
	} else {
		var s decoratorSpec
		if !c.decode(obj, &s) {
			return
		}
		if h.Config.Mode = "decorator"; len(s.Resources) == 0 {
			c.fail("spec.resources", errors.New("is required"))
		}
		for i, rule := range s.Resources {
			field := fmt.Sprintf("spec.resources[%d]", i)
			if slices.ContainsFunc(s.Resources[i+1:], func(later decoratedRule) bool { return later.groupResource() == rule.groupResource() }) {
				c.warn(field, "is left out, because Metacontroller uses only the last rule for a resource")
				continue
			}
			c.addWatch(ctx, h, field, rule, s.ResyncPeriodSeconds)
		}
		c.addChildren(ctx, h, "spec.attachments", s.Attachments)
		c.addHooks(h, s.commonSpec)
	}
	c.spec.Handlers = append(c.spec.Handlers, *h)
}

func (r resourceRule) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: schema.FromAPIVersionAndKind(r.APIVersion, "").Group, Resource: r.Resource}
}

// decode reads a controller's spec, and reports the fields that into does not have.
func (c *converter) decode(obj object, into any) bool {
	if obj.Spec == nil {
		c.fail("spec", errors.New("is required"))
		return false
	}
	unknown, err := strictjson.UnmarshalStrict(obj.Spec, into, strictjson.DisallowUnknownFields)
	c.fail("spec", err)
	for _, problem := range unknown {
		field, ok := errors.AsType[strictjson.FieldError](problem)
		if !ok {
			c.fail("spec", problem)
			continue
		}
		path := "spec." + field.FieldPath()
		switch hint := advice[path[strings.LastIndex(path, ".")+1:]]; {
		case hint != "":
			c.warn(path, "is not carried over: "+hint)
		case strings.HasPrefix(path, "spec.parentResource.") || strings.HasPrefix(path, "spec.resources["):
			c.fail(path, errors.New("unknown field; without it, the handler might select more parents than it should"))
		default:
			c.warn(path, "is unknown, and is not carried over")
		}
	}
	return err == nil
}

func (c *converter) addWatch(ctx context.Context, h *handler, field string, rule decoratedRule, resyncSeconds int32) {
	kind, err := c.in.kindOf(ctx, rule.resourceRule)
	c.fail(field, err)
	annotations := metav1.LabelSelector{MatchLabels: rule.AnnotationSelector.MatchAnnotations, MatchExpressions: rule.AnnotationSelector.MatchExpressions}
	w := watch{
		Name: uniqueName(c.watchNames, h.Name), APIVersion: rule.APIVersion, Kind: kind.Kind, Handlers: []string{h.Name},
		LabelSelector:      c.selector(field+".labelSelector", rule.LabelSelector),
		AnnotationSelector: c.selector(field+".annotationSelector", annotations),
	}
	if resyncSeconds > 0 {
		w.Resync = fmt.Sprint(resyncSeconds, "s")
	}
	h.Config.AllowSecrets = h.Config.AllowSecrets || kind.GroupKind() == schema.GroupKind{Kind: "Secret"}
	c.spec.Watches = append(c.spec.Watches, w)
}

func (c *converter) selector(field string, given metav1.LabelSelector) string {
	selector, err := metav1.LabelSelectorAsSelector(&given)
	if err != nil {
		c.fail(field, err)
		return ""
	}
	return selector.String()
}

func (c *converter) addChildren(ctx context.Context, h *handler, field string, rules []childRule) {
	for i, rule := range rules {
		kind, err := c.in.kindOf(ctx, rule.resourceRule)
		c.fail(fmt.Sprintf("%s[%d]", field, i), err)
		child := childKind{APIVersion: rule.APIVersion, Kind: kind.Kind, UpdateStrategy: rule.UpdateStrategy.Method}
		if strings.HasPrefix(child.UpdateStrategy, "Rolling") { // Metacontroller ignores the checks otherwise.
			child.StatusChecks = rule.UpdateStrategy.StatusChecks
		}
		if children.HoldsData(kind.GroupKind()) {
			child.Prune = string(children.PruneDelete) // Metacontroller deletes these like any other child.
		}
		h.Config.Children = append(h.Config.Children, child)
	}
}

func (c *converter) addHooks(h *handler, s commonSpec) {
	if s.Hooks.Sync == nil {
		c.fail("spec.hooks.sync", errors.New("is required, because the hook handler always calls a sync hook"))
		return
	}
	var timeouts []time.Duration
	// read returns the version only if it differs from the one that the handler would assume.
	read := func(name string, given *hook, assumed string) (url, version string) {
		if given == nil {
			return "", ""
		}
		url, err := given.url()
		c.fail("spec.hooks."+name, err)
		timeouts = append(timeouts, cmp.Or(max(given.Webhook.Timeout.Duration, 0), defaultTimeout))
		if version = cmp.Or(given.Version, "v1"); version == cmp.Or(assumed, "v1") {
			return url, ""
		}
		return url, version
	}
	config := &h.Config
	config.URL, config.Version = read("sync", s.Hooks.Sync, "")
	config.FinalizeURL, config.FinalizeVersion = read("finalize", s.Hooks.Finalize, config.Version)
	config.CustomizeURL, config.CustomizeVersion = read("customize", s.Hooks.Customize, config.Version)

	longest := slices.Max(timeouts)
	if longest != defaultTimeout {
		config.Timeout = longest.String()
	}
	if longest != slices.Min(timeouts) {
		c.warn("spec.hooks", fmt.Sprintf("the timeouts differ, and every hook gets the longest, %s", longest))
	}
	if longest > 30*time.Second {
		h.Timeout = (2*longest + time.Minute).String() // One reconcile makes up to two calls, and then writes.
	}
	if s.Hooks.Customize != nil {
		c.warn("spec.hooks.customize", "only the hook knows what it asks for: list those kinds in related, set allowSecrets "+
			"if they include Secrets, and set relatedNamespaces if a namespaced parent reads other namespaces")
	}
}

// uniqueName returns name, shortened to fit in a label value and numbered if it is taken, and adds it to taken.
func uniqueName(taken sets.Set[string], name string) string {
	const maxLength = 63
	for n, suffix := 2, ""; ; n, suffix = n+1, fmt.Sprint("-", n) {
		if candidate := strings.TrimRight(name[:min(len(name), maxLength-len(suffix))], "-.") + suffix; !taken.Has(candidate) {
			taken.Insert(candidate)
			return candidate
		}
	}
}
