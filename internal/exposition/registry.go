package exposition

import (
	"bufio"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
)

// Registry is a Prometheus registry that serves itself. In the text format it streams the collectors that are a [Source] too,
// whose names must be no other collector's. It is safe for concurrent use.
type Registry struct {
	*prometheus.Registry
	log *slog.Logger
	// streamed has the sources' collectors, for the other formats.
	streamed *prometheus.Registry

	mu      sync.Mutex
	sources []Source
}

// NewRegistry returns an empty registry, which logs the collectors that fail.
func NewRegistry(log *slog.Logger) *Registry {
	return &Registry{Registry: prometheus.NewRegistry(), streamed: prometheus.NewRegistry(), log: log}
}

// Register implements prometheus.Registerer.
func (r *Registry) Register(c prometheus.Collector) error {
	source, isSource := c.(Source)
	if !isSource {
		return r.Registry.Register(c)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sources = append(r.sources, source)
	return r.streamed.Register(c)
}

func (r *Registry) families() (all []Family) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, source := range r.sources {
		all = append(all, source.Families()...)
	}
	return all
}

// ServeHTTP goes on after a collector has failed, so that one handler's cannot hide the other metrics.
func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	format := expfmt.NegotiateAccept(req.Header, expfmt.DefaultAcceptedFormats()...)
	if format.FormatType() != expfmt.TypeTextPlain {
		options := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(r.log.Handler(), slog.LevelWarn)}
		promhttp.HandlerFor(prometheus.Gatherers{r.Registry, r.streamed}, options).ServeHTTP(w, req)
		return
	}
	w.Header().Set("Content-Type", string(format))
	var body io.Writer = w
	if acceptsGzip(req) {
		w.Header().Set("Content-Encoding", "gzip")
		compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
		defer compressed.Close()
		body = compressed
	}
	buffered := bufio.NewWriterSize(body, 32<<10)
	defer buffered.Flush()

	gathered, err := r.Gather()
	if err != nil {
		r.log.Warn("some metrics are left out", "error", err)
	}
	encoder := expfmt.NewEncoder(buffered, format)
	for _, family := range gathered {
		_ = encoder.Encode(family) // A family that was gathered is valid, so only a scraper that has gone can fail it.
	}
	writeText(buffered, r.families())
}

func acceptsGzip(req *http.Request) bool {
	return slices.ContainsFunc(strings.Split(req.Header.Get("Accept-Encoding"), ","), func(coding string) bool { return strings.TrimSpace(coding) == "gzip" })
}
