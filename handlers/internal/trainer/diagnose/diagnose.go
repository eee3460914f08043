// Package diagnose finds out why a TrainJob is not running.
//
// It follows the owner references from the TrainJob through its JobSet and Jobs to its Pods, and reads the Events of
// those that are stuck. Every read is a list that selects one job's objects. Nothing is cached and nothing is written.
package diagnose

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	corev1 "k8s.io/api/core/v1"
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
	crashed
	outOfMemory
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

	// at is when a container ended. Of two crashes, the earlier is the better explanation.
	at time.Time
	// eventsOf is set if that object's Events may have a better explanation.
	eventsOf types.UID
}

func (c Cause) String() string { return c.Object + ": " + c.Message }

func (c Cause) outranks(other Cause) bool {
	return c.Severity > other.Severity || c.Severity == other.Severity && !c.at.IsZero() && c.at.Before(other.at)
}

// maxEventLists bounds the requests of one diagnosis. The API server has no cache or index for Events.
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
		if cause.outranks(main) {
			main = cause
		}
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
		event, err := in.latestEvent(ctx, cause.eventsOf)
		if err != nil {
			return main, err
		}
		if event.Type == corev1.EventTypeWarning {
			main = Cause{Severity: blocked, Reason: event.Reason, Object: cause.Object, Message: event.Message}
		}
	}
	return main, nil
}

// latestEvent returns an object's most recent Event, or a zero Event. A warning that was followed by a normal
// Event, such as FailedMount by Pulling, no longer applies.
func (in *inspection) latestEvent(ctx context.Context, uid types.UID) (latest corev1.Event, err error) {
	// Most Events have times in whole seconds. Within a second, a warning counts as the later one.
	seen := func(e *corev1.Event) int64 {
		series := cmp.Or(e.Series, &corev1.EventSeries{})
		return max(e.LastTimestamp.Unix(), e.EventTime.Unix(), series.LastObservedTime.Unix())
	}
	err = each(ctx, in, engine.Query{Kind: api.EventKind, FieldSelector: "involvedObject.uid=" + string(uid)}, func(e *corev1.Event) {
		// A Pod's conditions say whether it is still unschedulable.
		if e.Reason != "FailedScheduling" && (seen(e) > seen(&latest) || seen(e) == seen(&latest) && e.Type == corev1.EventTypeWarning) {
			latest = *e
		}
	})
	return latest, err
}
