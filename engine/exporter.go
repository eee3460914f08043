package engine

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/internal/exposition"
)

// Exporter is a handler that exports metrics about its objects, under names that its config chooses. It differs from a
// prometheus.Collector in these ways:
//
//   - No label is added, and a reload may change a metric's labels and help.
//   - A spec is refused if a name is the engine's, or is used twice.
//   - Only the leader exports, and only once the handler has caught up with its watches. So a scrape never takes the
//     first few objects for all of them.
type Exporter interface {
	ExportedMetrics() []ExportedMetric
	// Export is called for each scrape, and may send only the metrics that ExportedMetrics lists.
	Export(chan<- prometheus.Metric)
}

// ExportedMetric is a metric that an [Exporter] may export.
type ExportedMetric struct {
	Name string
	// Setting is the place of the name in the config, as [Setup.ConfigError] takes it.
	Setting []string
}

// reservedPrefixes are those of the engine's metrics, and of the Go runtime's and the process's.
var reservedPrefixes = []string{"watchwright_", "go_", "process_"}

var histogramSuffix, histogramSuffixes = regexp.MustCompile(`_(bucket|count|sum)$`), regexp.MustCompile(`(_bucket|_count|_sum)+$`)

func reservedPrefix(name string) (prefix string, reserved bool) {
	for _, prefix := range reservedPrefixes {
		if strings.HasPrefix(name, prefix) {
			return prefix, true
		}
	}
	return "", false
}

// collectedNames returns the names of the handler's metrics as a prometheus.Collector, less those that no Exporter may use.
func (in *instance) collectedNames() (names []string) {
	collector, ok := in.handler.(prometheus.Collector)
	if !ok {
		return nil
	}
	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		collector.Describe(descs)
	}()
	for desc := range descs {
		var name string
		_, _ = fmt.Sscanf(desc.String(), "Desc{fqName: %q", &name) // Only its text tells a description's name.
		if _, reserved := reservedPrefix(name); !reserved {
			names = append(names, name)
		}
	}
	return names
}

func (in *instance) exportedNames() (names []string) {
	if exporter, ok := in.handler.(Exporter); ok {
		for _, m := range exporter.ExportedMetrics() {
			names = append(names, m.Name)
		}
	}
	return names
}

// checkExports refuses each exported name that something else uses. Of two handlers, the later one is at fault.
func checkExports(instances []*instance) error {
	if !slices.ContainsFunc(instances, func(in *instance) bool { _, ok := in.handler.(Exporter); return ok }) {
		return nil
	}
	collected, exportedBy := sets.New[string](), map[string]string{}
	for _, in := range instances {
		collected.Insert(in.collectedNames()...)
	}
	check := func(name string) error {
		if prefix, reserved := reservedPrefix(name); reserved {
			return fmt.Errorf("names that start with %s are kept for the process's own metrics", prefix)
		}
		if handler, taken := exportedBy[name]; taken {
			return fmt.Errorf("the handler %s already exports a metric named %s", handler, name)
		}
		// A histogram takes three more names than its own.
		for _, taken := range []string{name, histogramSuffix.ReplaceAllString(name, "")} {
			if collected.Has(taken) {
				return fmt.Errorf("another handler already exports a metric named %s", taken)
			}
		}
		return nil
	}
	var errs []error
	for _, in := range instances {
		if exporter, ok := in.handler.(Exporter); ok {
			for _, m := range exporter.ExportedMetrics() {
				if err := check(m.Name); err != nil {
					errs = append(errs, in.inputs.entry.ConfigError(err, m.Setting...))
				} else {
					exportedBy[m.Name] = in.inputs.entry.Name
				}
			}
		}
	}
	return errors.Join(errs...)
}

// exports is the collector for every [Exporter] that is not an [exposition.Source]. It describes nothing, because a registry holds a
// name to its first labels and help for the life of the process.
type exports struct{ engine *Engine }

func (exports) Describe(chan<- *prometheus.Desc) {}

func (x exports) Collect(ch chan<- prometheus.Metric) {
	for _, exporter := range x.engine.exporters() {
		if _, streams := exporter.(exposition.Source); !streams {
			exporter.Export(ch)
		}
	}
}

// streamedExports is the collector for the others.
type streamedExports struct{ exports }

func (x streamedExports) Collect(ch chan<- prometheus.Metric) { exposition.Collect(x, ch) }

func (x streamedExports) Families() (all []exposition.Family) {
	for _, exporter := range x.engine.exporters() {
		if source, streams := exporter.(exposition.Source); streams {
			all = append(all, source.Families()...)
		}
	}
	return all
}

func (e *Engine) exporters() (all []Exporter) {
	for _, x := range e.executors() {
		if x == e.executor || e.exportClash(x) == nil {
			all = append(all, x.caughtUpExporters()...)
		}
	}
	return all
}

// exportCheck is the result of comparing the exported names of two builds.
type exportCheck struct {
	trusted, own *build
	err          error
}

// exportClash refuses the gauges of a WatchSpec object if one has a name that the operator's own specs use.
func (e *executor) exportClash(tenant *executor) error {
	e.mu.Lock()
	trusted := e.loaded
	e.mu.Unlock()
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	if c := &tenant.exportCheck; c.trusted != trusted || c.own != tenant.loaded {
		*c = exportCheck{trusted, tenant.loaded, checkExports(slices.Concat(trusted.instances, tenant.loaded.instances))}
	}
	return tenant.exportCheck.err
}

func (e *executor) caughtUpExporters() (exporters []Exporter) {
	e.mu.Lock()
	defer e.mu.Unlock()
	term := e.leader.Term()
	for _, r := range *e.runners.Load() {
		exporter, ok := r.instance.handler.(Exporter)
		if !ok || term == nil {
			continue
		}
		if r.instance.caughtUpIn != term && e.caughtUp(r) {
			r.instance.caughtUpIn = term
		}
		if r.instance.caughtUpIn == term {
			exporters = append(exporters, exporter)
		}
	}
	return exporters
}

// caughtUp reports whether every cached object has been queued for a handler, and then reconciled. The caller must hold e.mu.
func (e *executor) caughtUp(r *handlerRunner) bool {
	name := r.instance.client.handler
	if slices.Contains(e.replaying, name) || !e.watches.Routing(name) {
		return false
	}
	stats := r.queue.Stats()
	return stats.Running+stats.Waiting == 0
}
