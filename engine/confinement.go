package engine

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/watchwright/watchwright/watchconfig"
)

// maxConfinedWorkers bounds the memory that the reconciles of one handler in such a spec can hold at once.
const maxConfinedWorkers = 4

// Confinement applies to a spec that has a serviceAccountName, whose author may do only what that account can. The engine
// impersonates the account. A handler must itself do without all that RBAC does not cover: it reads no file that the config
// names, opens no port, and calls only URLs that [Confinement.CheckURL] accepts. It also puts no finalizer on Namespace or an
// object in it, because deleting that namespace takes the account's permissions away first.
type Confinement struct {
	// Namespace and Name are the spec's.
	Namespace, Name string
	// MaxSeries is the handler's share of the spec's budget, and MaxWatches is all of that budget. Zero sets no limit.
	MaxSeries, MaxWatches int

	// urlPrefixes is nil where they are not known, as in validate.
	urlPrefixes []string
}

// Confine returns the spec's confinement, or nil if it has none. By calling it before [Setup.DecodeConfig], a factory promises
// that its handler keeps to one. Other handlers are refused in such a spec.
func (s Setup) Confine() *Confinement {
	s.inputs.acceptsConfinement.Store(true)
	return s.Client.confinement
}

// StoredName is the name under which the handler stores things in the cluster: [Setup.Name], made unique if the spec is
// confined. It is a valid label value.
func (s Setup) StoredName() string { return s.inputs.entry.StoredName() }

// Confinement returns what [Setup.Confine] does, but promises nothing. It is for a library that handlers are built on.
func (c *Client) Confinement() *Confinement { return c.confinement }

// Releaser is a handler that leaves marks or finalizers on objects. A finalizer should end in "/" and [Setup.StoredName]: the
// engine removes those from the objects that an edit of a WatchSpec takes out of the handler's reach.
type Releaser interface {
	// Release is called when the handler's WatchSpec object is deleted, after its last reconcile. It removes what the handler
	// has stored, and with prune deletes what it has made. After an error it is called again.
	Release(ctx context.Context, prune bool) error
}

// CheckURL refuses a URL unless it is below one of [WatchSpecs.URLPrefixes]. A nil confinement accepts any.
func (c *Confinement) CheckURL(address string) error {
	if c == nil || c.urlPrefixes == nil || slices.ContainsFunc(c.urlPrefixes, func(prefix string) bool { return isBelow(address, prefix) }) {
		return nil
	}
	if len(c.urlPrefixes) == 0 {
		return errors.New("the controller lets a WatchSpec call no URL; its operator can allow some with --watch-spec-url-prefix")
	}
	return fmt.Errorf("a WatchSpec may call only the URLs below %s", strings.Join(c.urlPrefixes, " and "))
}

// isBelow compares whole hosts and whole segments. It refuses a path that a server could read in more than one way.
func isBelow(address, prefix string) bool {
	u, err := url.Parse(address)
	base, baseErr := url.Parse(prefix)
	if err != nil || baseErr != nil || u.Scheme != base.Scheme || !strings.EqualFold(u.Host, base.Host) || u.User != nil {
		return false
	}
	given := strings.TrimSuffix(u.Path, "/") + "/"
	return u.RawPath == "" && !strings.ContainsAny(u.Path, `\;%`) && given == strings.TrimSuffix(path.Clean("/"+u.Path), "/")+"/" &&
		strings.HasPrefix(given, strings.TrimSuffix(base.Path, "/")+"/")
}

// confinementOf returns that of one handler of a spec, or nil. limits is nil unless the spec is a WatchSpec object.
func confinementOf(spec *watchconfig.Spec, entry watchconfig.Handler, limits *WatchSpecs) *Confinement {
	owner, confined := entry.Owner()
	if !confined {
		return nil
	}
	c := &Confinement{Namespace: owner.Namespace, Name: owner.Name}
	if limits != nil {
		sharers := slices.DeleteFunc(spec.Instances(), func(h watchconfig.Handler) bool { return h.Type != entry.Type })
		c.MaxSeries, c.MaxWatches = max(limits.MaxSeries/len(sharers), 1), limits.MaxWatches
		c.urlPrefixes = append([]string{}, limits.URLPrefixes...)
	}
	return c
}

func errNotConfinable(handlerType string) error {
	return fmt.Errorf("a spec with a serviceAccountName cannot use the type %s, which can do more than RBAC allows that account", handlerType)
}
