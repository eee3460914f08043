package cache

import (
	"errors"
	"fmt"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// State is the one state that an informer is in.
type State string

// The states. A cache answers reads in Synced and Degraded.
const (
	Syncing        State = "Syncing"
	Synced         State = "Synced"
	WaitingForKind State = "WaitingForKind"
	Forbidden      State = "Forbidden"
	Degraded       State = "Degraded"
	Failed         State = "Failed"
)

// States lists every state.
var States = []State{Syncing, Synced, WaitingForKind, Forbidden, Degraded, Failed}

// Status is a state and its reason.
type Status struct {
	State  State
	Reason string
	// Absent says that the server is known not to serve the kind, as opposed to not answering for it.
	Absent bool
}

// Current reports whether the cache follows the server.
func (s Status) Current() bool { return s.State == Synced || s.State == Degraded }

// Failing reports whether the cache is not current because of an error, and not just because it is still listing.
func (s Status) Failing() bool { return !s.Current() && s.Reason != "" }

// requestFailure returns the status for a request that failed.
func requestFailure(verb, resource, namespace string, err error) Status {
	// The URL holds a random timeout, which would make every retry look like a new reason.
	if u := (*url.Error)(nil); errors.As(err, &u) {
		err = u.Err
	}
	if namespace != "" {
		resource += " in namespace " + namespace
	}
	status := Status{State: Syncing, Reason: fmt.Sprintf("cannot %s %s: %v", verb, resource, err)}
	switch {
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		status.State = Forbidden
	case apierrors.IsBadRequest(err), apierrors.IsMethodNotSupported(err):
		status.State = Failed
	}
	return status
}

// Status returns the informer's present state.
func (i *Informer) Status() Status {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.status
}

// update makes a change under the lock, derives the status again, and tells the listeners if it differs.
func (i *Informer) update(change func()) {
	i.mu.Lock()
	change()
	before := i.status
	i.status = i.derive()
	i.established = i.established || i.status.Current()
	changed, listeners := i.status != before, i.listeners
	i.mu.Unlock()
	if !changed {
		return
	}
	for _, l := range listeners {
		l.StatusChanged.Notify()
	}
}

func (i *Informer) derive() Status {
	if i.failure.State != "" {
		return i.failure
	}
	if i.selectorFailure.State != "" {
		return i.selectorFailure
	}
	listing := !i.serving
	var worst *reflector
	for _, r := range i.reflectors {
		if r.failure.State != "" && (worst == nil || r.namespace < worst.namespace) {
			worst = r
		}
		// A namespace that starts to match the selector later is read live until it has synced, and pauses no handler.
		listing = listing || !r.current && (r.listed || !i.established || i.scope.NamespaceSelector == "")
	}
	switch {
	case worst != nil:
		return worst.failure
	case listing:
		return Status{State: Syncing}
	case i.degraded:
		return Status{State: Degraded, Reason: fmt.Sprintf(
			"whole objects exceed maxBytes (%d): holding metadata, and reading objects live", i.scope.MaxBytes)}
	}
	return Status{State: Synced}
}
