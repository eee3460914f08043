package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	namespaces = 10
	// atOnce bounds the jobs in mid-life, each of which polls the server.
	atOnce = 40
)

var (
	trainJobs  = schema.GroupVersionResource{Group: "trainer.kubeflow.org", Version: "v1alpha1", Resource: "trainjobs"}
	jobSets    = schema.GroupVersionResource{Group: "jobset.x-k8s.io", Version: "v1alpha2", Resource: "jobsets"}
	configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	secrets    = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
)

// workload plays the users, and JobSet's controller. It goes straight to the server, not through the proxy.
type workload struct {
	cluster *cluster.Cluster
	seed    uint64
	jobs    []*job
}

func namespace(i int) string { return fmt.Sprint("soak-", i%namespaces) }

func newWorkload(ctx context.Context, c *cluster.Cluster, seed uint64) (*workload, error) {
	for i := range namespaces {
		if _, err := c.Apply(ctx, "", "apiVersion: v1\nkind: Namespace\nmetadata: {name: "+namespace(i)+"}"); err != nil {
			return nil, err
		}
	}
	return &workload{cluster: c, seed: seed}, nil
}

// run starts n more jobs, evenly over a period, and returns when each has reached the end of its script.
func (w *workload) run(ctx context.Context, n int, period time.Duration, deleteAll bool) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for range n {
		i := len(w.jobs)
		j := &job{
			cluster: w.cluster, namespace: namespace(i), name: fmt.Sprint("job-", i),
			random: rand.New(rand.NewPCG(w.seed, uint64(100+i))),
		}
		w.jobs = append(w.jobs, j)
		group.Go(func() error {
			if err := j.live(ctx, deleteAll); err != nil {
				return jobError{j, err}
			}
			return nil
		})
		if err := sleep(ctx, period/time.Duration(n)); err != nil {
			return cmp.Or(group.Wait(), err)
		}
	}
	return group.Wait()
}

// audit waits until every live job has exactly its objects, as first seen, and nothing else is left.
func (w *workload) audit(ctx context.Context) error {
	var live, finished int
	err := cluster.Poll(ctx, patience, func() error {
		all, err := w.list(ctx)
		if err != nil {
			return err
		}
		live, finished = 0, 0
		unclaimed := sets.KeySet(all)
		for _, j := range w.jobs {
			if j.deleted {
				continue
			}
			if err := j.check(all); err != nil {
				return jobError{j, err}
			}
			unclaimed.Delete(j.wanted()...)
			if live++; j.finished {
				finished++
			}
		}
		if stray, ok := unclaimed.PopAny(); ok {
			return fmt.Errorf("%s and %d more belong to no live job", stray, len(unclaimed))
		}
		return nil
	})
	if err == nil {
		log.Printf("%d jobs are live, %d of them finished, and %d deleted: each has exactly its objects and its first key", live, finished, len(w.jobs)-live)
	}
	return err
}

func (w *workload) list(ctx context.Context) (objects, error) {
	all := objects{}
	for i := range namespaces {
		for _, resource := range []schema.GroupVersionResource{trainJobs, jobSets, configMaps, secrets} {
			list, err := w.cluster.Dynamic.Resource(resource).Namespace(namespace(i)).List(ctx, metav1.ListOptions{})
			if err != nil {
				return nil, err
			}
			for _, obj := range list.Items {
				all[address{resource, obj.GetNamespace(), obj.GetName()}] = &obj
			}
		}
	}
	return all, nil
}
