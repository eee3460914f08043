package cache

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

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
	// Partial says that the failure is confined to some namespaces, and that the cache is current in the others.
	Partial bool
	// OverLimit says that the cause is one of the pool's [Limits].
	OverLimit bool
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
	i.established = i.established || i.status.Current() || i.status.Partial
	changed, listeners := i.status != before, i.listeners
	i.mu.Unlock()
	if !changed {
		return
	}
	for _, l := range listeners {
		l.StatusChanged.Notify()
	}
}

// FailingNamespaces returns the namespaces whose list or watch fails, sorted.
func (i *Informer) FailingNamespaces() []string {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.failingNamespaces()
}

func (i *Informer) failingNamespaces() (names []string) {
	for name, r := range i.reflectors {
		if r.failure.State != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// maxNamed is how many failing namespaces a reason names.
const maxNamed = 5

func (i *Informer) derive() Status {
	if i.failure.State != "" {
		return i.failure
	}
	if i.selectorFailure.State != "" {
		return i.selectorFailure
	}
	listing, anySynced := !i.serving, false
	for _, r := range i.reflectors {
		anySynced = anySynced || r.synced
		// A namespace that starts to match the selector later is read live until it has synced, and pauses no handler.
		listing = listing || !r.synced && r.failure.State == "" && (r.listed || !i.established || i.scope.NamespaceSelector == "")
	}
	switch failing := i.failingNamespaces(); {
	case len(failing) > 0:
		status := i.reflectors[failing[0]].failure
		if status.Partial = !listing && (anySynced || i.scope.NamespaceSelector != "" && status.State == Forbidden); status.Partial {
			names := strings.Join(failing[:min(len(failing), maxNamed)], ", ")
			status.Reason = fmt.Sprintf("%d of %d namespaces held back (%s): %s", len(failing), len(i.reflectors), names, status.Reason)
		}
		return status
	case listing:
		return Status{State: Syncing}
	case i.degraded:
		return Status{State: Degraded, OverLimit: i.overPoolLimit, Reason: "whole objects exceed " + i.limitName() + ": holding metadata, and reading objects live"}
	}
	return Status{State: Synced}
}
