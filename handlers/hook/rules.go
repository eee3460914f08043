package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/watchwright/watchwright/engine"
)

const (
	// maxSelectors bounds the watches that one parent can start. Each name counts, and each rule without names.
	maxSelectors = 100
	// maxRuleBytes bounds a rule's selectors, which are sent to the API server in a URL.
	maxRuleBytes = 64 << 10
	// maxUnknownFields is below the 100 at which the decoder stops reporting them, so that none goes unchecked.
	maxUnknownFields = 50
)

// customizeReply holds the top-level fields of a customize hook's reply.
type customizeReply map[string]json.RawMessage

// relatedRule is Metacontroller's RelatedResourceRule. An object must satisfy every field that is set.
type relatedRule struct {
	APIVersion        string                `json:"apiVersion"`
	Resource          string                `json:"resource"`
	LabelSelector     *metav1.LabelSelector `json:"labelSelector"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	Namespace         string                `json:"namespace"`
	Names             []string              `json:"names"`

	// parseRule sets these from the fields above.
	version                     schema.GroupVersion
	selector, namespaceSelector labels.Selector
}

// rules checks everything about a reply that needs no API server. It refuses an unknown field that may be meant
// to narrow the request, because ignoring it would send the hook objects that it did not ask for.
func (r customizeReply) rules() ([]relatedRule, error) {
	for _, field := range slices.Sorted(maps.Keys(r)) {
		name := strings.TrimSuffix(strings.ToLower(field), "s")
		if strings.HasSuffix(name, "selector") || name == "namespace" || name == "name" {
			return nil, fmt.Errorf("unknown field %q; only the fields inside a rule of relatedResources can narrow a request", field)
		}
	}
	var list []json.RawMessage
	if data := r["relatedResources"]; data != nil && json.Unmarshal(data, &list) != nil {
		return nil, errors.New("relatedResources must be a list")
	}
	var rules []relatedRule
	selectors := 0
	for i, data := range list {
		rule, err := parseRule(data)
		if selectors += max(1, len(rule.Names)); selectors > maxSelectors {
			err = fmt.Errorf("there are more than %d selectors and names", maxSelectors)
		}
		if err != nil {
			return nil, fmt.Errorf("relatedResources[%d]: %w", i, err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func parseRule(data []byte) (rule relatedRule, err error) {
	if len(data) > maxRuleBytes {
		return rule, fmt.Errorf("the rule is larger than %d KiB", maxRuleBytes>>10)
	}
	unknown, err := strictjson.UnmarshalStrict(data, &rule)
	if err != nil {
		return rule, err
	}
	for i, problem := range unknown {
		if i == maxUnknownFields || !harmless(problem) {
			return rule, fmt.Errorf("%w; a rule has apiVersion, resource, namespace, names, labelSelector and namespaceSelector, "+
				"and a selector has matchLabels and matchExpressions", problem)
		}
	}
	if rule.version, err = schema.ParseGroupVersion(rule.APIVersion); err != nil || rule.version.Version == "" || rule.Resource == "" {
		return rule, errors.New("the rule needs an apiVersion and a resource")
	}
	if rule.Namespace != "" && len(validation.IsDNS1123Label(rule.Namespace)) > 0 {
		return rule, fmt.Errorf("%q is not a valid namespace name", rule.Namespace)
	}
	for _, name := range rule.Names {
		if name == "" || len(content.IsPathSegmentName(name)) > 0 {
			return rule, fmt.Errorf("%q is not a valid object name", name)
		}
	}
	if rule.selector, err = parseSelector(rule.LabelSelector); err != nil {
		return rule, fmt.Errorf("labelSelector: %w", err)
	}
	if rule.namespaceSelector, err = parseSelector(rule.NamespaceSelector); err != nil {
		return rule, fmt.Errorf("namespaceSelector: %w", err)
	}
	return rule, nil
}

// narrowing matches the path of a field that may be meant to narrow a rule, and of any field inside a selector.
var narrowing = regexp.MustCompile(`(?i)name|label|annotation|field|select|match|filter`)

// harmless reports whether a rule's unknown or repeated field can be ignored, as Metacontroller ignores them all.
func harmless(problem error) bool {
	var field strictjson.FieldError
	return errors.As(problem, &field) && !narrowing.MatchString(field.FieldPath())
}

// parseSelector takes an absent selector to match everything, as Metacontroller does.
func parseSelector(selector *metav1.LabelSelector) (labels.Selector, error) {
	if selector == nil {
		return labels.Everything(), nil
	}
	return metav1.LabelSelectorAsSelector(selector)
}

// scope returns the kind and the namespace that the rule reads for a parent. An empty namespace means all, or those that
// the rule's namespaceSelector matches.
func (r relatedRule) scope(c *config, resource engine.Resource, parentNamespace string) (engine.Ref, error) {
	scope := engine.Ref{Kind: resource.Kind, Namespace: r.Namespace}
	switch {
	case !resource.Namespaced && (!r.namespaceSelector.Empty() || r.Namespace != "" && len(r.Names) == 0):
		return scope, fmt.Errorf("%s is cluster-scoped, so neither namespace nor namespaceSelector can narrow it", resource.Kind.Kind)
	case !resource.Namespaced:
		scope.Namespace = ""
	case c.allowsNamespace(parentNamespace, r.Namespace) && (r.Namespace != "" || c.CustomizeVersion == v2):
	case r.Namespace != "":
		return scope, namespaceNotAllowed(r.Namespace, parentNamespace)
	case !r.namespaceSelector.Empty():
		// The namespaces are checked once they are known.
	case c.CustomizeVersion == v2:
		return scope, errors.New(`in version v2 a rule with no namespace asks for all of them; name one, or add "*" to relatedNamespaces`)
	default:
		scope.Namespace = parentNamespace
	}
	return scope, nil
}

func namespaceNotAllowed(namespace, parentNamespace string) error {
	return fmt.Errorf("the rule asks for namespace %q, which is neither the parent's (%q) nor in relatedNamespaces", namespace, parentNamespace)
}
