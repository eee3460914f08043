package restart

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// inheritedKey is the annotation in which the restart-on-change recipe kept its digest while it was a template.
const inheritedKey = "restart-on-change/digest"

// compareInherited notes a change that was made after that recipe last ran. As the recipe did, it waits while a source is missing.
func (p *pass) compareInherited(ctx context.Context) error {
	noted := p.Annotations[inheritedKey]
	if !p.record.Inherited || p.record.missing() != "" || p.record.Change != nil || noted == "" {
		return nil
	}
	current, err := p.inheritedDigest(ctx)
	// The first part covers the references. An edit of those has started a rollout by itself.
	if references, _, _ := strings.Cut(current, "-"); err == nil && noted != current && strings.HasPrefix(noted, references) {
		p.noteChange("a ConfigMap or Secret before the takeover", p.now, true)
	}
	return err
}

// dropInherited removes the annotation. It would go out of date, and then cause a restart if the record were lost.
func (p *pass) dropInherited(ctx context.Context) error {
	if !p.record.Inherited || p.record.missing() != "" {
		return nil
	}
	if p.Annotations[inheritedKey] != "" {
		if err := p.patch(ctx, workloadPatch{Metadata: metadataPatch{Annotations: map[string]*string{inheritedKey: nil}}}); err != nil {
			return err
		}
	}
	p.record.Inherited = false
	return nil
}

// inheritedDigest returns what the recipe would note now.
func (p *pass) inheritedDigest(ctx context.Context) (string, error) {
	references := referencesIn(&p.Spec.Template.Spec)
	written := make([][]any, len(sourceKinds))
	var digests []string
	for i, kind := range sourceKinds {
		var names []string
		for _, r := range references {
			if r.kind == kind.Kind {
				written[i], names = append(written[i], r.written), append(names, r.name)
			}
		}
		for _, name := range union(names) {
			if name == "" {
				continue
			}
			var s source
			if found, err := p.cluster.get(ctx, newSourceID(kind.Kind, name).in(p.Namespace), &s); err != nil {
				return "", err
			} else if found {
				parts := slices.DeleteFunc([]map[string]string{s.Data, s.BinaryData}, func(part map[string]string) bool { return len(part) == 0 })
				digests = append(digests, canonicalDigest(parts))
			}
		}
	}
	return canonicalDigest(written)[:8] + "-" + canonicalDigest(digests), nil
}

// canonicalDigest is the expressions' sha256(), for Go values. These always encode.
func canonicalDigest(value any) string {
	data, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	sorted := jsontext.Value(data)
	_ = sorted.Canonicalize()
	sum := sha256.Sum256(sorted)
	return hex.EncodeToString(sum[:])
}

// endReloaderPause resumes a Deployment that Reloader paused, when Reloader would have. It returns the time left.
// If someone has resumed it already the annotation goes at once, or it would end their next pause.
func (p *pass) endReloaderPause(ctx context.Context) (time.Duration, error) {
	text := p.Annotations[pausedAtKey]
	if text == "" {
		return 0, nil
	}
	since, _ := time.Parse(time.RFC3339, text) // Reloader too resumes at once if this is no time.
	if end := since.Add(p.rules.pause); p.Spec.Paused && end.After(p.now) {
		return end.Sub(p.now), nil
	}
	patch := workloadPatch{Metadata: metadataPatch{Annotations: map[string]*string{pausedAtKey: nil}}}
	if p.Spec.Paused {
		patch.Spec.Paused = new(false)
	}
	return 0, p.patch(ctx, patch)
}
