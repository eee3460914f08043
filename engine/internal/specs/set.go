// Package specs holds the specs that an engine runs. Each comes from a source, such as a file or a key of a ConfigMap,
// and each source has its own last good version. A source that is invalid, slow to load, or in conflict with another
// changes nothing for the others.
package specs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/internal/watchdog"
	"github.com/watchwright/watchwright/watchconfig"
)

// patience is how long a load has to itself. After that it goes on beside the next one, until watchdog.LoadTimeout.
const patience = 2 * time.Second

// RetryPeriod is how often a load is tried again after a [Temporary] error.
const RetryPeriod = 10 * time.Second

// Temporary wraps an error whose cause is outside the spec.
type Temporary struct{ Err error }

func (t Temporary) Error() string { return t.Err.Error() }
func (t Temporary) Unwrap() error { return t.Err }

// Origin is a group of sources. Sources are ordered by origin, and then as the origin lists them.
type Origin int

// The origins, in order.
const (
	// Main is the one source that [Set.Load] replaces.
	Main Origin = iota
	Files
	ConfigMaps
	originCount
)

// Document is the present content of a source. Its name must be unique among all origins.
type Document struct {
	specfile.File
	// ConfigMap is zero unless the document came from one.
	ConfigMap ConfigMapRef
}

// ConfigMapRef identifies a ConfigMap in the process's own namespace.
type ConfigMapRef struct {
	Name string
	UID  types.UID
}

// Runtime builds and runs specs. B is a spec that is ready to run.
type Runtime[B any] interface {
	// Build checks a spec and builds its handlers. It starts nothing, and may never return.
	Build(*watchconfig.Spec) (B, error)
	// Claims returns a key for each thing that a build uses, beside its names, and that another could use too.
	Claims(B) []string
	// Conflict says why two builds that share a claim cannot run together.
	Conflict(a, b B) error
	// Update is given the status of every source after each change. If a version has come into effect or left it, builds
	// is not nil, and holds all that must run. Calls are never concurrent.
	Update(sources []Status, builds []B)
	// Loaded counts the result of a load.
	Loaded(err error)
}

// Status describes a source.
type Status struct {
	Name      string
	ConfigMap ConfigMapRef
	// Running is the version in effect, or nil.
	Running *watchconfig.Spec
	// Err says why the latest load was refused.
	Err error
	// Successes and Failures count the source's loads.
	Successes, Failures int64
	// Result identifies the latest load's result among those of all sources. It is zero until the first load has ended.
	Result int64
}

type version[B any] struct {
	spec   *watchconfig.Spec
	build  B
	claims []string
}

type source[B any] struct {
	status   Status
	document Document
	// loading is the load of the latest document, until it ends. Earlier loads that are still going are ignored.
	loading *attempt[B]
	// running is the last good version. waiting is a newer one that has been built, but conflicts with another source.
	running, waiting *version[B]
	// parsed is the latest version that could be parsed, whether or not it could be built.
	parsed *version[B]
	// built is the load that made the waiting version, until that has been admitted or refused.
	built *attempt[B]
	// order is the source's place among all, as of the latest update.
	order int
}

// attempt is one load of a source.
type attempt[B any] struct {
	source *source[B]
	parse  func() (*watchconfig.Spec, error)
	// awaited says that a caller gets the result, so a refusal need not be logged.
	awaited bool
	// batched says that the Sync which started the load has not ended, and will put the result in effect.
	batched bool
	// repeated says that the load has failed before.
	repeated bool
}

// Set holds the sources. It is safe for concurrent use.
type Set[B any] struct {
	runtime Runtime[B]
	log     *slog.Logger
	// turn is held by a load until it ends or runs out of patience.
	turn chan struct{}
	// mainLoad is held throughout a call of Load, so that the version which it reports on cannot be superseded.
	mainLoad sync.Mutex

	mu      sync.Mutex
	origins [originCount][]*source[B]
	results int64
}

// NewSet returns a set with no source.
func NewSet[B any](runtime Runtime[B], log *slog.Logger) *Set[B] {
	return &Set[B]{runtime: runtime, log: log, turn: make(chan struct{}, 1)}
}

// Load replaces the spec of the [Main] source, and returns why it is not in effect. If there is no such source yet, it
// gets the given name.
func (s *Set[B]) Load(name string, spec *watchconfig.Spec) error {
	return s.loadMain(name, nil, func() (*watchconfig.Spec, error) { return spec, nil })
}

// LoadFile is [Set.Load] for a file's content. A later [Set.Sync] of the same content changes nothing.
func (s *Set[B]) LoadFile(file specfile.File) error {
	document := Document{File: file}
	return s.loadMain(file.Name, &document, document.parse)
}

func (s *Set[B]) loadMain(name string, document *Document, parse func() (*watchconfig.Spec, error)) error {
	s.mainLoad.Lock()
	defer s.mainLoad.Unlock()
	s.mu.Lock()
	if len(s.origins[Main]) == 0 {
		s.origins[Main] = []*source[B]{{status: Status{Name: name}}}
	}
	main := s.origins[Main][0]
	if document != nil {
		main.document = *document
	}
	a := main.begin(parse)
	a.awaited = true
	s.mu.Unlock()
	return <-s.start(context.Background(), a)
}

