package reconcile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	yamlv3 "go.yaml.in/yaml/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/lru"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

const (
	snapshotKey = "runtime"
	// optionsAnnotation holds the handler's rendering options as they were when the job began, if it had any.
	optionsAnnotation = "watchwright.dev/render-options"
	// runtimesKept is how many distinct runtimes stay decoded.
	runtimesKept = 64
)

var (
	// ErrNoRuntime means that a job has neither a snapshot nor a runtime.
	ErrNoRuntime = errors.New("does not exist")
	// ErrBadSnapshot means that a snapshot cannot be used. It is never replaced.
	ErrBadSnapshot = errors.New("is not a snapshot of the job's runtime")
)

// Snapshot is everything beside the TrainJob that rendering depends on.
type Snapshot struct {
	Runtime *api.Runtime
	Options api.Options

	text string
}

// ConfigMap returns the object that keeps a snapshot from Take.
func (s *Snapshot) ConfigMap(job *api.TrainJob) (*corev1.ConfigMap, error) {
	cm := job.ConfigMap(job.SnapshotName(), map[string]string{snapshotKey: s.text})
	if s.Options == (api.Options{}) {
		return cm, nil
	}
	options, err := api.Encode(s.Options)
	cm.Annotations = map[string]string{optionsAnnotation: string(options)}
	return cm, err
}

// Snapshots makes and reads snapshots. Most jobs share a few runtimes and YAML is slow, so it remembers
// the recent ones by their content. It is safe for concurrent use.
type Snapshots struct{ recent *lru.Cache }

// NewSnapshots returns an empty Snapshots.
func NewSnapshots() *Snapshots { return &Snapshots{recent: lru.New(runtimesKept)} }

func (s *Snapshots) remember(content []byte, build func([]byte) (Snapshot, error)) (Snapshot, error) {
	digest := sha256.Sum256(content)
	known, _ := s.recent.Get(digest)
	if snapshot, ok := known.(Snapshot); ok {
		return snapshot, nil
	}
	snapshot, err := build(content)
	if err == nil {
		s.recent.Add(digest, snapshot)
	}
	return snapshot, err
}

// RuntimeRef names a job's runtime, whose kind must be supported.
func RuntimeRef(job *api.TrainJob) engine.Ref {
	if job.Spec.RuntimeRef.GroupKind() == api.RuntimeKind.GroupKind() {
		return engine.Ref{Kind: api.RuntimeKind, Namespace: job.Namespace, Name: job.Spec.RuntimeRef.Name}
	}
	return engine.Ref{Kind: api.ClusterRuntimeKind, Name: job.Spec.RuntimeRef.Name}
}

// Take reads the job's runtime as it is now.
func (s *Snapshots) Take(ctx context.Context, c *Children, options api.Options) (*Snapshot, error) {
	ref := RuntimeRef(c.Job)
	var raw json.RawMessage
	err := c.Client.Get(ctx, ref, &raw, engine.TrustMiss())
	if apierrors.IsNotFound(err) {
		// A runtime and its first job often come from one file.
		err = c.Client.Get(ctx, ref, &raw, engine.Live())
	}
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%s %w", ref, ErrNoRuntime)
	} else if err != nil {
		return nil, err
	}
	return s.Of(raw, options)
}

// unprintable matches what JSON may hold as it is, and YAML may not.
var unprintable = regexp.MustCompile(`[\x{7f}-\x{9f}\x{fffe}\x{ffff}]`)

// Of returns a snapshot of a runtime given as JSON.
func (s *Snapshots) Of(runtime []byte, options api.Options) (*Snapshot, error) {
	snapshot, err := s.remember(runtime, func(data []byte) (Snapshot, error) {
		data = unprintable.ReplaceAllFunc(data, func(char []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(char)[0]) })
		snapshot := Snapshot{Runtime: &api.Runtime{}, text: string(data)}
		// If some text does not survive the YAML library, the JSON will do: it is YAML too.
		if text, err := yaml.JSONToYAML(data); err == nil {
			if back, err := yaml.YAMLToJSON(text); err == nil && jsonpatch.Equal(back, data) {
				snapshot.text = string(text)
			}
		}
		return snapshot, api.Decode(data, snapshot.Runtime)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the runtime: %w", err)
	}
	snapshot.Options = options
	return &snapshot, nil
}

// Read returns the job's snapshot, or nil if it has none.
func (s *Snapshots) Read(ctx context.Context, c *Children, opts ...engine.ReadOption) (*Snapshot, error) {
	ref := c.Ref(api.ConfigMapKind, c.Job.SnapshotName())
	var cm corev1.ConfigMap
	if raw, err := c.Read(ctx, ref, &cm, opts...); raw == nil {
		return nil, err
	}
	snapshot, err := s.remember([]byte(cm.Data[snapshotKey]), parseSnapshot)
	if options, set := cm.Annotations[optionsAnnotation]; err == nil && set {
		err = api.Decode([]byte(options), &snapshot.Options)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", ref, ErrBadSnapshot, err)
	}
	if want, got := RuntimeRef(c.Job), snapshot.Runtime; got.Name != want.Name || got.GroupVersionKind().GroupKind() != want.Kind.GroupKind() {
		return nil, fmt.Errorf("%s %w: it holds %s %q", ref, ErrBadSnapshot, got.Kind, got.Name)
	}
	return &snapshot, nil
}

func parseSnapshot(text []byte) (Snapshot, error) {
	snapshot := Snapshot{Runtime: &api.Runtime{}, text: string(text)}
	if len(text) == 0 {
		return snapshot, fmt.Errorf("the key %q is missing or empty", snapshotKey)
	}
	if json.Valid(text) {
		return snapshot, api.Decode(text, snapshot.Runtime)
	}
	// No controller writes aliases, and a few can expand without bound.
	var root yamlv3.Node
	if bytes.ContainsRune(text, '*') && (yamlv3.Unmarshal(text, &root) != nil || hasAlias(&root)) {
		return snapshot, errors.New("it is not YAML, or uses aliases")
	}
	data, err := yaml.YAMLToJSON(text)
	if err != nil {
		return snapshot, err
	}
	return snapshot, api.Decode(data, snapshot.Runtime)
}

func hasAlias(node *yamlv3.Node) bool {
	return node.Kind == yamlv3.AliasNode || slices.ContainsFunc(node.Content, hasAlias)
}
