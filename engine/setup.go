package engine

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

// Factory builds a handler. It is also called to check a spec without a cluster, and for a reload that is then
// refused, so it must not use the client or start anything. A call that takes seconds may overlap with the next.
type Factory func(Setup) (Handler, error)

// Setup is what a [Factory] is given. A handler may keep it.
//
// A reload replaces the handler, and queues all its keys, only if something that the factory read has changed: the
// config, or the watches or the confirmation if it asked for them.
type Setup struct {
	// Name is the instance's name in the spec.
	Name   string
	Client *Client
	Log    *slog.Logger

	inputs *inputs
}

// inputs is what the spec says of one handler, and which parts of that were read.
type inputs struct {
	entry   watchconfig.Handler
	watches atomic.Pointer[[]watchconfig.Watch]
	// configType is nil until the config has been decoded.
	configType         atomic.Pointer[reflect.Type]
	readWatches        atomic.Bool
	readDigest         atomic.Bool
	acceptsConfinement atomic.Bool
}

func (in *inputs) digest() string { return in.entry.Digest(*in.watches.Load()) }

// DecodeConfig decodes the instance's config into a struct with json tags, and refuses unknown fields. Return its
// error from the factory, because it carries the line number. A config that the factory never decodes is refused.
func (s Setup) DecodeConfig(into any) error {
	s.inputs.configType.Store(new(reflect.TypeOf(into)))
	// The factory must not get as far as acting on a setting, such as by reading a file.
	if s.Client.confinement != nil && !s.inputs.acceptsConfinement.Load() {
		return errNotConfinable(s.inputs.entry.Type)
	}
	return s.inputs.entry.DecodeConfig(into)
}

// ConfigError gives err the file, line and path of a setting in the config, for the factory to return, alone or joined
// with others. The setting is given as its keys, with a list's index in decimal. It returns nil if err is nil.
func (s Setup) ConfigError(err error, setting ...string) error {
	return s.inputs.entry.ConfigError(err, setting...)
}

// EmptySettings returns the settings in the config that are given no value, as opposed to a null that was written out.
func (s Setup) EmptySettings() [][]string { return s.inputs.entry.EmptySettings() }

// Confirmation returns the [watchconfig.Handler.Digest] of the instance, and whether its entry confirms the deletions that
// follow from an edit of the spec. Call it from the factory. The instance then never sees an object through the watches of a
// spec with another digest.
func (s Setup) Confirmation() (digest string, confirmed bool) {
	s.inputs.readDigest.Store(true)
	digest = s.inputs.digest()
	return digest, s.inputs.entry.Confirms(digest)
}

// TLSConfig returns a copy of [Options.TLS], for a handler that runs a server of its own. It is never nil.
func (s Setup) TLSConfig() *tls.Config {
	return cmp.Or(s.Client.tls, &tls.Config{}).Clone()
}

// Watches returns the spec's watches that feed this instance.
func (s Setup) Watches() []watchconfig.Watch {
	return slices.Clone(s.watches())
}

// Ref adds to a key the version in which its kind is watched. The version is empty for a kind that
// none of the instance's watches queues.
func (s Setup) Ref(key Key) Ref {
	ref := Ref{Kind: schema.GroupVersionKind{Group: key.Group, Kind: key.Kind}, Namespace: key.Namespace, Name: key.Name}
	for _, w := range s.watches() {
		switch kind := w.Subject(); {
		case kind.Group != key.Group:
		case kind.Kind == key.Kind:
			if ref.Kind = kind; w.Owner == nil {
				return ref
			}
		case kind.Kind == kinds.Wildcard && ref.Kind.Version == "":
			ref.Kind.Version = cmp.Or(s.Client.watches.Version(s.Client.handler, ref.Kind.GroupKind()), kind.Version)
		}
	}
	return ref
}

func (s Setup) watches() []watchconfig.Watch {
	s.inputs.readWatches.Store(true)
	return *s.inputs.watches.Load()
}
