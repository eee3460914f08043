// Command demo runs an MPI TrainJob and a recipe through Watchwright on a throwaway control plane. See "make demo".
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"text/tabwriter"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	namespace = metav1.NamespaceDefault
	// jobName is the one in examples/trainer/trainjob.yaml.
	jobName       = "hello-mpi"
	strangers     = 500
	strangerBytes = 200 << 10
	addedWatch    = `  - name: services
    apiVersion: v1
    kind: Service
    metadataOnly: true
    handlers: [log]
`
)

func main() {
	stay := flag.Bool("stay", false, "keep everything running until interrupted")
	flag.Parse()
	if err := run(*stay); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	cluster     *cluster.Cluster
	watchwright *cluster.Watchwright
	specFile    string
	spec        []byte
}

func run(stay bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	heading("Starting etcd and kube-apiserver on loopback, with Trainer's CRDs and runtimes")
	c, err := cluster.Start(ctx, cluster.Options{Install: cluster.Trainer})
	if err != nil {
		return err
	}
	defer func() {
		heading("Cleaning up")
		c.Stop()
	}()
	d := &demo{cluster: c, specFile: filepath.Join(c.Dir, "specs", "trainer.yaml")}
	steps := []func(context.Context) error{d.fill, d.startController, d.submit, d.showCaches, d.addKind, d.addRecipe}
	if stay {
		steps = append(steps, d.stay)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return d.watchwright.Stop()
}

func heading(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

func (d *demo) fill(ctx context.Context) error {
	heading("Filling it with %d unrelated ConfigMaps, %d MiB in all", strangers, strangers*strangerBytes>>20)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	data := map[string]string{"filler": strings.Repeat("x", strangerBytes)}
	if _, err := d.cluster.Apply(ctx, "", "apiVersion: v1\nkind: Namespace\nmetadata: {name: unrelated}"); err != nil {
		return err
	}
	for i := range strangers {
		group.Go(func() error {
			_, err := d.cluster.Kube.CoreV1().ConfigMaps("unrelated").Create(ctx,
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("unrelated-", i)}, Data: data}, metav1.CreateOptions{})
			return err
		})
	}
	return group.Wait()
}

func (d *demo) startController(ctx context.Context) (err error) {
	heading("Building Watchwright and running it on a directory with a copy of examples/trainer/spec.yaml")
	if d.spec, err = os.ReadFile(cluster.Path("examples", "trainer", "spec.yaml")); err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Dir(d.specFile), 0o700); err != nil {
		return err
	}
	if err := cluster.ReplaceFile(d.specFile, d.spec); err != nil {
		return err
	}
	if d.watchwright, err = d.cluster.StartWatchwright(ctx, cluster.WatchwrightOptions{Spec: filepath.Dir(d.specFile)}); err != nil {
		return err
	}
	return d.watchwright.WaitSynced(ctx)
}

