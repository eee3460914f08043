// Package serve serves the process's HTTP endpoints, other than the webhooks: metrics, probes and debugging.
package serve

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"
)

// An Endpoint is a listener and its routes.
type Endpoint struct {
	// Name says in logs and errors what is served.
	Name string
	// Address is host:port. "" and "0" turn the endpoint off.
	Address string
	Handler http.Handler
	// TLS is nil for plain HTTP.
	TLS *tls.Config
}

// Start listens on every address or on none. It calls failed if a server ends before stop is called.
func Start(endpoints []Endpoint, log *slog.Logger, failed func(error)) (stop func(), err error) {
	var servers []*http.Server
	stop = func() {
		for _, s := range servers {
			_ = s.Close()
		}
	}
	for _, e := range endpoints {
		if e.Address == "" || e.Address == "0" {
			continue
		}
		listener, err := net.Listen("tcp", e.Address)
		if err != nil {
			stop()
			return nil, fmt.Errorf("serving %s: %w", e.Name, err)
		}
		if e.TLS != nil {
			// Unlike ServeTLS this offers only HTTP/1, whose requests are harder to flood a server with.
			listener = tls.NewListener(listener, e.TLS)
		}
		server := &http.Server{
			Handler: e.Handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 90 * time.Second,
			ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		}
		servers = append(servers, server)
		log.Info("serving "+e.Name, "address", listener.Addr().String(), "tls", e.TLS != nil)
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				failed(fmt.Errorf("serving %s: %w", e.Name, err))
			}
		}()
	}
	return stop, nil
}

// Metrics serves /metrics.
func Metrics(metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	return mux
}

// Probes serves /healthz, which always passes, and /readyz.
func Probes(ready func() error) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(ready))
	return mux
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

// Debug serves pprof beside the engine's debug handler.
func Debug(engine http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", engine)
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}
