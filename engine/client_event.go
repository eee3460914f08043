package engine

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/record/util"
)

// maxEventMessage is the server's limit for events.k8s.io, through which the same Event can be read.
const maxEventMessage = 1024

// Event tells the users of an object what happened to it.
type Event struct {
	About Ref
	// UID is the object's. kubectl describe shows only the events that have it.
	UID     types.UID
	Warning bool
	// Reason and Action are single words in UpperCamelCase. Message is cut to 1,024 bytes.
	Reason, Action, Message string
	// Reporter defaults to "watchwright".
	Reporter string
}

func newCorrelator() *record.EventCorrelator {
	return record.NewEventCorrelatorWithOptions(record.CorrelatorOptions{
		LRUCacheSize: 1024,
		// By default one reason that keeps coming would silence all others about the object.
		SpamKeyFunc: func(e *corev1.Event) string { key, _ := record.EventAggregatorByReasonFunc(e); return key },
	})
}

// Record writes a core Event, and only logs a failure. Repeats are counted in one Event, and limited in
// rate. The handler needs create and patch on Events.
func (c *Client) Record(ctx context.Context, e Event) {
	if err := c.record(ctx, e.object(time.Now())); err != nil && ctx.Err() == nil {
		c.log.Info("event not recorded", "object", e.About.String(), "reason", e.Reason, "error", err)
	}
}

func (c *Client) record(ctx context.Context, event *corev1.Event) error {
	correlator := c.events()
	result, err := correlator.EventCorrelate(event)
	if err != nil || result.Skip {
		return err
	}
	kind, stored := event.GroupVersionKind(), &corev1.Event{}
	event, opts := result.Event, WriteOptions{Into: stored}
	if event.Count > 1 {
		err = c.Patch(ctx, Ref{Kind: kind, Namespace: event.Namespace, Name: event.Name}, types.MergePatchType, result.Patch, opts)
	}
	if event.Count <= 1 || apierrors.IsNotFound(err) { // Events expire.
		event.SetGroupVersionKind(kind)
		event.ResourceVersion = ""
		err = c.Create(ctx, event, opts)
	}
	if err == nil {
		correlator.UpdateState(stored)
	}
	return err
}

// object uses the older timestamps, because some clients drop an Event without firstTimestamp.
func (e Event) object(now time.Time) *corev1.Event {
	reporter := cmp.Or(e.Reporter, defaultName)
	event := &corev1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(e.About.Namespace, metav1.NamespaceDefault),
			Name:      util.GenerateEventName(e.About.Name, now.UnixNano()),
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: e.About.Kind.GroupVersion().String(), Kind: e.About.Kind.Kind,
			Namespace: e.About.Namespace, Name: e.About.Name, UID: e.UID,
		},
		Type: corev1.EventTypeNormal, Reason: e.Reason, Action: e.Action,
		Message: strings.ToValidUTF8(e.Message[:min(len(e.Message), maxEventMessage)], ""),
		Source:  corev1.EventSource{Component: reporter}, ReportingController: reporter,
		FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now), Count: 1,
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	return event
}
