package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	discoveryfake "k8s.io/client-go/discovery/fake"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// fakes returns clients that hold ConfigMap "map", and the metadata of a Secret that ConfigMap "owner" controls.
func fakes(t *testing.T) *engine.Clients {
	t.Helper()
	whole, partial := runtime.NewScheme(), metadatafake.NewTestScheme()
	cluster.Must(t, errors.Join(corev1.AddToScheme(whole), metav1.AddMetaToScheme(partial)))
	return &engine.Clients{
		Dynamic: dynamicfake.NewSimpleDynamicClient(whole, configMap("ns", "map", "v")),
		Metadata: metadatafake.NewSimpleMetadataClient(partial, &metav1.PartialObjectMetadata{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "secret", OwnerReferences: []metav1.OwnerReference{
				*metav1.NewControllerRef(configMap("ns", "owner", ""), configMaps),
			}},
		}),
		Discovery: &discoveryfake.FakeDiscovery{Fake: &clienttesting.Fake{Resources: []*metav1.APIResourceList{{
			GroupVersion: "v1",
			APIResources: []metav1.APIResource{
				{Name: "configmaps", Kind: "ConfigMap", Namespaced: true}, {Name: "secrets", Kind: "Secret", Namespaced: true},
			},
		}}}},
	}
}

const (
	allMaps      = "- {name: maps, apiVersion: v1, kind: ConfigMap, handlers: [probe]}\n"
	ownedSecrets = "- {name: secrets, apiVersion: v1, kind: Secret, metadataOnly: true, owner: {apiVersion: v1, kind: ConfigMap}, handlers: [probe]}\n"
)

func TestFakesDriveBothFormsOfInformer(t *testing.T) {
	t.Parallel()
	p, registry, clients := &probe{}, &engine.Registry{}, fakes(t)
	registry.Register("probe", p.factory)
	start(t, engine.Options{Clients: clients, Registry: registry}, parse(t, allMaps+ownedSecrets))
	p.await(t, "map", 1)
	p.await(t, "owner", 1)

	cluster.Must(t, p.client().Create(t.Context(), configMap("ns", "made", "new"), engine.WriteOptions{}))
	p.await(t, "made", 1)
	var got corev1.ConfigMap
	if err := p.client().Get(t.Context(), engine.Ref{Kind: configMaps, Namespace: "ns", Name: "made"}, &got); err != nil || got.Data["value"] != "new" {
		t.Errorf("got %+v, %v", got, err)
	}

	resource := schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	cluster.Must(t, clients.Metadata.Resource(resource).Namespace("ns").Delete(t.Context(), "secret", metav1.DeleteOptions{}))
	p.await(t, "owner", 2)
}

