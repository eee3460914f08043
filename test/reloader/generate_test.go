//go:build interop

package reloader_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

var (
	workloadKinds = []string{"Deployment", "StatefulSet", "DaemonSet"}
	sourceKinds   = []string{"ConfigMap", "Secret"}
	// Each of these sources exists in both kinds. Workloads also refer to "late", which does not exist at first.
	sourceNames       = []string{"plain", "plain-too", "matched", "ignored"}
	sourceAnnotations = map[string]string{
		"plain":     "",
		"plain-too": "reloader.stakater.com/match: 'True', reloader.stakater.com/ignore: 'false'",
		"matched":   "reloader.stakater.com/match: 'true'",
		"ignored":   "reloader.stakater.com/match: 'true', reloader.stakater.com/ignore: 'true'",
	}
)

// form is a way to refer to a source. In its text, KIND is configMap or secret, and REF the fields that name the source.
type form struct {
	place, text string
	byKey       bool
}

var forms = []form{
	{"env", "{name: ID, valueFrom: {KINDKeyRef: {REF, key: used}}}", true},
	{"envFrom", "{KINDRef: {REF}}", false},
	{"init", "{KINDRef: {REF}}", false},
	{"mounted", "{name: ID, KIND: {REF}}", false},
	{"mounted", "{name: ID, KIND: {REF, items: [{key: used, path: a}]}}", true},
	{"mounted", "{name: ID, projected: {sources: [{KIND: {REF}}]}}", false},
	{"subPath", "{name: ID, KIND: {REF}}", true},
	{"unmounted", "{name: ID, KIND: {REF}}", false},
}

type workload struct {
	kind, name, annotations, podAnnotations string
	// uses has keys such as "Secret plain".
	uses  map[string]form
	parts map[string][]string
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func generate(random *rand.Rand, n int) (all []workload) {
	for i := range n {
		w := workload{kind: pick(random, workloadKinds...), name: fmt.Sprint("app-", i), uses: map[string]form{}, parts: map[string][]string{}}
		if random.IntN(4) > 0 {
			w.annotations = annotations(random)
		}
		if random.IntN(2) > 0 {
			w.podAnnotations = annotations(random)
		}
		for _, kind := range sourceKinds {
			for _, name := range append([]string{"late"}, sourceNames...) {
				if random.IntN(2) > 0 {
					w.refer(kind, name, pick(random, forms...))
				}
			}
		}
		all = append(all, w)
	}
	return all
}

func annotations(random *rand.Rand) string {
	flags := []string{"true", "true", "true", "false", "True", "1", "yes", ""}
	lists := []string{"plain", "plain.*", " matched , ignored", "plain|too", "(,plain-too", "lain", "", "absent,plain"}
	var all []string
	add := func(key string, oneIn int, values []string) {
		if random.IntN(oneIn) == 0 {
			all = append(all, fmt.Sprintf("%s: %q", key, pick(random, values...)))
		}
	}
	add("reloader.stakater.com/auto", 3, flags)
	add("reloader.stakater.com/search", 4, flags)
	for _, kind := range []string{"configmap", "secret"} {
		add(kind+".reloader.stakater.com/auto", 5, flags)
		add(kind+".reloader.stakater.com/reload", 5, lists)
		add(kind+"s.exclude.reloader.stakater.com/reload", 3, lists)
	}
	return strings.Join(all, ", ")
}

func (w workload) refer(kind, name string, f form) {
	w.uses[kind+" "+name] = f
	id, ref := strings.ToLower(kind)+"-"+name, fmt.Sprintf("name: %s, optional: %t", name, name == "late")
	if kind == "Secret" && strings.HasPrefix(f.text, "{name: ID, KIND:") {
		ref = "secretN" + ref[1:]
	}
	text := strings.NewReplacer("ID", id, "KIND", strings.ToLower(kind[:1])+kind[1:], "REF", ref).Replace(f.text)
	place := f.place
	switch place {
	case "mounted", "subPath":
		subPath := map[string]string{"subPath": "used"}[place]
		w.parts["mounts"] = append(w.parts["mounts"], fmt.Sprintf("{name: %s, mountPath: /%[1]s, subPath: %q}", id, subPath))
		place = "volumes"
	case "unmounted":
		place = "volumes"
	}
	w.parts[place] = append(w.parts[place], text)
}

func (w workload) manifest() string {
	list := func(place string) string { return "[" + strings.Join(w.parts[place], ", ") + "]" }
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s, annotations: {%s}},
  spec: {selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}, annotations: {%[4]s}},
    spec: {volumes: %s,
      initContainers: [{name: init, image: a, envFrom: %s}],
      containers: [{name: app, image: a, env: %s, envFrom: %s, volumeMounts: %s}]}}}}`,
		w.kind, w.name, w.annotations, w.podAnnotations, list("volumes"), list("init"), list("env"), list("envFrom"), list("mounts"))
}
