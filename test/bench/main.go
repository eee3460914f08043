// Command bench measures Watchwright beside its peers on a real control plane, and writes the tables and
// charts of docs/benchmarks.md. It needs Linux, and a machine with nothing else to do.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

// settings are the flags that scenarios read.
type settings struct {
	scale  float64
	growth int
	peers  bool
	gogc   int
}

// defaultGOGC is Go's default, so that the peers run as they are shipped.
const defaultGOGC = 100

// size scales a scenario's full size.
func (s settings) size(full int) int { return max(1, int(float64(full)*s.scale)) }

// scenario fills one section of the page, on a control plane of its own.
type scenario struct {
	name    string
	install []cluster.Manifests
	run     func(context.Context, *server, settings) (report, error)
}

var scenarios = []scenario{
	{"neighbours", cluster.Trainer, neighbours},
	{"pods", nil, pods},
	{"custom", nil, custom},
	{"job-speed", cluster.Trainer, jobSpeed},
	{"job-memory", cluster.Trainer, jobMemory},
	{"hook", nil, hookRequests},
	{"chain", nil, chains},
	{"recipes", nil, recipes},
	{"restart", nil, restarts},
	{"teams", nil, teams},
	{"crcache", []cluster.Manifests{cluster.JobSetCRDs}, operatorCache},
	{"secrets", nil, secretsOnDisk},
	{"handler-growth", nil, handlerGrowth},
	{"pod-growth", nil, podGrowth},
	{"job-growth", cluster.Trainer, jobGrowth},
}

func main() {
	log.SetFlags(log.Ltime)
	var s settings
	names := flag.String("scenarios", "neighbours,pods,custom,job-speed,job-memory,hook,chain,recipes,restart,teams,crcache,secrets,handler-growth", "what to run; pod-growth and job-growth also exist")
	page := flag.String("page", cluster.Path("docs", "benchmarks.md"), "the page to update after a full-scale run with peers; empty for none")
	flag.Float64Var(&s.scale, "scale", 1, "multiplies every number of objects")
	flag.IntVar(&s.growth, "growth", 10, "how many times larger the second run of a growth scenario is")
	flag.BoolVar(&s.peers, "peers", true, "also run the released Trainer in job-speed and job-memory, and Reloader in recipes and restart")
	flag.IntVar(&s.gogc, "gogc", defaultGOGC, "GOGC of every contender")
	flag.Parse()
	chosen, err := choose(*names)
	if err == nil && (flag.NArg() > 0 || s.scale <= 0 || s.growth < 2 || s.gogc < 1) {
		err = errors.New("want no arguments, a -scale and a -gogc above 0, and a -growth of at least 2")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if s.scale != 1 || !s.peers || s.gogc != defaultGOGC {
		*page = ""
	}
	if err := run(chosen, s, *page); err != nil {
		log.Fatal(err)
	}
}

func choose(names string) (chosen []scenario, err error) {
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("no scenario is named %q; see -help", name)
		}
		chosen = append(chosen, scenarios[i])
	}
	return chosen, nil
}

// run goes on after a scenario fails, since each takes minutes and stands alone.
func run(chosen []scenario, s settings, page string) (failures error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, sc := range chosen {
		began := time.Now()
		log.Printf("%s: starting", sc.name)
		if err := sc.measure(ctx, s, page); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", sc.name, err))
		}
		log.Printf("%s: took %s", sc.name, time.Since(began).Round(time.Second))
		if ctx.Err() != nil {
			break
		}
	}
	return failures
}

func (sc scenario) measure(ctx context.Context, s settings, page string) error {
	srv, err := startServer(ctx, sc.install)
	if err != nil {
		return err
	}
	defer srv.Stop()
	// The control plane is running, so each process from here on is a contender.
	srv.Env = []string{fmt.Sprint("GOGC=", s.gogc)}
	r, err := sc.run(ctx, srv, s)
	if err != nil {
		return err
	}
	if r.setting, err = srv.describe(); err != nil {
		return err
	}
	fmt.Printf("\n%s\n", r.markdown())
	if page == "" {
		return nil
	}
	return r.publish(page, sc.name)
}
