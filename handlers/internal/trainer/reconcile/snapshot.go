package reconcile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	yamlv3 "go.yaml.in/yaml/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/lru"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
	"github.com/watchwright/watchwright/internal/yamltext"
)

const (
	snapshotKey = "runtime"
	// optionsAnnotation holds the handler's rendering options from the time that the job started, if any were set.
	optionsAnnotation = "watchwright.dev/render-options"
	// runtimesKept is how many distinct runtimes stay decoded.
	runtimesKept = 64
)

var (
	// errNoRuntime means that a job has neither a snapshot nor a runtime.
	errNoRuntime = errors.New("does not exist")
	// errBadSnapshot means that a snapshot cannot be used. It is never replaced.
	errBadSnapshot = errors.New("is not a snapshot of the job's runtime")
)

// runtimeSnapshot is everything besides the TrainJob that rendering depends on.
type runtimeSnapshot struct {
	Runtime *api.Runtime
	Options api.Options

	text string
	// unsupported checks the runtime once for all the jobs that share it.
	unsupported func() field.ErrorList
}

// configMap returns the object that stores the snapshot.
func (s *runtimeSnapshot) configMap(job *api.TrainJob) (*corev1.ConfigMap, error) {
	cm := job.ConfigMap(job.SnapshotName(), map[string]string{snapshotKey: s.text})
	if s.Options == (api.Options{}) {
		return cm, nil
	}
	options, err := api.Encode(s.Options)
	cm.Annotations = map[string]string{optionsAnnotation: string(options)}
	return cm, err
}

// snapshotCache takes and reads snapshots. Most jobs share a few runtimes and parsing YAML is slow, so it caches
// the recent ones by their content. It is safe for concurrent use.
type snapshotCache struct{ recent *lru.Cache }

func newSnapshotCache() *snapshotCache { return &snapshotCache{recent: lru.New(runtimesKept)} }

func (s *snapshotCache) getOrBuild(content []byte, build func([]byte) (runtimeSnapshot, error)) (runtimeSnapshot, error) {
	digest := sha256.Sum256(content)
	known, _ := s.recent.Get(digest)
	if snapshot, ok := known.(runtimeSnapshot); ok {
		return snapshot, nil
	}
	snapshot, err := build(content)
	if err == nil {
		runtime := snapshot.Runtime
		snapshot.unsupported = sync.OnceValue(func() field.ErrorList { return render.UnsupportedInRuntime(runtime) })
		s.recent.Add(digest, snapshot)
	}
	return snapshot, err
}

// runtimeRef names a job's runtime, whose kind must be supported.
func runtimeRef(job *api.TrainJob) engine.Ref {
	if job.Spec.RuntimeRef.GroupKind() == api.RuntimeKind.GroupKind() {
		return engine.Ref{Kind: api.RuntimeKind, Namespace: job.Namespace, Name: job.Spec.RuntimeRef.Name}
	}
	return engine.Ref{Kind: api.ClusterRuntimeKind, Name: job.Spec.RuntimeRef.Name}
}

// takeSnapshot reads the job's runtime as it is now.
func (c *childClient) takeSnapshot(ctx context.Context, options api.Options) (*runtimeSnapshot, error) {
	ref := runtimeRef(c.job)
	var raw json.RawMessage
	err := c.client.Get(ctx, ref, &raw, engine.TrustMiss())
	if apierrors.IsNotFound(err) {
		// A runtime and its first job are often applied together, so the cache may lag.
		err = c.client.Get(ctx, ref, &raw, engine.Live())
	}
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%s %w", ref, errNoRuntime)
	} else if err != nil {
		return nil, err
	}
	return c.snapshots.fromJSON(raw, options)
}

// unusableSnapshot reports whether an error means that the job's snapshot exists and cannot be used.
func unusableSnapshot(err error) bool {
	return errors.Is(err, errNameTaken) || errors.Is(err, errBadSnapshot)
}

// fromJSON returns a snapshot of a runtime given as JSON.
func (s *snapshotCache) fromJSON(runtime []byte, options api.Options) (*runtimeSnapshot, error) {
	snapshot, err := s.getOrBuild(runtime, func(data []byte) (runtimeSnapshot, error) {
		snapshot := runtimeSnapshot{Runtime: &api.Runtime{}, text: string(yamltext.FromJSON(data))}
		// If some text does not survive the YAML library, store the JSON, which is valid YAML too.
		if text, err := yaml.JSONToYAML([]byte(snapshot.text)); err == nil {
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

// readSnapshot returns the job's snapshot, or nil if it has none.
func (c *childClient) readSnapshot(ctx context.Context, opts ...engine.ReadOption) (*runtimeSnapshot, error) {
	if c.snapshot != nil {
		return c.snapshot, nil
	}
	ref := c.ref(api.ConfigMapKind, c.job.SnapshotName())
	var cm corev1.ConfigMap
	if raw, err := c.read(ctx, ref, &cm, opts...); raw == nil {
		return nil, err
	}
	snapshot, err := c.snapshots.getOrBuild([]byte(cm.Data[snapshotKey]), parseSnapshot)
	if options, set := cm.Annotations[optionsAnnotation]; err == nil && set {
		err = api.Decode([]byte(options), &snapshot.Options)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", ref, errBadSnapshot, err)
	}
	if want, got := runtimeRef(c.job), snapshot.Runtime; got.Name != want.Name || got.GroupVersionKind().GroupKind() != want.Kind.GroupKind() {
		return nil, fmt.Errorf("%s %w: it holds %s %q", ref, errBadSnapshot, got.Kind, got.Name)
	}
	c.snapshot = &snapshot
	return c.snapshot, nil
}

func parseSnapshot(text []byte) (runtimeSnapshot, error) {
	snapshot := runtimeSnapshot{Runtime: &api.Runtime{}, text: string(text)}
	if len(text) == 0 {
		return snapshot, fmt.Errorf("the key %q is missing or empty", snapshotKey)
	}
	if json.Valid(text) {
		return snapshot, api.Decode(text, snapshot.Runtime)
	}
	// No controller writes aliases, and a few nested ones can expand without bound.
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
