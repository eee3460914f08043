package engine

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine/internal/undone"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/redact"
)

// checkUndone refuses a write that someone else keeps undoing, and queues the reconcile's key for when it may be sent again. A
// request with no body deletes the object with this UID.
func (c *Client) checkUndone(ctx context.Context, r connection.Request, uid types.UID) error {
	q, ref := c.queue.Load(), Ref{Kind: r.Resource.Kind, Namespace: r.Namespace, Name: r.Name}
	last, repeat := q.Undone.Begin(r.Key(), uid)
	explain := func() string { return "someone keeps creating " + ref.String() }
	if last.Reply != nil {
		var now json.RawMessage
		err := c.Get(ctx, ref, &now)
		field, repeats := last.RepeatedBy(r.PatchType, r.Body, now)
		repeat, explain = repeats && (err == nil || apierrors.IsNotFound(err)), func() string {
			if now == nil {
				return "someone keeps deleting " + ref.String()
			}
			return c.whoUndoes(ctx, ref, r.FieldManager, field)
		}
	} else if !repeat {
		return nil
	}
	cause, wait := q.Undone.Judge(r.Key(), repeat, func() string {
		cause := explain()
		written := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: uid}}
		_ = json.Unmarshal(last.Reply, &written) // A deletion has no reply.
		c.Record(ctx, Event{About: ref, UID: written.UID, Warning: true, Reason: "WriteUndone", Action: "Write", Message: undoneError(cause).Error()})
		return cause
	})
	if wait == 0 {
		return nil
	}
	q.AddAgain(ctx, wait)
	return undoneError(cause)
}

func undoneError(cause string) error {
	return fmt.Errorf("%s; it is now written at most every %s", cause, undone.Interval)
}

func (c *Client) whoUndoes(ctx context.Context, ref Ref, ownManager string, field undone.Field) string {
	who := "someone"
	if meta, err := c.GetManagedFields(ctx, ref); err == nil {
		switch manager, certain := undone.Rival(meta.ManagedFields, ownManager, field); {
		case certain:
			who = fmt.Sprintf("the field manager %q", manager)
		case manager != "":
			who = fmt.Sprintf("someone, perhaps the field manager %q,", manager)
		}
	}
	if redact.IsSensitive(ctx) {
		field = field[:1] // Keys can come from a Secret too.
	}
	return fmt.Sprintf("%s keeps changing %.200s of %s", who, field, ref)
}
