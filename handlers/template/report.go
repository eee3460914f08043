package template

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/watchwright/watchwright/engine"
)

// report turns the end of a reconcile into an Event, a note for explain, and what the queue does next.
func (r *reconciler) report(ctx context.Context, err error) (engine.Result, error) {
	key, waits := r.parent.Ref.Key(), r.latest.waits
	note, reason := describe(waits, notReady), reasonSyncFailed
	retry := slices.ContainsFunc(waits, func(w wait) bool { return w.severity == unserved })
	if errors.As(err, &limitError{}) {
		reason = reasonTemplateFailed
	} else if err != nil {
		retry = true
	}
	if err != nil {
		note = joinNotes(err.Error(), note)
	}
	next := r.outcome.Result()
	if at := r.latest.deleteAt; at != nil && !r.latest.due && err == nil {
		if left := max(time.Until(*at), time.Millisecond); next.RequeueAfter == 0 || left < next.RequeueAfter {
			next.RequeueAfter = left
		}
	}

	// The same message again would be a request at every change of the object, and tell nobody anything.
	isNew := note != r.Explain(key)
	if note == "" {
		r.notes.Delete(key)
	} else {
		r.notes.Store(key, note)
	}
	if err != nil && isNew {
		r.parent.Warn(ctx, reason, err)
	}
	if warning := describe(waits, missing); warning != "" {
		if err = errors.Join(err, errors.New(warning)); isNew {
			r.parent.Warn(ctx, reasonTemplateFailed, errors.New(warning))
		}
	}
	if retry {
		return engine.Result{}, err
	}
	return next, engine.Terminal(err)
}

func joinNotes(first, second string) string {
	if second == "" {
		return first
	}
	return first + "; " + second
}
