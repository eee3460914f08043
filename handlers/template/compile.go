package template

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/watchconfig"
)

// configSource is an [engine.Setup], or the spec's entry itself where no engine runs.
type configSource interface {
	DecodeConfig(into any) error
	ConfigError(err error, setting ...string) error
	EmptySettings() [][]string
	ReportsReady() bool
}

type compiler struct {
	*program
	source configSource
	errs   []error
}

// parentWatches returns the watches whose own objects are reconciled.
func parentWatches(feeding []watchconfig.Watch) []watchconfig.Watch {
	return slices.DeleteFunc(slices.Clone(feeding), func(w watchconfig.Watch) bool { return w.Owner != nil })
}

// compile returns every problem that it finds, each with its line.
func compile(source configSource, feeding []watchconfig.Watch) (*program, error) {
	var written config
	if err := source.DecodeConfig(&written); err != nil {
		return nil, err
	}
	if written.ReadyCondition == "" && source.ReportsReady() {
		written.ReadyCondition = "Ready"
	}
	c := &compiler{program: &program{hasChildren: written.Children != nil}, source: source}
	c.watchesSecrets = slices.ContainsFunc(parentWatches(feeding), func(w watchconfig.Watch) bool { return isSecret(w.GroupVersionKind()) })
	if c.watchesSecrets && !written.AllowSecrets {
		c.failf(place{"allowSecrets"}, "must be true for a handler that watches Secrets")
	}
	for _, name := range slices.Sorted(maps.Keys(written.Inputs)) {
		c.addInput(c.addNode(varInputs, name), written.Inputs[name], written.AllowSecrets)
	}
	for _, name := range slices.Sorted(maps.Keys(written.Variables)) {
		n := c.addNode(varVariables, name)
		n.variable = c.bare(n.at(), written.Variables[name], expression.Compile)
	}
	for _, name := range slices.Sorted(maps.Keys(written.Children)) {
		c.addChild(c.addNode(varChildren, name), written.Children[name], written.AllowSecrets)
	}
	c.when = c.condition(place{"when"}, written.When)
	c.addEffects(written)
	c.refuseEmptySettings()
	c.refuseWatchRules(parentWatches(feeding))
	if c.link(); len(c.errs) == 0 {
		c.order()
	}
	if len(c.errs) > 0 {
		return nil, errors.Join(c.errs...)
	}
	c.trace()
	return c.program, nil
}

func isSecret(kind schema.GroupVersionKind) bool {
	return kind.GroupKind() == wellknown.Secret.GroupKind()
}

func (c *compiler) check(at place, err error) {
	if err != nil {
		c.errs = append(c.errs, c.source.ConfigError(err, at...))
	}
}

func (c *compiler) failf(at place, format string, args ...any) {
	c.check(at, fmt.Errorf(format, args...))
}

var nodeName = regexp.MustCompile(`^[A-Za-z_][\w-]{0,62}$`)

func (c *compiler) addNode(section, name string) *node {
	n := &node{section: section, name: name}
	if !nodeName.MatchString(name) {
		c.failf(n.at(), `a name has at most 63 letters, digits, "_" and "-", and begins with a letter or "_"`)
	}
	c.nodes = append(c.nodes, n)
	return n
}

// kindAt checks a kind, which must be known in advance for the handler's RBAC permissions to be.
func (c *compiler) kindAt(at place, apiVersion, kind string) schema.GroupVersionKind {
	parsed := schema.FromAPIVersionAndKind(apiVersion, kind)
	if parsed.Version == "" || kind == "" || strings.ContainsAny(apiVersion+kind, "${} *") {
		c.failf(at, "needs an apiVersion, such as v1 or apps/v1, and a kind, both as plain text")
	}
	return parsed
}

func (c *compiler) checkNamespace(v *value) {
	if name := v.plain(); name != "" && len(validation.IsDNS1123Label(name)) > 0 {
		c.failf(v.at, "%q is not the name of a namespace", name)
	}
}

