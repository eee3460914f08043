package restart

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
)

// maxSources keeps a record well within the size of a Secret.
const maxSources = 1000

// source is a ConfigMap or a Secret. Its binary values stay in base64.
type source struct {
	metav1.ObjectMeta `json:"metadata"`
	Data              map[string]string `json:"data"`
	BinaryData        map[string]string `json:"binaryData"`
}

func (s *source) has(key string) bool {
	_, text := s.Data[key]
	_, binary := s.BinaryData[key]
	return text || binary
}

// digests covers the used part of the source.
func (s *source) digests(u use) (data, keys string) {
	var names []string
	parts := []map[string]string{{}, {}}
	for i, values := range []map[string]string{s.Data, s.BinaryData} {
		for key, value := range values {
			if u.Whole || slices.Contains(u.Keys, key) {
				parts[i][key], names = value, append(names, key)
			}
		}
	}
	return digest(parts), digest(union(names))[:8]
}

// interests lists the objects whose change calls for a reconcile, in the terms of [userIndex].
func (p *pass) interests() (keys []engine.Key) {
	if !p.rules.followsAny() {
		return nil
	}
	keys = append(make([]engine.Key, 0, len(p.uses)+1), p.recordRef.Key())
	for _, id := range slices.Sorted(maps.Keys(p.uses)) {
		keys = append(keys, id.in(p.Namespace).Key())
	}
	for _, kind := range sourceKinds {
		if len(p.rules.byKind[kind.Kind].patterns) > 0 {
			keys = append(keys, engine.Key{Kind: kind.Kind, Namespace: p.Namespace})
		}
	}
	return keys
}

// useWhole is for a source that an annotation names. The program may read any key of it through the API.
func (p *pass) useWhole(kind, name string) {
	id := newSourceID(kind, name)
	u := p.uses[id]
	u.Whole = true
	p.uses[id] = u
}

func (p *pass) matchPatterns(ctx context.Context) error {
	for _, kind := range sourceKinds {
		k := p.rules.byKind[kind.Kind]
		if len(k.patterns) == 0 {
			continue
		}
		err := p.cluster.eachMetadata(ctx, engine.Query{Kind: kind, Namespace: p.Namespace}, k.named, func(meta *metav1.ObjectMeta) {
			if k.follows(meta.Name, meta.Annotations, false) {
				p.useWhole(kind.Kind, meta.Name)
			}
		})
		if err != nil {
			return err
		}
	}
	if len(p.uses) > maxSources {
		err := fmt.Errorf("it uses or names %d ConfigMaps and Secrets; the limit is %d", len(p.uses), maxSources)
		p.event(ctx, true, "TooManySources", "Changes are not followed: "+err.Error())
		return engine.Terminal(err)
	}
	return nil
}

// readSources brings the record up to date. It covers the sources that are not followed too, because new Pods need them all.
// edited says that the Pod template has changed since the last reconcile.
func (p *pass) readSources(ctx context.Context, edited bool) error {
	if err := p.matchPatterns(ctx); err != nil {
		return err
	}
	sources := make(map[sourceID]sourceRecord, len(p.uses))
	for _, id := range slices.Sorted(maps.Keys(p.uses)) {
		old, known := p.record.Sources[id]
		next, err := p.readSource(ctx, id, old)
		if err != nil {
			return err
		}
		sources[id] = next
		switch sameUse := old.Use == next.Use; {
		case !next.Followed, next.Missing != "":
		case sameUse && old.Data != "" && old.Data != next.Data:
			// A write that only removes a key leaves no time in managedFields.
			at := p.now
			if old.Keys == next.Keys {
				if at, err = p.writtenAt(ctx, id); err != nil {
					return err
				}
			}
			p.noteChange(id, at, true)
		case !sameUse && next.Version != "" && (next.Version != old.Version || old.Missing != "") && (known || edited):
			// There is no digest to compare with. If the source was written after the edit that refers to it, the Pods will tell.
			// A write while something was missing has not been acted on either.
			at, err := p.writtenAt(ctx, id)
			if err != nil {
				return err
			}
			if !at.Equal(p.now) {
				p.noteChange(id, at, false)
			}
		}
	}
	p.record.Sources = sources
	return nil
}

// readSource sends no request if the source and its use are as they were.
func (p *pass) readSource(ctx context.Context, id sourceID, old sourceRecord) (next sourceRecord, err error) {
	ref, u := id.in(p.Namespace), p.uses[id]
	meta, err := p.cluster.metadata(ctx, ref)
	if err != nil {
		return next, err
	}
	if next.Use = digest(u)[:8]; next.Use == old.Use {
		next = old
	}
	var s source
	switch {
	case meta == nil:
	case meta.ResourceVersion == next.Version:
		next.Followed = p.rules.byKind[ref.Kind.Kind].follows(ref.Name, meta.Annotations, u.referenced)
		return next, nil
	default:
		if _, err := p.cluster.get(ctx, ref, &s); err != nil {
			return next, err
		}
	}
	exists := s.ResourceVersion != ""
	// A deleted source has no annotations left to say whether it is followed.
	if exists || old.Use == "" {
		next.Followed = p.rules.byKind[ref.Kind.Kind].follows(ref.Name, s.Annotations, u.referenced)
	}
	next.Version, next.Missing = s.ResourceVersion, ""
	absentSubPaths := slices.DeleteFunc(slices.Clone(u.SubPaths), s.has)
	lacking := slices.DeleteFunc(slices.Clone(u.RequiredKeys), s.has)
	for _, key := range absentSubPaths {
		if next.Data != "" && !slices.Contains(next.AbsentSubPaths, key) {
			lacking = append(lacking, key)
		}
	}
	switch {
	case !exists && u.Required:
		next.Missing = fmt.Sprintf("%s does not exist", id)
	case !exists && !u.referenced: // As in Reloader, its deletion is no change.
	case len(lacking) > 0:
		next.Missing = fmt.Sprintf("%s has no key %s", id, lacking[0])
	default:
		next.Data, next.Keys = s.digests(u)
		next.AbsentSubPaths = absentSubPaths
	}
	return next, nil
}

// writtenAt returns the latest time at which a source's data can have been set, or p.now if the server does not say.
func (p *pass) writtenAt(ctx context.Context, id sourceID) (time.Time, error) {
	at, err := p.cluster.writtenAt(ctx, id.in(p.Namespace))
	if at.IsZero() {
		at = p.now
	}
	return at, err
}

// missing says what new Pods could not start without, or is empty.
func (r *record) missing() string {
	for _, id := range slices.Sorted(maps.Keys(r.Sources)) {
		if text := r.Sources[id].Missing; text != "" {
			return text
		}
	}
	return ""
}
