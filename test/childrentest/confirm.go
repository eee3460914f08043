package childrentest

import (
	"regexp"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

var (
	confirmSetting = regexp.MustCompile(`(?m)^ *confirm: \w+\n|confirm: \w+, `)
	blockType      = regexp.MustCompile(`(?m)^( +)type: (template|hook|kfdef)$`)
	flowType       = regexp.MustCompile(`type: (template|hook|kfdef), `)
)

// WithConfirm returns a spec in which each handler's entry has this value for confirm.
func WithConfirm(spec, value string) string {
	spec = confirmSetting.ReplaceAllString(spec, "")
	return flowType.ReplaceAllString(blockType.ReplaceAllString(spec, "$0\n${1}confirm: "+value), "${0}confirm: "+value+", ")
}

// Edit puts a spec in effect, for later starts too.
func (r *Scenario) Edit(spec string) {
	r.T.Helper()
	r.Spec = r.Fill(spec)
	r.LoadSpec(r.Spec)
}

// Digest returns the digest of the spec's first handler.
func (r *Scenario) Digest() string {
	r.T.Helper()
	spec, err := watchconfig.Parse([]byte(testengine.Spec(r.Spec)))
	cluster.Must(r.T, err)
	return spec.Instances()[0].Digest(spec.Watches)
}

// Confirm adds the confirm line for the spec as it is.
func (r *Scenario) Confirm() {
	r.T.Helper()
	r.Edit(WithConfirm(r.Spec, r.Digest()))
}

// Holds waits until the handlers hold so many deletions, and are idle.
func (r *Scenario) Holds(want int) {
	r.T.Helper()
	cluster.Eventually(r.T, func() error {
		r.WaitIdle()
		return Equal("held deletions", int(r.Metrics().Sum("watchwright_handler_held_deletions")), want)
	})
}
