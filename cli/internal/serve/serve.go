// Package serve serves the process's plain HTTP endpoints: metrics, probes and debugging.
package serve

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Options says what to serve and where. An address of "" or "0" is off. Metrics and probes may share one.
type Options struct {
	MetricsAddress, HealthAddress, DebugAddress string

	Metrics prometheus.Gatherer
	// Ready decides /readyz.
	Ready func() error
	// Debug is served beside pprof.
	Debug http.Handler
	Log   *slog.Logger
}

// Start listens on every address or on none. It calls failed if a server ends before stop is called.
func Start(opts Options, failed func(error)) (stop func(), err error) {
	var servers []*http.Server
	stop = func() {
		for _, s := range servers {
			_ = s.Close()
		}
	}
	errorLog := slog.NewLogLogger(opts.Log.Handler(), slog.LevelWarn)
	muxes := map[string]*http.ServeMux{}
	for _, endpoint := range []struct {
		name, address string
		mount         func(*http.ServeMux)
	}{
		{"metrics", opts.MetricsAddress, opts.mountMetrics},
		{"probes", opts.HealthAddress, opts.mountProbes},
		{"debug", opts.DebugAddress, opts.mountDebug},
	} {
		if endpoint.address == "" || endpoint.address == "0" {
			continue
		}
		// Debugging never rides on an address that was opened for something else.
		if mux := muxes[endpoint.address]; mux != nil && endpoint.name != "debug" {
			endpoint.mount(mux)
			continue
		}
		listener, err := net.Listen("tcp", endpoint.address)
		if err != nil {
			stop()
			return nil, fmt.Errorf("serving %s: %w", endpoint.name, err)
		}
		mux := http.NewServeMux()
		endpoint.mount(mux)
		server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 90 * time.Second, ErrorLog: errorLog}
		muxes[endpoint.address], servers = mux, append(servers, server)
		opts.Log.Info("serving "+endpoint.name, "address", listener.Addr().String())
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				failed(fmt.Errorf("serving %s: %w", endpoint.name, err))
			}
		}()
	}
	return stop, nil
}

func (o Options) mountMetrics(mux *http.ServeMux) {
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.Metrics, promhttp.HandlerOpts{
		// One handler's broken collector must not hide the rest.
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(o.Log.Handler(), slog.LevelWarn),
	}))
}

func (o Options) mountProbes(mux *http.ServeMux) {
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(o.Ready))
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

func (o Options) mountDebug(mux *http.ServeMux) {
	mux.Handle("/", o.Debug)
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
}
