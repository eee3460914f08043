package main

import (
	"context"
	"fmt"
	"log"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

// restarts runs the restart-on-change recipe alone, and then Reloader.
func restarts(ctx context.Context, s *server, set settings) (report, error) {
	unrelated, workloads := set.size(7_000), set.size(1_000)
	if _, err := cluster.Binary(ctx); err != nil {
		return report{}, err
	}
	if err := s.createNamespace(ctx, appNamespace); err != nil {
		return report{}, err
	}
	err := inParallel(ctx, workloads, func(ctx context.Context, i int) error {
		_, err := s.Apply(ctx, appNamespace, "---"+strings.ReplaceAll(configuredDeployment, "NAME", appName(i)))
		return err
	})
	if err != nil {
		return report{}, err
	}
	if err := s.loadNeighbours(ctx, unrelated); err != nil {
		return report{}, err
	}
	run, err := s.runRestarts(ctx, workloads)
	if err != nil {
		return report{}, err
	}
	columns, peak, anonymous := []string{"Watchwright"}, []float64{run.peak}, []float64{run.anonymous}
	if set.peers {
		reloader, err := s.runReloader(ctx)
		if err != nil {
			return report{}, err
		}
		columns, peak, anonymous = append(columns, "Reloader"), append(peak, reloader.peak), append(anonymous, reloader.anonymous)
	}
	count := func(name string, n int) row {
		return row{name, func(n float64) string { return grouped(int(n)) }, []float64{float64(n)}}
	}
	return report{
		work: fmt.Sprintf("%s Deployments with a ConfigMap and a Secret each, beside %s ConfigMaps and Secrets of %d KiB each.",
			grouped(workloads), grouped(unrelated), neighbourSize>>10),
		columns: columns,
		rows: []row{
			{"Peak memory", mebibytes, peak},
			{"Anonymous memory", mebibytes, anonymous},
			count(fmt.Sprintf("Requests in %.0f seconds at rest, other than watches", restPeriod.Seconds()), run.atRest.reads()+run.atRest.writes()),
			count("Requests on a restart, other than lists and watches", run.onRestart.total("GET")+run.onRestart.writes()),
			count("Lists on a restart, other than streamed ones", run.onRestart.total("LIST")),
		},
	}, nil
}

// runRestarts takes over every Deployment, restarts one, and then starts the program again. The peak is that of either process.
func (s *server) runRestarts(ctx context.Context, workloads int) (run recipeRun, err error) {
	// session starts the program, has it work, and measures it once it is idle.
	session := func(work func(*cluster.Watchwright) error) error {
		w, err := s.StartWatchwright(ctx, cluster.WatchwrightOptions{Spec: cluster.Path("examples", "recipes", "restart-on-change.yaml")})
		if err != nil {
			return err
		}
		defer w.Kill()
		err = w.WaitUntil(ctx, func() error {
			const prefix = "/registry/secrets/" + appNamespace + "/restart-"
			records, err := s.countRange(ctx, keyRange{Key: []byte(prefix), End: []byte(prefix + "\xff")})
			if err != nil {
				return err
			}
			m, err := w.Metrics(ctx)
			if done := int(m.Sum("watchwright_reconcile_total", "result", "success")); err == nil && (done < workloads || records != workloads) {
				err = fmt.Errorf("%d Deployments have had %d reconciles, and have %d records", workloads, done, records)
			}
			return err
		})
		if err == nil {
			_, err = s.waitForRest(ctx, w.Process)
		}
		if err == nil {
			err = work(w)
		}
		if err != nil {
			return err
		}
		peak, anonymous, err := memoryOf(w.Process)
		log.Printf("peak %s, anonymous %s", mebibytes(peak), mebibytes(anonymous))
		run.peak, run.anonymous = max(run.peak, peak), max(run.anonymous, anonymous)
		return err
	}
	err = session(func(w *cluster.Watchwright) (err error) {
		if err := s.restartOne(ctx, w.Process); err != nil {
			return err
		}
		if _, err := s.waitForRest(ctx, w.Process); err != nil {
			return err
		}
		run.atRest, err = s.requestsDuring(ctx, func() error { return sleep(ctx, restPeriod) })
		return err
	})
	if err != nil {
		return run, err
	}
	run.onRestart, err = s.requestsDuring(ctx, func() error { return session(func(*cluster.Watchwright) error { return nil }) })
	log.Printf("at rest %v; on a restart %v", run.atRest, run.onRestart)
	return run, err
}

func (s *server) restartOne(ctx context.Context, p *cluster.Process) error {
	name, patch := appName(0), []byte(`{"data":{"setting":"b"}}`)
	if _, err := s.Kube.CoreV1().ConfigMaps(appNamespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return p.WaitUntil(ctx, func() error {
		deployment, err := s.Kube.AppsV1().Deployments(appNamespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil && len(deployment.Spec.Template.Annotations) == 0 {
			err = fmt.Errorf("%s has not been restarted", name)
		}
		return err
	})
}
