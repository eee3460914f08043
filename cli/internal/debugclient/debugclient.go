// Package debugclient asks a running process through its debug address.
package debugclient

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/report"
)

const (
	timeout  = 30 * time.Second
	maxReply = 64 << 20
)

// Status returns the state of the process at address, which is host:port or a URL.
func Status(ctx context.Context, address string) (status engine.Status, err error) {
	err = get(ctx, address, "/status", &status)
	return status, err
}

// Explain returns what the process at address knows of one object.
func Explain(ctx context.Context, address, kind, namespace, name string) (explanation report.Explanation, err error) {
	query := url.Values{"kind": {kind}, "namespace": {namespace}, "name": {name}}
	err = get(ctx, address, "/explain?"+query.Encode(), &explanation)
	return explanation, err
}

func get(ctx context.Context, address, path string, into any) error {
	base := strings.TrimSuffix(address, "/")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, base+path, nil)
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		return fmt.Errorf("%w\nis a process running with --debug-bind-address at %s?", err, address)
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<10))
		return fmt.Errorf("%s answered %s: %s", address, reply.Status, strings.TrimSpace(string(text)))
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(into); err != nil {
		return fmt.Errorf("%s is not a debug address: %w", address, err)
	}
	return nil
}