func (c *compiler) addInput(n *node, written inputConfig, allowSecrets bool) {
	at, in := n.at(), &input{optional: written.Optional}
	n.input, n.kind = in, c.kindAt(at, written.APIVersion, written.Kind)
	if isSecret(n.kind) && !allowSecrets {
		c.failf(at, "reads Secrets; set allowSecrets to permit that")
	}
	given := func(key string, setting any) *value {
		if setting == nil || setting == "" {
			return nil
		}
		return c.tree(at.in(key), setting)
	}
	in.namespace, in.name = given("namespace", written.Namespace), given("name", written.Name)
	in.names, in.selector = given("names", written.Names), given("labelSelector", written.LabelSelector)
	c.checkNamespace(in.namespace)
	annotations := given("annotationSelector", written.AnnotationSelector)
	if annotations.isLiteral() {
		var err error
		in.annotations, err = toSelector(written.AnnotationSelector)
		c.check(annotations.at, err)
	} else if annotations != nil {
		c.failf(annotations.at, "must be plain text, because all objects share the watch that it selects for")
	}
	switch {
	case len(slices.DeleteFunc([]*value{in.name, in.names, cmp.Or(in.selector, annotations)}, func(v *value) bool { return v == nil })) != 1:
		c.failf(at, "needs exactly one of name, names and labelSelector; annotationSelector may stand for the last, or beside it")
	case in.optional && in.name == nil:
		c.failf(at.in("optional"), "applies only to an input with a name; a list may always be empty")
	case in.names != nil && !in.names.isList && !in.names.computed():
		c.failf(in.names.at, "must be a list, or one ${…} that yields a list")
	case in.names != nil && slices.ContainsFunc(in.names.items, func(name *value) bool { return !name.computed() && name.plain() == "" }):
		c.failf(in.names.at, "each name must be a string that is not empty")
	case in.selector.isLiteral():
		_, err := toSelector(written.LabelSelector)
		c.check(in.selector.at, err)
	}
}

func (c *compiler) addChild(n *node, written childConfig, allowSecrets bool) {
	at, ch := n.at(), &child{policy: rollout.Policy{UpdateStrategy: cmp.Or(written.UpdateStrategy, children.InPlace), Prune: written.Prune}}
	n.child = ch
	var perItem []string
	if written.ForEach != nil {
		perItem = []string{varItem, varIndex}
		if ch.forEach = c.bare(at.in("forEach"), written.ForEach, expression.CompileList); !ch.forEach.isList && !isString(written.ForEach) {
			c.failf(ch.forEach.at, "must be a list, or an expression that yields one")
		}
	}
	ch.when = c.condition(at.in("when"), written.When, perItem...)
	ch.whenPerItem = refersTo(ch.when, perItem...)
	ch.readyWhen = c.condition(at.in("readyWhen"), written.ReadyWhen, append(perItem, varSelf)...)
	ch.adoptWhen = c.condition(at.in("adoptWhen"), written.AdoptWhen, append(perItem, varExisting)...)
	ch.recreateWhen = c.condition(at.in("recreateWhen"), written.RecreateWhen, append(perItem, varSelf)...)
	ch.dependsOn = &value{at: at.in("dependsOn"), isList: true}
	for i, name := range written.DependsOn {
		ch.dependsOn.items = append(ch.dependsOn.items, c.bare(ch.dependsOn.at.in(strconv.Itoa(i)), fmt.Sprintf("%s[%q]", varChildren, name), expression.Compile))
	}
	if written.Object == nil {
		c.failf(at, "needs an object")
		return
	}
	ch.object = c.tree(at.in("object"), written.Object, perItem...)
	n.kind = c.kindAt(ch.object.at, ch.object.get("apiVersion").plain(), ch.object.get("kind").plain())
	if metadata := ch.object.get("metadata"); metadata == nil || metadata.isLiteral() && metadata.get("name").plain() == "" {
		c.failf(ch.object.at, "needs a metadata.name")
	}
	c.checkNamespace(ch.namespace())
	if ch.adoptWhen != nil && isSecret(n.kind) && !allowSecrets {
		c.failf(ch.adoptWhen.at, "reads Secrets that the template has not made; set allowSecrets to permit that")
	}
	c.check(at.in("updateStrategy"), rollout.Policy{UpdateStrategy: ch.policy.UpdateStrategy}.Validate(n.kind.GroupKind()))
	if ch.recreateWhen != nil && (ch.policy.UpdateStrategy != children.InPlace || wellknown.IsNamespaceOrCRD(n.kind.GroupKind())) {
		c.failf(ch.recreateWhen.at, "needs the updateStrategy InPlace, and a kind other than a Namespace or CRD")
	}
	c.check(at.in("prune"), rollout.Policy{UpdateStrategy: children.InPlace, Prune: written.Prune}.Validate(n.kind.GroupKind()))
	switch i := slices.IndexFunc(c.childKinds, func(k schema.GroupVersionKind) bool { return k.GroupKind() == n.kind.GroupKind() }); {
	case i < 0:
		c.childKinds = append(c.childKinds, n.kind)
	case c.childKinds[i] != n.kind && n.kind.Kind != "":
		c.failf(ch.object.at.in("apiVersion"), "another child of this kind has the apiVersion %s; use one for both", c.childKinds[i].GroupVersion())
	}
}