// Sync makes an origin's sources match its documents. It stops the sources that have gone, and loads those that are new
// or have changed, in order. It does not wait for a slow load, which ends when ctx does. Calls for one origin must not
// be concurrent.
func (s *Set[B]) Sync(ctx context.Context, origin Origin, documents []Document) {
	attempts := s.replace(origin, documents)
	for _, a := range attempts {
		s.start(ctx, a)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range attempts {
		a.batched = false
	}
	// An update takes time for every source, so the loads share one.
	if len(attempts) > 0 {
		s.update(false)
	}
}

func (s *Set[B]) replace(origin Origin, documents []Document) (attempts []*attempt[B]) {
	if origin == Main {
		s.mainLoad.Lock()
		defer s.mainLoad.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	gone := map[string]*source[B]{}
	for _, src := range s.origins[origin] {
		gone[src.status.Name] = src
	}
	s.origins[origin] = nil
	for _, d := range documents {
		src, known := gone[d.Name]
		if !known {
			src = &source[B]{status: Status{Name: d.Name}}
		}
		if !known || !d.SameContent(src.document.File) || d.ConfigMap != src.document.ConfigMap {
			src.document = d
			attempts = append(attempts, src.begin(d.parse))
			src.loading.batched = true
		}
		delete(gone, d.Name)
		s.origins[origin] = append(s.origins[origin], src)
	}
	stopped := false
	for name, src := range gone {
		src.loading, stopped = nil, stopped || src.running != nil
		s.log.Info("spec removed", "file", name)
	}
	if len(attempts)+len(gone) > 0 {
		s.update(stopped)
	}
	return attempts
}

func (d Document) parse() (*watchconfig.Spec, error) {
	if d.Err != nil {
		return nil, d.Err
	}
	return watchconfig.ParseNamed(d.Name, d.Data)
}

// begin supersedes every version of the source that is not running. The caller must hold the set's mu.
func (src *source[B]) begin(parse func() (*watchconfig.Spec, error)) *attempt[B] {
	src.loading, src.waiting = &attempt[B]{source: src, parse: parse}, nil
	return src.loading
}

// start runs a load in its turn, and returns once that is over. The channel gets the load's result.
func (s *Set[B]) start(ctx context.Context, a *attempt[B]) <-chan error {
	result, done := make(chan error, 1), make(chan struct{})
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	go func() {
		defer close(done)
		result <- s.load(ctx, a)
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
	return result
}

func (s *Set[B]) load(ctx context.Context, a *attempt[B]) error {
	var v version[B]
	var err error
	if v.spec, err = watchdog.Run(ctx, a.parse); err == nil {
		v.claims = v.spec.Claims()
		s.mu.Lock()
		if a.source.loading == a {
			a.source.parsed = new(v)
		}
		s.mu.Unlock()
		v.build, err = watchdog.Run(ctx, func() (B, error) { return s.runtime.Build(v.spec) })
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	src := a.source
	if stalled, ok := errors.AsType[*watchdog.StalledError](err); ok {
		s.log.Error("loading the spec is stalled", "file", src.status.Name, "timeout", watchdog.LoadTimeout, "stack", stalled.Stack)
		err = fmt.Errorf("loading the spec %w", err)
	}
	if src.loading != a {
		return err
	}
	src.loading, src.status.ConfigMap = nil, src.document.ConfigMap
	if err == nil {
		v.claims = slices.Concat(v.claims, s.runtime.Claims(v.build))
		src.waiting, src.built = &v, a
	} else if !a.repeated || err.Error() != fmt.Sprint(src.status.Err) {
		s.refuse(src, err, a.awaited)
	}
	if !a.awaited && errors.As(err, &Temporary{}) {
		src.loading, a.repeated = a, true
		time.AfterFunc(RetryPeriod, func() { s.start(ctx, a) })
	}
	if !a.batched {
		s.update(false)
	}
	return src.status.Err
}

// update puts in effect every waiting version that can be, and tells the runtime. The caller must hold s.mu.
func (s *Set[B]) update(changed bool) {
	all := slices.Concat(s.origins[:]...)
	index := claimantsAmong(all)
	for _, src := range s.admit(slices.Clone(all), index) {
		changed = true
		s.record(src, nil)
		s.log.Info("spec loaded", "file", src.status.Name, "watches", len(src.running.spec.Watches))
	}
	for _, src := range all {
		built := src.built
		if src.built = nil; src.waiting == nil {
			continue
		}
		// A source that still waits is refused again only if the reason has changed.
		if err := s.conflict(src, index, nil); built != nil || fmt.Sprint(err) != fmt.Sprint(src.status.Err) {
			s.refuse(src, err, built != nil && built.awaited)
		}
	}

	statuses, builds := make([]Status, len(all)), []B{}
	for i, src := range all {
		if src.running != nil {
			src.status.Running, builds = src.running.spec, append(builds, src.running.build)
		}
		statuses[i] = src.status
	}
	if !changed {
		builds = nil
	}
	s.runtime.Update(statuses, builds)
}

func (s *Set[B]) refuse(src *source[B], err error, quietly bool) {
	s.record(src, err)
	switch {
	case quietly:
	case src.running != nil:
		s.log.Error("spec refused: the last good one stays in effect", "file", src.status.Name, "error", err)
	default:
		s.log.Error("spec refused: no version of it is in effect", "file", src.status.Name, "error", err)
	}
}

func (s *Set[B]) record(src *source[B], err error) {
	s.results++
	if src.status.Err, src.status.Result = err, s.results; err == nil {
		src.status.Successes++
	} else {
		src.status.Failures++
	}
	s.runtime.Loaded(err)
}
