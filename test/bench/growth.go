package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

// growthCase is a piece of work that is timed at two sizes. In its texts $NS stands for its namespace and $N for its size, and a
// text with $I in it is repeated for each number below that. $V is "old" in the objects as they are made, and "new" in the change.
type growthCase struct {
	name string
	size int
	spec string
	// objects exist before the controller starts.
	objects []string
	// change is applied, or deleted, once the controller rests. Without one the start is timed.
	change  string
	deletes bool
}

func handlerGrowth(ctx context.Context, s *server, set settings) (report, error) {
	if err := s.ApplyFiles(ctx, "", cluster.Path("test", "childrentest", "crds.yaml")); err != nil {
		return report{}, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := s.echoInStatus(ctx); err != nil {
		return report{}, err
	}
	cases, err := growthCases()
	if err != nil {
		return report{}, err
	}
	r := report{work: "The controller's CPU, in one run of each size.", columns: []string{"The number given", fmt.Sprint(set.growth, " times as many")}}
	for i, c := range cases {
		cpu := make([]float64, 2)
		for j, n := range []int{set.size(c.size), set.size(c.size) * set.growth} {
			if cpu[j], err = s.timeGrowth(ctx, c, fmt.Sprint("case", i, "x", j), n); err != nil {
				return report{}, fmt.Errorf("%s: %w", c.name, err)
			}
		}
		r.rows = append(r.rows, row{fmt.Sprintf(c.name, set.size(c.size)), milliseconds, cpu})
	}
	return r, nil
}

func (s *server) timeGrowth(ctx context.Context, c growthCase, namespace string, n int) (cpu float64, err error) {
	expand := func(text, value string) (texts []string) {
		for i := 0; i == 0 || i < n && strings.Contains(text, "$I"); i++ {
			texts = append(texts, strings.NewReplacer("$NS", namespace, "$N", fmt.Sprint(n), "$I", fmt.Sprint(i), "$V", value).Replace(text))
		}
		return texts
	}
	specs := filepath.Join(s.Dir, namespace)
	if err := errors.Join(s.createNamespace(ctx, namespace), os.Mkdir(specs, 0o700)); err != nil {
		return 0, err
	}
	for i, spec := range expand(c.spec, "") {
		if err := os.WriteFile(filepath.Join(specs, fmt.Sprint(i, ".yaml")), []byte(spec), 0o600); err != nil {
			return 0, err
		}
	}
	for _, text := range c.objects {
		if err := s.writeAll(ctx, namespace, expand(text, "old"), false); err != nil {
			return 0, err
		}
	}
	before, err := s.requests(ctx)
	if err != nil {
		return 0, err
	}
	w, err := s.StartWatchwright(ctx, cluster.WatchwrightOptions{Spec: specs, Args: []string{"--log-level=warn"}})
	if err != nil {
		return 0, err
	}
	defer w.Kill()
	var began time.Duration
	var changes []string
	if c.change != "" {
		if before, err = s.waitForRest(ctx, w.Process); err == nil {
			began, err = cpuTime(w.Process)
		}
		if changes = expand(c.change, "new"); err == nil {
			err = s.writeAll(ctx, namespace, changes, c.deletes)
		}
		if err != nil {
			return 0, err
		}
	}
	after, err := s.waitForRest(ctx, w.Process)
	if err != nil {
		return 0, err
	}
	sent := after.since(before)
	if log.Printf("%s: requests %v", fmt.Sprintf(c.name, n), sent); sent.writes()-len(changes) < n {
		return 0, fmt.Errorf("the controller wrote fewer than %d objects:\n%s", n, w.Tail(20))
	}
	ended, err := cpuTime(w.Process)
	return (ended - began).Seconds(), err
}

// writeAll applies or deletes the object in each text.
func (s *server) writeAll(ctx context.Context, namespace string, texts []string, deletes bool) error {
	return inParallel(ctx, len(texts), func(ctx context.Context, i int) error {
		objects, err := cluster.Decode("---\n" + texts[i])
		if err != nil {
			return err
		}
		if !deletes {
			return s.ApplyObjects(ctx, namespace, objects...)
		}
		client, err := s.Resource(ctx, objects[0].GroupVersionKind(), namespace)
		if err != nil {
			return err
		}
		return client.Delete(ctx, objects[0].GetName(), metav1.DeleteOptions{})
	})
}

// echoInStatus runs a controller that copies the data of each Bare to its status, until ctx ends.
func (s *server) echoInStatus(ctx context.Context) error {
	client := s.Dynamic.Resource(schema.GroupVersionResource{Group: "children.test", Version: "v1", Resource: "bares"})
	events, err := client.Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	go func() {
		for event := range events.ResultChan() {
			if obj, ok := event.Object.(*unstructured.Unstructured); ok && !reflect.DeepEqual(obj.Object["data"], obj.Object["status"]) {
				patch, _ := json.Marshal(map[string]any{"status": obj.Object["data"]})
				if _, err := client.Namespace(obj.GetNamespace()).Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
					log.Print(err)
					return // The rollout then stops, and its case fails.
				}
			}
		}
	}()
	return nil
}