func TestDescribeFindsAVersion(t *testing.T) {
	t.Parallel()
	p, registry := &probe{}, &engine.Registry{}
	registry.Register("probe", p.factory)
	start(t, engine.Options{Clients: fakes(t), Registry: registry}, parse(t, allMaps))
	p.await(t, "map", 1)
	if got, err := p.client().Describe(t.Context(), schema.GroupVersion{}, "ConfigMap"); err != nil || got.Kind != configMaps {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := p.client().Describe(t.Context(), schema.GroupVersion{Group: "other"}, "ConfigMap"); !errors.Is(err, engine.ErrKindNotServed) {
		t.Errorf("a kind of an unknown group gave %v", err)
	}
}

// tagged is a handler with a config, a background job and a metric.
type tagged struct {
	engine.Handler
	prometheus.Gauge
	running *atomic.Int32
}

func (h tagged) Run(ctx context.Context) error {
	h.running.Add(1)
	defer h.running.Add(-1)
	<-ctx.Done()
	return nil
}

func TestAReloadReplacesOnlyAHandlerWhoseInputsChanged(t *testing.T) {
	t.Parallel()
	p, registry, metrics := &probe{}, &engine.Registry{}, prometheus.NewPedanticRegistry()
	var running atomic.Int32
	registry.Register("probe", func(s engine.Setup) (engine.Handler, error) {
		var config struct {
			Tag float64 `json:"tag"`
		}
		if err := s.DecodeConfig(&config); err != nil {
			return nil, err
		}
		gauge := prometheus.NewGauge(prometheus.GaugeOpts{Name: "tag"})
		gauge.Set(config.Tag)
		handler, err := p.factory(s)
		return tagged{handler, gauge, &running}, err
	})
	expect := func(tag float64, runners int32) {
		t.Helper()
		cluster.Eventually(t, func() error {
			samples, err := cluster.Gather(metrics)
			if got := samples.Sum("tag", "handler", "probe"); got != tag || running.Load() != runners {
				return fmt.Errorf("tag is %v with %d runners, want %v with %d", got, running.Load(), tag, runners)
			}
			return err
		})
	}
	const entry = "handlers: [{name: probe, config: {%s}}]"
	e := start(t, engine.Options{Clients: fakes(t), Registry: registry, Metrics: metrics}, parse(t, allMaps+fmt.Sprintf(entry, "tag: 1")))
	p.await(t, "map", 1)
	expect(1, 1)

	cluster.Must(t, e.Load(parse(t, allMaps+ownedSecrets+fmt.Sprintf(entry, "tag: 1"))))
	p.await(t, "owner", 1)
	if runs := p.runs("map"); runs != 1 {
		t.Errorf("a new watch made another's key run %d times", runs)
	}

	err := e.Load(parse(t, allMaps+fmt.Sprintf(entry, "tga: 2")))
	if status := e.Status(); err == nil || !strings.Contains(status.ReloadError, "tga") || len(status.Watches) != 2 {
		t.Errorf("a bad config gave %v, and status %+v", err, status)
	}

	cluster.Must(t, e.Load(parse(t, allMaps+fmt.Sprintf(entry, "tag: 2"))))
	p.await(t, "map", 2)
	expect(2, 1)

	cluster.Must(t, e.Load(parse(t, "- {name: maps, apiVersion: v1, kind: ConfigMap}")))
	expect(0, 0)
	if samples, err := cluster.Gather(metrics); err != nil || len(samples.Select("watchwright_reconcile_total")) > 0 {
		t.Errorf("a removed handler left series behind, or %v", err)
	}
}

func TestCheckNamesWhatAFactoryDidWrong(t *testing.T) {
	t.Parallel()
	idle := engine.HandlerFunc(func(context.Context, engine.Key) (engine.Result, error) { return engine.Result{}, nil })
	for want, factory := range map[string]engine.Factory{
		"takes no config":    func(engine.Setup) (engine.Handler, error) { return idle, nil },
		"panic: out of luck": func(engine.Setup) (engine.Handler, error) { panic("out of luck") },
		"must not use its client": func(s engine.Setup) (engine.Handler, error) {
			return idle, s.Client.Create(t.Context(), configMap("ns", "a", "v"), engine.WriteOptions{})
		},
	} {
		registry := &engine.Registry{}
		registry.Register("probe", factory)
		if err := registry.Check(parse(t, allMaps+"handlers: [{name: probe, config: {a: 1}}]")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %v, want %q", err, want)
		}
	}
}

func TestACertificateWithNoAddressIsNotIgnoredInSilence(t *testing.T) {
	t.Parallel()
	for _, webhooks := range []engine.WebhookOptions{{}, {CertDir: "certs"}, {Secret: "ns/certs"}} {
		var log strings.Builder
		_, err := engine.New(engine.Options{Clients: fakes(t), Webhooks: webhooks, Log: slog.New(slog.NewTextHandler(&log, nil))})
		cluster.Must(t, err)
		if warned := strings.Contains(log.String(), "no bind address"); warned != (webhooks.CertDir+webhooks.Secret != "") {
			t.Errorf("%+v logs %q", webhooks, &log)
		}
	}
}
