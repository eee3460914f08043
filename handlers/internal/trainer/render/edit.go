package render

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// upsert replaces each entry of the same key in place, and appends the others.
func upsert[T any](list *[]T, key func(T) string, entries ...T) {
	for _, entry := range entries {
		if i := slices.IndexFunc(*list, func(e T) bool { return key(e) == key(entry) }); i >= 0 {
			(*list)[i] = entry
		} else {
			*list = append(*list, entry)
		}
	}
}

// setEnv does nothing to a container that the runtime lacks.
func setEnv(c *api.Container, env ...api.EnvVar) {
	if c != nil {
		upsert(&c.Env, envName, env...)
	}
}

func envName(e api.EnvVar) string { return e.Name }

func hasEnv(env []api.EnvVar, name string) bool {
	return slices.ContainsFunc(env, func(e api.EnvVar) bool { return e.Name == name })
}

func put(m *map[string]string, key, value string) { merge(m, map[string]string{key: value}) }

func merge[M ~map[K]V, K comparable, V any](into *M, from M) {
	if *into == nil && len(from) > 0 {
		*into = make(M, len(from))
	}
	maps.Copy(*into, from)
}

func literal(name string, value any) api.EnvVar {
	return api.EnvVar{Name: name, Value: fmt.Sprint(value)}
}

// podIndex is a variable that holds the pod's index in its Job.
func podIndex(name string) api.EnvVar {
	const ref = `{"fieldPath":"metadata.annotations['batch.kubernetes.io/job-completion-index']"}`
	return api.EnvVar{Name: name, ValueFrom: api.Sources{"fieldRef": jsontext.Value(ref)}}
}

func volume(name, kind string, source any) api.Volume {
	return api.Volume{Name: name, Source: api.Sources{kind: raw(source)}}
}

// raw encodes a value that this package built, which cannot fail.
func raw(v any) jsontext.Value {
	data, err := api.Encode(v)
	if err != nil {
		panic(err)
	}
	return data
}

func hostName(set *api.JobSet, job string, index int64) string {
	return fmt.Sprintf("%s-%s-0-%d.%s", set.Name, job, index, set.Subdomain())
}

// firstHost returns the name of the first pod that trains.
func (b *builder) firstHost() string {
	job := api.Node
	if b.trainer != nil {
		job = b.trainer.Name
	}
	if b.container != nil && (job != api.Node || b.JobSet.Subdomain() != b.job.Name) {
		b.recordDifference(diffHostNames)
	}
	return hostName(b.JobSet, job, 0)
}
