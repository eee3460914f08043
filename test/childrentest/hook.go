package childrentest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

// Objects are grouped by kind and name, as a hook is sent them.
type Objects map[string]map[string]*unstructured.Unstructured

// String gives the two levels of keys.
func (o Objects) String() string {
	keys := map[string][]string{}
	for kind, named := range o {
		keys[kind] = slices.Sorted(maps.Keys(named))
	}
	return fmt.Sprint(keys)
}

// Call is a request to a hook.
type Call struct {
	Path                           string
	At                             time.Time
	Controller, Parent, Object     *unstructured.Unstructured
	Children, Attachments, Related Objects
	Finalizing                     bool
}

// Spec returns a field of the parent's spec as JSON.
func (c Call) Spec(field string) string {
	parent := c.Parent
	if parent == nil {
		parent = c.Object
	}
	value, _, _ := unstructured.NestedFieldNoCopy(parent.Object, "spec", field)
	data, _ := json.Marshal(value)
	return string(data)
}

// HookScenario serves hooks at URL/sync, URL/finalize and URL/customize.
type HookScenario struct {
	*Scenario
	Server *httptest.Server

	mu    sync.Mutex
	calls []Call
}

// NewHookScenario takes a function that returns the reply as YAML, or writes the reply itself and returns nothing.
func NewHookScenario(t *testing.T, answer func(Call, http.ResponseWriter, *http.Request) string) *HookScenario {
	t.Parallel()
	r := &HookScenario{Scenario: NewScenario(t)}
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		c := Call{Path: req.URL.Path, At: time.Now()}
		if json.NewDecoder(req.Body).Decode(&c) != nil {
			return // The engine was stopped.
		}
		r.mu.Lock()
		r.calls = append(r.calls, c)
		r.mu.Unlock()
		if reply := answer(c, w, req); reply != "" {
			_, _ = w.Write(ToJSON(r.Fill(reply)))
		}
	}))
	t.Cleanup(r.Server.Close)
	return r
}

// FromSpec replies with the field of the parent's spec that is named after the hook.
func FromSpec(c Call, _ http.ResponseWriter, _ *http.Request) string { return c.Spec(c.Path[1:]) }

// SpecFor returns a spec with one watch and one handler, given their fields.
func (r *HookScenario) SpecFor(watch, config string) string {
	if r.Server.URL == "" {
		r.Server.Start()
	}
	return strings.ReplaceAll("watches: [{name: parents, apiVersion: children.test/v1, handlers: [NS], "+watch+"}]\n"+
		"handlers: [{name: NS, type: hook, config: {url: 'HOOK/sync', "+config+"}}]", "HOOK", r.Server.URL)
}

// Serve runs the handler with only the RBAC permissions that it declares.
func (r *HookScenario) Serve(watch, config string) {
	spec := r.SpecFor(watch, config)
	r.Run(spec, r.LeastRights(spec))
}

// CallsTo returns the requests to one hook so far.
func (r *HookScenario) CallsTo(path string) []Call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.calls), func(c Call) bool { return c.Path != path })
}

// WantCalls fails unless a hook has had exactly so many calls when the engine comes to rest.
func (r *HookScenario) WantCalls(path string, want int) {
	r.T.Helper()
	cluster.Eventually(r.T, func() error { return Equal("enough calls to "+path, len(r.CallsTo(path)) >= want, true) })
	r.Settle()
	cluster.Must(r.T, Equal("calls to "+path, len(r.CallsTo(path)), want))
}

// Shown waits until the last call to the sync hook passes a check.
func (r *HookScenario) Shown(check func(Call) error) {
	r.T.Helper()
	cluster.Eventually(r.T, func() error {
		calls := r.CallsTo("/sync")
		if len(calls) == 0 {
			return Equal("calls", 0, 1)
		}
		return check(calls[len(calls)-1])
	})
}

// Wanting is a parent's spec for which FromSpec asks for these children.
func Wanting(children ...string) string {
	return "{sync: {children: [" + strings.Join(children, ", ") + "]}}"
}

// The usual watch and config of a hook.
const (
	Things     = "kind: Thing, namespaces: [NS]"
	ConfigMaps = "children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}]"
)
