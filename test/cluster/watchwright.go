package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// WatchwrightOptions says how to run the watchwright program.
type WatchwrightOptions struct {
	// Binary is the program's path. Default: what [Binary] returns.
	Binary string
	// Spec is the spec file's path.
	Spec string
	// Kubeconfig is for a [User] or a [Proxy]. Default: the administrator's.
	Kubeconfig string
	// Args are added to those of "watchwright run".
	Args []string
	Env  []string
}

// Watchwright is a running "watchwright run".
type Watchwright struct {
	*Process
	// The addresses are host:port, on loopback.
	MetricsAddress, HealthAddress, DebugAddress string
}

// StartWatchwright runs the program, and waits until it is ready. Its watches may still
// be syncing: see [Watchwright.WaitSynced].
func (c *Cluster) StartWatchwright(ctx context.Context, opts WatchwrightOptions) (*Watchwright, error) {
	path, err := Binary(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(3)
	if err != nil {
		return nil, err
	}
	w := &Watchwright{MetricsAddress: loopback(ports[0]), HealthAddress: loopback(ports[1]), DebugAddress: loopback(ports[2])}
	w.Process, err = c.StartProcess(ctx, Command{Program: cmp.Or(opts.Binary, path), Env: opts.Env, Args: append([]string{
		"run", "--spec=" + opts.Spec, "--kubeconfig=" + cmp.Or(opts.Kubeconfig, c.Kubeconfig),
		"--metrics-bind-address=" + w.MetricsAddress, "--health-probe-bind-address=" + w.HealthAddress,
		"--debug-bind-address=" + w.DebugAddress,
	}, opts.Args...)})
	if err != nil {
		return nil, err
	}
	if err := w.WaitHTTP(ctx, "http://"+w.HealthAddress+"/readyz"); err != nil {
		w.Kill()
		return nil, err
	}
	return w, nil
}

// Watchwright is StartWatchwright for a test.
func (c *Cluster) Watchwright(t testing.TB, opts WatchwrightOptions) *Watchwright {
	t.Helper()
	w, err := c.StartWatchwright(t.Context(), opts)
	Must(t, err)
	w.EndWith(t)
	return w
}

// Metrics scrapes the process.
func (w *Watchwright) Metrics(ctx context.Context) (Metrics, error) {
	return scrape(ctx, w.MetricsAddress)
}

func scrape(ctx context.Context, address string) (Metrics, error) {
	text, err := HTTPGet(ctx, "http://"+address+"/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	return flatten(slices.Collect(maps.Values(families))), err
}

// WaitSynced returns once the named watches are Synced. With no name, it waits until none is Syncing.
func (w *Watchwright) WaitSynced(ctx context.Context, watches ...string) error {
	return w.WaitUntil(ctx, func() error {
		m, err := w.Metrics(ctx)
		if err != nil {
			return err
		}
		const state = "watchwright_watch_state"
		for _, name := range watches {
			if m.Sum(state, "watch", name, "state", "Synced") == 0 {
				return fmt.Errorf("watch %s is not synced", name)
			}
		}
		if len(watches) == 0 && (m.Sum(state) == 0 || m.Sum(state, "state", "Syncing") > 0) {
			return errors.New("a watch is still syncing")
		}
		return nil
	})
}

// ReplaceFile writes a file, such as a spec, so that no reader sees half of it.
func ReplaceFile(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
