// Package diagnose finds out why a TrainJob is not running.
//
// It follows the owner references from the TrainJob through its JobSet and Jobs to its Pods, and reads the Events of
// those that are stuck. Every read is a list that selects one job's objects. Nothing is cached and nothing is written.
package diagnose

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// Lister yields the objects that match a query, and ends after an error.
type Lister func(context.Context, engine.Query) iter.Seq2[json.RawMessage, error]

// Step is one object in the chain from a TrainJob to its Pods.
type Step struct {
	// Depth is 0 for the TrainJob, and one more for each owner reference.
	Depth int    `json:"depth"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	State string `json:"state"`
}

// Severity orders causes. One problem often leads to others, as when workers crash because a peer has no Pod,
// so the higher values are the more likely root causes.
type Severity int

// The severities, from the lowest.
const (
	none Severity = iota
	// Waiting is a step of a normal start.
	Waiting
	unready
	crashed
	outOfMemory
	disrupted
	blocked
)

// Cause is the main reason why a job's Pods are not all ready.
type Cause struct {
	Severity Severity
	// Reason is in UpperCamelCase, and is the cluster's own where it gives one. It is empty for Waiting.
	Reason string
	// Object is "Kind name".
	Object  string
	Message string

	// detail follows the message. Unlike the message, it can change while the cause stays the same.
	detail string
	// at is when a container or a Pod was stopped. Of two crashes, the earlier is the better explanation.
	at time.Time
	// over is set for a failure whose container is ready again, or whose Pod will never run again.
	over bool
	// eventsOf is set if that object's Events may have a better explanation.
	eventsOf types.UID
}

func (c Cause) String() string {
	if c.detail != "" {
		return c.Object + ": " + c.Message + ". " + c.detail
	}
	return c.Object + ": " + c.Message
}

// Report is the result of a diagnosis. A part that does not apply is the zero Cause.
type Report struct {
	// Main is the likeliest reason why the Pods are not all ready.
	Main Cause
	// Failure is what stopped the job, if Main is something else that keeps it from starting again.
	Failure  Cause
	Restarts Cause
}

// All returns the parts of the report, with the main cause first.
func (r Report) All() [3]Cause { return [3]Cause{r.Main, r.Failure, r.Restarts} }

// Stops is like All, for a job that has only just stopped. What is in the way of its new Pods may yet pass.
func (r Report) Stops() [3]Cause {
	if r.Main.Severity == blocked && r.Main.Reason != nodeNotReady {
		r.Main = Cause{}
	}
	return r.All()
}

// worse returns the cause that is more severe, or else earlier. If neither is, it returns a.
func worse(a, b Cause) Cause {
	if b.Severity > a.Severity || b.Severity == a.Severity && !b.at.IsZero() && b.at.Before(a.at) {
		return b
	}
	return a
}

// maxEventLists bounds the search for what keeps Pods from starting. The API server has no cache or index for Events.
const maxEventLists = 3

// inspection holds the state of one diagnosis.
type inspection struct {
	lister    Lister
	namespace string
	chain     []Step
	causes    []Cause
}

func (in *inspection) step(depth int, kind, name, state string) {
	in.chain = append(in.chain, Step{depth, kind, name, state})
}

// each decodes the objects that match a query in the job's namespace, one at a time.
func each[T any](ctx context.Context, in *inspection, q engine.Query, visit func(*T)) error {
	q.Namespace = in.namespace
	for raw, err := range in.lister(ctx, q) {
		object := new(T)
		if err == nil {
			err = api.Decode(raw, object)
		}
		if err != nil {
			return fmt.Errorf("listing %ss: %w", q.Kind.Kind, err)
		}
		visit(object)
	}
	return nil
}

// mainCause returns the first of the most severe causes, after reading Events if they could outrank it.
func (in *inspection) mainCause(ctx context.Context) (main Cause, err error) {
	for _, cause := range in.causes {
		main = worse(main, cause)
	}
	lists := 0
	for _, cause := range in.causes {
		if main.Severity == blocked || lists == maxEventLists {
			break
		}
		if cause.eventsOf == "" {
			continue
		}
		lists++
		found, err := in.obstacle(ctx, cause.eventsOf)
		if err != nil {
			return main, err
		}
		found.Object = cause.Object
		main = worse(main, found)
	}
	return main, nil
}
