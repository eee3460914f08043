package template

import (
	"slices"

	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/watchconfig"
)

// refuseEmptySettings refuses a key with nothing after it wherever null would remove a field or drop a condition. That is what
// remains when a line is commented out, or the file is cut short.
func (c *compiler) refuseEmptySettings() {
	for _, at := range c.source.EmptySettings() {
		switch {
		case (at[0] == "patch" || at[0] == "status") && len(at) > 1:
			c.failf(at, "has no value; give it one, or write null to remove the field from the object (${null} in a spec with a serviceAccountName)")
		case len(at) == 1 && (at[0] == "when" || at[0] == "deleteAt"),
			len(at) == 3 && at[0] == varChildren && slices.Contains([]string{"when", "forEach", "readyWhen", "adoptWhen", "dependsOn"}, at[2]):
			c.failf(at, "has no value; give it one, or remove the line")
		}
	}
}

// refuseWatchRules refuses a watch's when that its author has probably taken for a selector. It only drops events, and lets
// one pass whenever it fails, so the template would act on objects for which it is not true.
func (c *compiler) refuseWatchRules(watches []watchconfig.Watch) {
	const wayOut = "To choose the objects, move the rule to a when in this handler's config"
	for _, w := range watches {
		rule, err := expression.CompileBool(w.When, "object", "oldObject")
		switch {
		case err != nil: // There is none, or the spec's own check reports it.
		case c.deleteAt != nil:
			c.failf(c.deleteAt.at, "the watch %s has a when, which only drops events and would not protect an object from deleteAt. %s", w.Name, wayOut)
		case !slices.ContainsFunc(rule.Paths(), func(p expression.Path) bool { return p.Variable == "oldObject" }):
			c.failf(nil, "the watch %s has a when that never names oldObject; it only drops events, and selects nothing. %s", w.Name, wayOut)
		}
	}
}
