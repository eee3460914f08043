package engine

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine/internal/events"
)

// maxEventMessage is the server's limit for events.k8s.io, through which the same Event can be read.
const maxEventMessage = 1024

// Event is a Kubernetes Event about an object.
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

// Record writes a core Event. A failure is only logged. A message that repeats the last one for the same object and
// reason increments that Event's count, and each object and reason is rate-limited. The handler needs create and patch
// on Events.
func (c *Client) Record(ctx context.Context, e Event) {
	now := time.Now()
	topic := events.Topic{Object: e.About.String(), UID: e.UID, Reporter: e.Reporter, Reason: e.Reason, Warning: e.Warning}
	series, write := c.events.Add(topic, e.Message, now)
	if !write {
		return
	}
	if err := c.record(ctx, e.object(series, now)); err != nil && ctx.Err() == nil {
		c.log.Info("event not recorded", "object", e.About.String(), "reason", e.Reason, "error", err)
	}
}

func (c *Client) record(ctx context.Context, event *corev1.Event) error {
	if event.Count > 1 {
		patch := struct {
			Count         int32       `json:"count"`
			LastTimestamp metav1.Time `json:"lastTimestamp"`
		}{event.Count, event.LastTimestamp}
		ref := Ref{Kind: event.GroupVersionKind(), Namespace: event.Namespace, Name: event.Name}
		if err := c.Patch(ctx, ref, types.MergePatchType, patch, WriteOptions{}); !apierrors.IsNotFound(err) {
			return err
		}
		// The Event has expired, or its first write failed.
	}
	return c.Create(ctx, event, WriteOptions{})
}

// object uses the older timestamps, because some clients drop an Event without firstTimestamp.
func (e Event) object(series events.Series, now time.Time) *corev1.Event {
	reporter := cmp.Or(e.Reporter, defaultName)
	event := &corev1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(e.About.Namespace, metav1.NamespaceDefault),
			Name:      e.name(series.First),
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: e.About.Kind.GroupVersion().String(), Kind: e.About.Kind.Kind,
			Namespace: e.About.Namespace, Name: e.About.Name, UID: e.UID,
		},
		Type: corev1.EventTypeNormal, Reason: e.Reason, Action: e.Action,
		Message: strings.ToValidUTF8(e.Message[:min(len(e.Message), maxEventMessage)], ""),
		Source:  corev1.EventSource{Component: reporter}, ReportingController: reporter,
		FirstTimestamp: metav1.NewTime(series.First), LastTimestamp: metav1.NewTime(now), Count: series.Count,
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	return event
}

// name is the same for each repeat. It starts with the kind if the object's name, such as "system:view", is not valid
// in an Event's name.
func (e Event) name(first time.Time) string {
	suffix := fmt.Sprintf(".%x", first.UnixNano())
	if len(validation.IsDNS1123Subdomain(e.About.Name+suffix)) > 0 {
		return strings.ToLower(e.About.Kind.Kind) + suffix
	}
	return e.About.Name + suffix
}
