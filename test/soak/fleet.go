package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

const leaseNamespace = "default"

// fleet is two replicas behind one proxy, with only the RBAC permissions that "watchwright rbac" prints.
type fleet struct {
	settings
	cluster  *cluster.Cluster
	proxy    *cluster.Proxy
	replicas [2]*cluster.Watchwright
	spec     string
	specFile string
	logFiles []string
	reloads  int
	// collector is Kubernetes' garbage collector, which removes a deleted job's children.
	collector *cluster.Process

	spoiled              atomic.Int64
	afterKill, afterStop []time.Duration
}

func startFleet(ctx context.Context, c *cluster.Cluster, s settings) (*fleet, error) {
	spec, err := os.ReadFile(cluster.Path("examples", "trainer", "spec.yaml"))
	if err != nil {
		return nil, err
	}
	f := &fleet{settings: s, cluster: c, spec: string(spec), specFile: filepath.Join(c.Dir, "spec.yaml")}
	if err := cluster.ReplaceFile(f.specFile, spec); err != nil {
		return nil, err
	}
	if err := f.startCollector(ctx); err != nil {
		return nil, err
	}
	user, err := leastUser(ctx, c, f.specFile)
	if err != nil {
		return nil, err
	}
	if f.proxy, err = c.StartProxy(user.Config); err != nil {
		return nil, err
	}
	for i := range f.replicas {
		if err := f.start(ctx, i); err != nil {
			f.proxy.Close()
			return nil, err
		}
	}
	return f, nil
}

func (f *fleet) startCollector(ctx context.Context) (err error) {
	f.collector, err = f.cluster.StartControllerManager(ctx, "garbagecollector")
	return err
}

func (f *fleet) start(ctx context.Context, i int) error {
	w, err := f.cluster.StartWatchwright(ctx, cluster.WatchwrightOptions{Spec: f.specFile, Kubeconfig: f.proxy.Kubeconfig, Args: []string{
		"--leader-elect", "--leader-elect-resource-namespace=" + leaseNamespace,
		fmt.Sprint("--leader-elect-lease-duration=", f.lease),
		fmt.Sprint("--leader-elect-renew-deadline=", f.lease*10/15),
		fmt.Sprint("--leader-elect-retry-period=", f.lease*2/15),
	}})
	if err != nil {
		return err
	}
	f.replicas[i], f.logFiles = w, append(f.logFiles, w.LogFile)
	return w.WaitSynced(ctx)
}

// leader waits for a replica to lead, and returns its index.
func (f *fleet) leader(ctx context.Context) (index int, err error) {
	err = cluster.Poll(ctx, patience, func() error {
		for i, w := range f.replicas {
			if m, err := w.Metrics(ctx); err == nil && m.Sum("watchwright_leader") == 1 {
				index = i
				return nil
			}
		}
		return errors.New("no replica leads")
	})
	return index, err
}

// awaitProgress returns once a leader has started on every key that it has. On a slow machine, disruptions that
// followed the clock alone could leave no time to work.
func (f *fleet) awaitProgress(ctx context.Context) error {
	return cluster.Poll(ctx, patience, func() error {
		for _, w := range f.replicas {
			m, err := w.Metrics(ctx)
			if err == nil && m.Sum("watchwright_leader") == 1 && m.Sum("watchwright_handler_held")+m.Sum("watchwright_queue_depth") == 0 {
				return nil
			}
		}
		return errors.New("no leader gets through its queues")
	})
}

// healthy fails if a replica has ended by itself, or a handler has panicked.
func (f *fleet) healthy(ctx context.Context) error {
	for _, w := range f.replicas {
		m, err := w.Metrics(ctx)
		if err != nil {
			return fmt.Errorf("a replica does not answer: %w\n%s", err, w.Tail(30))
		}
		if m.Sum("watchwright_reconcile_total", "result", "panic") > 0 {
			return errors.New("a handler has panicked")
		}
	}
	return nil
}

func (f *fleet) stop() error { return errors.Join(f.replicas[0].Stop(), f.replicas[1].Stop()) }

// keepLogs moves the replicas' logs out of the cluster's folder, which is about to go. If the failure is one
// job's, it adds what the replicas can explain of that.
func (f *fleet) keepLogs(ctx context.Context, failure error) error {
	dir, err := os.MkdirTemp("", "watchwright-soak-")
	if err != nil {
		return err
	}
	for i, file := range f.logFiles {
		err = errors.Join(err, os.Rename(file, filepath.Join(dir, fmt.Sprintf("replica-%03d.log", i))))
	}
	if e, ok := errors.AsType[jobError](failure); ok {
		for i, w := range f.replicas {
			if text, failed := cluster.HTTPGet(ctx, "http://"+w.DebugAddress+"/explain?kind=TrainJob&namespace="+e.job.namespace+"&name="+e.job.name); failed == nil {
				err = errors.Join(err, os.WriteFile(filepath.Join(dir, fmt.Sprintf("explain-%d.json", i)), text, 0o600))
			}
		}
	}
	log.Printf("the replicas' logs are in %s", dir)
	return err
}

func leastUser(ctx context.Context, c *cluster.Cluster, specFile string) (*cluster.User, error) {
	binary, err := cluster.Binary(ctx)
	if err != nil {
		return nil, err
	}
	const account = "watchwright"
	cmd := exec.CommandContext(ctx, binary, "rbac", "--spec="+specFile, "--kubeconfig="+c.Kubeconfig, "--leader-elect",
		"--namespace="+leaseNamespace, "--service-account="+account)
	cmd.Stderr = os.Stderr
	roles, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	if _, err := c.Apply(ctx, leaseNamespace, string(roles)+"\n---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: "+account+"}"); err != nil {
		return nil, err
	}
	return c.ServiceAccount(ctx, leaseNamespace, account)
}
