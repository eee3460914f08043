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
	corev1 "k8s.io/api/core/v1"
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

// references holds the references to one kind of source as they are written, and the names in them.
type references struct {
	written []any
	names   []string
}

func (r *references) add(written any, name string) {
	r.written, r.names = append(r.written, written), append(r.names, name)
}

// referencesIn keeps the recipe's order, on which the digest depends.
func referencesIn(pod *corev1.PodSpec) (configMaps, secrets references) {
	var projections []corev1.VolumeProjection
	for _, v := range pod.Volumes {
		switch {
		case v.ConfigMap != nil:
			configMaps.add(v.ConfigMap, v.ConfigMap.Name)
		case v.Secret != nil:
			secrets.add(v.Secret, v.Secret.SecretName)
		case v.Projected != nil:
			projections = append(projections, v.Projected.Sources...)
		}
	}
	for _, s := range projections {
		if s.ConfigMap != nil {
			configMaps.add(s.ConfigMap, s.ConfigMap.Name)
		} else if s.Secret != nil {
			secrets.add(s.Secret, s.Secret.Name)
		}
	}
	for _, c := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				configMaps.add(from.ConfigMapKeyRef, from.ConfigMapKeyRef.Name)
			} else if from != nil && from.SecretKeyRef != nil {
				secrets.add(from.SecretKeyRef, from.SecretKeyRef.Name)
			}
		}
		for _, from := range c.EnvFrom {
			if from.ConfigMapRef != nil {
				configMaps.add(from.ConfigMapRef, from.ConfigMapRef.Name)
			} else if from.SecretRef != nil {
				secrets.add(from.SecretRef, from.SecretRef.Name)
			}
		}
	}
	return configMaps, secrets
}

// inheritedDigest returns what the recipe would note now.
func (p *pass) inheritedDigest(ctx context.Context) (string, error) {
	configMaps, secrets := referencesIn(&p.Spec.Template.Spec)
	var digests []string
	for i, names := range [][]string{configMaps.names, secrets.names} {
		for _, name := range union(names) {
			if name == "" {
				continue
			}
			var s source
			if found, err := p.cluster.get(ctx, newSourceID(sourceKinds[i].Kind, name).in(p.Namespace), &s); err != nil {
				return "", err
			} else if found {
				parts := slices.DeleteFunc([]map[string]string{s.Data, s.BinaryData}, func(part map[string]string) bool { return len(part) == 0 })
				digests = append(digests, canonicalDigest(parts))
			}
		}
	}
	return canonicalDigest([][]any{configMaps.written, secrets.written})[:8] + "-" + canonicalDigest(digests), nil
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