// addEffects compiles what is done to the watched object itself.
func (c *compiler) addEffects(written config) {
	if len(written.Status) > 0 {
		if c.status = c.tree(place{"status"}, written.Status); !c.status.hasPlainKeys() {
			c.failf(c.status.at, "its own keys must be plain text")
		}
	}
	if c.readyCondition = written.ReadyCondition; c.readyCondition != "" {
		conditions := cmp.Or(c.status.get("conditions"), &value{}).items
		if len(validation.IsQualifiedName(c.readyCondition)) > 0 {
			c.failf(place{"readyCondition"}, "must be the type of a condition, such as Ready")
		} else if slices.ContainsFunc(conditions, func(v *value) bool { return v.get("type").plain() == c.readyCondition }) {
			c.failf(place{"readyCondition"}, "status sets a condition of this type too; remove one of the two")
		}
	}
	if written.Patch != nil {
		c.patch = c.tree(place{"patch"}, written.Patch)
		switch {
		case !c.patch.isMap && !isString(written.Patch), c.patch.plain() != "":
			c.failf(c.patch.at, "must be a mapping, or one ${…} that yields a map")
		case c.patch.get("status") != nil:
			c.failf(c.patch.at.in("status"), "a patch cannot set the status; use status, beside patch")
		}
	}
	if written.DeleteAt != nil {
		c.deleteAt = c.bare(place{"deleteAt"}, *written.DeleteAt, expression.CompileTimestamp)
	}
	if !c.hasChildren && c.status == nil && c.patch == nil && c.deleteAt == nil {
		c.failf(nil, "a template needs children, status, patch or deleteAt; to prune every child, write children: {}")
	}
}

func isString(setting any) bool {
	_, ok := setting.(string)
	return ok
}

func variablesWith(more []string) []string {
	return append([]string{varObject, varInputs, varVariables, varChildren}, more...)
}

// condition compiles a setting that is true or false. It returns nil for one that is absent.
func (c *compiler) condition(at place, setting any, more ...string) *value {
	switch setting.(type) {
	case nil:
		return nil
	case string, bool:
		return c.bare(at, fmt.Sprint(setting), expression.CompileBool, more...)
	}
	c.failf(at, "must be an expression, as a string; quote one that begins with [ or {")
	return nil
}

// bare compiles a setting in which a string is CEL as it stands.
func (c *compiler) bare(at place, setting any, compile func(string, ...string) (*expression.Expression, error), more ...string) *value {
	source, ok := setting.(string)
	if !ok {
		return c.tree(at, setting, more...)
	}
	v := &value{at: at}
	var err error
	v.bare, err = compile(source, variablesWith(more)...)
	c.check(at, err)
	return v
}

// tree compiles a setting in which every string is a text.
func (c *compiler) tree(at place, setting any, more ...string) *value {
	v := &value{at: at}
	switch setting := setting.(type) {
	case map[string]any:
		v.isMap = true
		for _, key := range slices.Sorted(maps.Keys(setting)) {
			v.fields = append(v.fields, field{c.tree(at.in(key), key, more...), c.tree(at.in(key), setting[key], more...)})
		}
	case []any:
		v.isList = true
		for i, item := range setting {
			v.items = append(v.items, c.tree(at.in(strconv.Itoa(i)), item, more...))
		}
	case string:
		text, err := expression.CompileText(setting, variablesWith(more)...)
		if c.check(at, err); err != nil {
			text, _ = expression.CompileText("${null}") // It stands in, so that this mistake is not also reported as another.
		}
		if plain, isPlain := text.Literal(); isPlain {
			v.literal = plain
		} else {
			v.text = text
		}
	default:
		v.literal = setting
	}
	return v
}
