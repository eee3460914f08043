package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

// syncCost is of a program that has handled every Secret, in bytes and seconds.
type syncCost struct{ peak, cpu float64 }

// secretsOnDisk compares each front of crcache, with a spill directory and no spec, with what it replaces.
func secretsOnDisk(ctx context.Context, s *server, set settings) (report, error) {
	program, err := s.buildOperator(ctx, "secrets")
	if err != nil {
		return report{}, err
	}
	count, spill := set.size(30_000), "-spill-dir="+s.Dir
	fronts := [][]string{{}, {spill}, {"-plain"}, {"-plain", spill}}
	var costs [3][][]syncCost
	for step, load := range []struct{ count, factor int }{{0, 0}, {count, 1}, {count, 3}} {
		if err := s.loadSecrets(ctx, load.count, load.factor); err != nil {
			return report{}, err
		}
		if costs[step], err = takeTurns(fronts, func(args []string) (syncCost, error) { return s.syncSecrets(ctx, program, args, load.count) }); err != nil {
			return report{}, err
		}
	}
	peak := func(c syncCost) float64 { return c.peak }
	empty := medians(costs[0], peak)
	overEmpty := func(runs [][]syncCost) []float64 {
		peaks := medians(runs, peak)
		for at := range peaks {
			peaks[at] -= empty[at]
		}
		return peaks
	}
	added, tripled := overEmpty(costs[1]), overEmpty(costs[2])
	work := grouped(count) + " Secrets of 1, 5 and 20 KB of random bytes, each given to an event handler."
	for at, name := range []string{"crcache", "crcache/informers"} {
		stock, ours := 2*at, 2*at+1
		work += fmt.Sprintf(" With `%s` they add 1/%.1f as much memory as without, and tripling their size adds %s to that.",
			name, added[stock]/added[ours], percent(tripled[ours]/added[ours]-1))
	}
	return report{
		work:    work,
		columns: []string{"controller-runtime", "crcache", "client-go", "crcache/informers"},
		rows: []row{
			{"Peak memory in an empty cluster", mebibytes, empty},
			{"Peak memory over that", mebibytes, added},
			{"The same, with each Secret three times as large", mebibytes, tripled},
			{"CPU until synced", seconds, medians(costs[1], func(c syncCost) float64 { return c.cpu })},
		},
	}, nil
}

// loadSecrets stores Secrets whose sizes are multiplied by a factor, in place of any with the same names.
func (s *server) loadSecrets(ctx context.Context, count, factor int) error {
	log.Printf("loading %d Secrets", count)
	const batchSize = 20
	err := inParallel(ctx, (count+batchSize-1)/batchSize, func(ctx context.Context, batch int) error {
		var values []keyValue
		for i := batch * batchSize; i < min((batch+1)*batchSize, count); i++ {
			d, data := newDice(4, i), make([]byte, factor*[]int{1000, 5000, 20_000}[i%3])
			_, _ = rand.NewChaCha8([32]byte([]byte(d.Hex(32)))).Read(data) // It never fails.
			secret := corev1.Secret{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint(d.Word(), "-", i), UID: types.UID(d.UID()), CreationTimestamp: metav1.Now()},
				Type:       corev1.SecretTypeOpaque, Data: map[string][]byte{"value": data},
			}
			value, err := json.Marshal(secret)
			if err != nil {
				return err
			}
			values = append(values, keyValue{[]byte("/registry/secrets/default/" + secret.Name), value})
		}
		return s.put(ctx, values)
	})
	return errors.Join(err, s.waitForIdle(ctx))
}

func (s *server) syncSecrets(ctx context.Context, program string, args []string, count int) (cost syncCost, err error) {
	p, err := s.StartProcess(ctx, cluster.Command{Program: program, Args: append([]string{"-cluster=" + s.Kubeconfig}, args...)})
	if err != nil {
		return cost, err
	}
	defer p.Kill()
	err = p.WaitUntil(ctx, func() error {
		if !strings.Contains(p.Log(), fmt.Sprintf("handled %d\n", count)) {
			return fmt.Errorf("it has not handled %d Secrets", count)
		}
		return nil
	})
	if err != nil {
		return cost, err
	}
	cpu, cpuErr := cpuTime(p)
	peak, peakErr := p.PeakRSS()
	cost = syncCost{float64(peak), cpu.Seconds()}
	log.Printf("secrets %v: peak %s, CPU %s", args, mebibytes(cost.peak), seconds(cost.cpu))
	return cost, errors.Join(cpuErr, peakErr)
}
