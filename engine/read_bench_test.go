package engine_test

import (
	"fmt"
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// BenchmarkLiveRead measures the reads that the server answers. Compare allocations: most of the time is the server's.
func BenchmarkLiveRead(b *testing.B) {
	const objects = 50
	ctx, namespace := b.Context(), server.Namespace(b)
	for i := range objects {
		server.MustApply(b, namespace, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, data: {value: x}, metadata: {name: map-%d,
  labels: {app: web, tier: front}, ownerReferences: [{apiVersion: v1, kind: Secret, name: owner, uid: owner-uid, controller: true}]}}`, i))
	}
	client := runningClient(b, namespace)
	ref := engine.Ref{Kind: configMaps, Namespace: namespace, Name: "map-0"}
	all, owned := engine.Query{Kind: configMaps, Namespace: namespace}, engine.Query{Kind: configMaps, Namespace: namespace, OwnerUID: "owner-uid"}
	for _, read := range []struct {
		name string
		do   func() error
	}{
		{"Get", func() error { return client.Get(ctx, ref, &corev1.ConfigMap{}, engine.Live()) }},
		{"GetMetadata", func() error { _, err := client.GetMetadata(ctx, ref, engine.Live()); return err }},
		{"List", func() error { return yields(objects, client.List(ctx, all, engine.Live())) }},
		{"ListMetadata", func() error { return yields(objects, client.ListMetadata(ctx, all, engine.Live())) }},
		{"ListMetadataByOwner", func() error { return yields(objects, client.ListMetadata(ctx, owned, engine.Live())) }},
	} {
		b.Run(read.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				cluster.Must(b, read.do())
			}
		})
	}
}

// runningClient returns the client of a handler that watches only Secrets.
func runningClient(b *testing.B, namespace string) *engine.Client {
	p, registry := &probe{}, &engine.Registry{}
	registry.Register("probe", p.factory)
	e, err := engine.New(engine.Options{Config: server.Config, Registry: registry, Log: slog.New(slog.DiscardHandler)})
	cluster.Must(b, err)
	spec, err := watchconfig.Parse(fmt.Appendf(nil, `{apiVersion: watchwright.dev/v1alpha1, kind: WatchSpec,
  watches: [{name: secrets, apiVersion: v1, kind: Secret, namespaces: [%s], handlers: [probe]}]}`, namespace))
	cluster.Must(b, err)
	cluster.Must(b, e.Load(spec))
	done := make(chan error)
	go func() { done <- e.Run(b.Context()) }()
	b.Cleanup(func() { cluster.Must(b, <-done) })
	cluster.Eventually(b, e.Ready)
	return p.client()
}

func yields[T any](want int, list func(yield func(T, error) bool)) error {
	got := 0
	for _, err := range list {
		if got++; err != nil {
			return err
		}
	}
	if got != want {
		return fmt.Errorf("listed %d objects, want %d", got, want)
	}
	return nil
}
