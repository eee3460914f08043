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

// Troubled reports whether something other than time stands between the cache and being current.
func (s Status) Troubled() bool { return !s.Current() && s.Reason != "" }

// failure describes a request that failed.
func failure(verb, resource, namespace string, err error) Status {
	// A URL holds a random timeout, which would make every retry look like a new reason.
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

// update changes what the status is derived from, and announces a new status.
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
		if l.Status != nil {
			l.Status()
		}
	}
}

func (i *Informer) derive() Status {
	if i.trouble.State != "" {
		return i.trouble
	}
	if i.selector.State != "" {
		return i.selector
	}
	listing := !i.serving
	var worst *feed
	for _, f := range i.feeds {
		if f.trouble.State != "" && (worst == nil || f.namespace < worst.namespace) {
			worst = f
		}
		// A namespace that joins later is read live until it has synced, and holds nobody back.
		listing = listing || !f.current && (f.listed || !i.established || i.scope.NamespaceSelector == "")
	}
	switch {
	case worst != nil:
		return worst.trouble
	case listing:
		return Status{State: Syncing}
	case i.degraded:
		return Status{State: Degraded, Reason: fmt.Sprintf(
			"whole objects exceed maxBytes (%d): holding metadata, and reading objects live", i.scope.MaxBytes)}
	}
	return Status{State: Synced}
}