func (d *demo) submit(ctx context.Context) error {
	heading("Submitting examples/trainer/trainjob.yaml, an MPI job on the stock runtime deepspeed-distributed")
	if err := d.cluster.ApplyFiles(ctx, namespace, cluster.Path("examples", "trainer", "trainjob.yaml")); err != nil {
		return err
	}
	jobSets := d.cluster.Dynamic.Resource(schema.GroupVersionResource{Group: "jobset.x-k8s.io", Version: "v1alpha2", Resource: "jobsets"})
	return d.watchwright.WaitUntil(ctx, func() error {
		jobSet, err := jobSets.Namespace(namespace).Get(ctx, jobName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		hostfile, err := d.cluster.Kube.CoreV1().ConfigMaps(namespace).Get(ctx, jobName+"-mpi-hostfile", metav1.GetOptions{})
		if err != nil {
			return err
		}
		jobSet.SetManagedFields(nil)
		text, err := yaml.Marshal(jobSet)
		if err != nil {
			return err
		}
		heading("Its JobSet")
		fmt.Print(string(text))
		heading("Its hostfile")
		fmt.Print(hostfile.Data["hostfile"])
		return nil
	})
}

func (d *demo) showCaches(ctx context.Context) error {
	heading("What Watchwright holds")
	var m cluster.Metrics
	if err := d.watchwright.WaitUntil(ctx, func() (err error) {
		if m, err = d.watchwright.Metrics(ctx); err == nil && m.Sum("watchwright_cache_objects", "watch", "jobsets") == 0 {
			err = errors.New("the JobSet is not cached")
		}
		return err
	}); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WATCH\tSTATE\tOBJECTS\tBYTES")
	for _, state := range m.Select("watchwright_watch_state") {
		if name := state.Labels["watch"]; state.Value == 1 {
			fmt.Fprintf(table, "%s\t%s\t%.0f\t%.0f\n", name, state.Labels["state"],
				m.Sum("watchwright_cache_objects", "watch", name), m.Sum("watchwright_cache_bytes", "watch", name))
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Printf("\nThe caches hold %.0f KiB, beside %d MiB of unrelated ConfigMaps.\n", m.Sum("watchwright_cache_bytes")/1024, strangers*strangerBytes>>20)
	if peak, err := d.watchwright.PeakRSS(); err == nil { // only Linux tells
		fmt.Printf("The process has peaked at %d MiB.\n", peak>>20)
	}
	return nil
}

func (d *demo) addKind(ctx context.Context) error {
	heading("Adding a kind to the spec, with no restart")
	fmt.Print(addedWatch)
	if err := cluster.ReplaceFile(d.specFile, []byte(strings.Replace(string(d.spec), "\nwatches:\n", "\nwatches:\n"+addedWatch, 1))); err != nil {
		return err
	}
	if err := d.watchwright.WaitSynced(ctx, "services"); err != nil {
		return err
	}
	heading("Creating the Service \"hello\", which the log handler then reports")
	if _, err := d.cluster.Apply(ctx, namespace, "apiVersion: v1\nkind: Service\nmetadata: {name: hello}\nspec: {clusterIP: None}"); err != nil {
		return err
	}
	return d.watchwright.WaitUntil(ctx, func() error {
		for line := range strings.Lines(d.watchwright.Log()) {
			if strings.Contains(line, `"name":"hello"`) {
				fmt.Print(line)
				return nil
			}
		}
		return errors.New("the Service is not reported")
	})
}

func (d *demo) addRecipe(ctx context.Context) error {
	const file = "copy-secret.yaml"
	heading("Putting examples/recipes/%s in the directory, again with no restart", file)
	recipe, err := os.ReadFile(cluster.Path("examples", "recipes", file))
	if err != nil {
		return err
	}
	fmt.Print(string(recipe))
	if err := cluster.ReplaceFile(filepath.Join(filepath.Dir(d.specFile), file), recipe); err != nil {
		return err
	}
	heading("Creating the Secret infra/registry and the team namespace \"search\", and then changing the Secret")
	if err := d.cluster.ApplyFiles(ctx, "", cluster.Path("examples", "recipes", "objects", "team.yaml")); err != nil {
		return err
	}
	if err := d.showCopy(ctx); err != nil {
		return err
	}
	patch := []byte(`{"stringData":{"token":"rotated"}}`)
	if _, err := d.cluster.Kube.CoreV1().Secrets("infra").Patch(ctx, "registry", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return d.showCopy(ctx)
}

// showCopy waits until the recipe's copy has the token of its source.
func (d *demo) showCopy(ctx context.Context) error {
	source, err := d.cluster.Kube.CoreV1().Secrets("infra").Get(ctx, "registry", metav1.GetOptions{})
	if err != nil {
		return err
	}
	return d.watchwright.WaitUntil(ctx, func() error {
		copied, err := d.cluster.Kube.CoreV1().Secrets("search").Get(ctx, "registry", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !bytes.Equal(copied.Data["token"], source.Data["token"]) {
			return errors.New("the copy differs from its source")
		}
		fmt.Printf("search/registry has the token %q\n", copied.Data["token"])
		return nil
	})
}

func (d *demo) stay(ctx context.Context) error {
	if _, err := d.cluster.StartControllerManager(ctx, "garbagecollector", "namespace", "deployment", "replicaset", "job"); err != nil {
		return err
	}
	heading("Staying up until Ctrl-C. There is no kubelet, so no Pod runs")
	fmt.Printf(`export KUBECONFIG=%s

Specs, which you can edit: %s
Log:                       %s
Status page:               http://%s/
Metrics:                   http://%s/metrics
`, d.cluster.Kubeconfig, filepath.Dir(d.specFile), d.watchwright.LogFile, d.watchwright.DebugAddress, d.watchwright.MetricsAddress)
	<-ctx.Done()
	return nil
}
