package main

import (
	"context"
	"fmt"
	"slices"
)

func elapsedOf(r jobRun) float64 { return r.elapsed }

func controllerCPUOf(r jobRun) float64 { return r.cpu }

func serverCPUOf(r jobRun) float64 { return r.serverCPU }

func controllerPeakOf(r jobRun) float64 { return r.peak }

func controllerAnonymousOf(r jobRun) float64 { return r.anonymous }

// contenders puts Watchwright first.
func (s settings) contenders(peers ...controller) []controller {
	if !s.peers {
		peers = nil
	}
	return append([]controller{watchwright}, peers...)
}

func columnsOf(controllers []controller) (columns []string) {
	for _, c := range controllers {
		columns = append(columns, c.name)
	}
	return columns
}

// runEach gives each controller its own n jobs, in turn.
func (s *server) runEach(ctx context.Context, controllers []controller, n int) ([]jobRun, error) {
	runs := make([]jobRun, len(controllers))
	for i, c := range controllers {
		var err error
		if runs[i], err = s.runJobs(ctx, c, n); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

func neighbours(ctx context.Context, s *server, set settings) (report, error) {
	const jobs = 10
	controllers := []controller{watchwright, trainer, trainerWithCRCache}
	if err := s.prepareJobs(ctx); err != nil {
		return report{}, err
	}
	aloneRuns, err := s.runEach(ctx, controllers, jobs)
	if err != nil {
		return report{}, err
	}
	n := set.size(7_000)
	if err := s.loadNeighbours(ctx, n); err != nil {
		return report{}, err
	}
	besideRuns, err := s.runEach(ctx, controllers, jobs)
	if err != nil {
		return report{}, err
	}
	alone, beside := pick(aloneRuns, controllerPeakOf), pick(besideRuns, controllerPeakOf)
	added := difference(beside, alone)
	rows := []row{
		{"Peak memory on an otherwise empty cluster", mebibytes, alone},
		{"Peak memory beside " + grouped(n) + " unrelated objects", mebibytes, beside},
		{"Difference", mebibytes, added},
		{"Anonymous memory on an otherwise empty cluster", mebibytes, pick(aloneRuns, controllerAnonymousOf)},
		{"Anonymous memory beside the unrelated objects", mebibytes, pick(besideRuns, controllerAnonymousOf)},
	}
	return report{
		work: fmt.Sprintf("%d MPI TrainJobs, beside %s ConfigMaps and Secrets of %d KiB each. With crcache, Trainer peaks at 1/%.1f of its usual memory.",
			jobs, grouped(n), neighbourSize>>10, beside[1]/beside[2]),
		columns: columnsOf(controllers),
		rows:    rows,
		charted: rows[1:2],
	}, nil
}

func jobSpeed(ctx context.Context, s *server, set settings) (report, error) {
	if err := s.prepareJobs(ctx); err != nil {
		return report{}, err
	}
	children, err := s.sampleChildren(ctx)
	if err != nil {
		return report{}, err
	}
	n := set.size(500)
	controllers := set.contenders(trainer, trainerWithCRCache, trainerLifted, trainerLiftedWithCRCache)
	// The bare POSTs take their turn after the controllers, as a contender that starts no process.
	const bare = "bare POSTs"
	first, restarts := map[string]jobRun{}, map[string]jobRun{}
	all, err := takeTurns(append(slices.Clone(controllers), controller{name: bare}), func(c controller) (jobRun, error) {
		if c.name == bare {
			return s.runBare(ctx, children, n)
		}
		earlier, hasRun := first[c.name]
		if hasRun && c.throttled {
			return earlier, nil
		}
		run, err := s.runJobs(ctx, c, n)
		if err == nil && !hasRun {
			first[c.name] = run
			restarts[c.name], err = s.runController(ctx, c, n)
		}
		return run, err
	})
	if err != nil {
		return report{}, err
	}
	runs, floor := all[:len(controllers)], median(all[len(controllers)], elapsedOf)
	writesPerJob := func(r jobRun) float64 { return float64(r.requests.writes()) / float64(n) }
	rows := []row{
		{"Time until every JobSet exists", seconds, medians(runs, elapsedOf)},
		{"That time, as a multiple of the bare POSTs'", number, medians(runs, func(r jobRun) float64 { return r.elapsed / floor })},
		{"Writes per job", number, medians(runs, writesPerJob)},
		{"Writes per job on a restart", number, pick(controllers, func(c controller) float64 { return writesPerJob(restarts[c.name]) })},
		{"Live reads per job", number, medians(runs, func(r jobRun) float64 { return float64(r.requests.reads()) / float64(n) })},
		{"CPU of the controller", seconds, medians(runs, controllerCPUOf)},
		{"CPU of the API server", seconds, medians(runs, serverCPUOf)},
	}
	work := fmt.Sprintf("%s MPI TrainJobs. The bare POSTs of their children, with no controller and no watch, take %s.", grouped(n), seconds(floor))
	if times := rows[0].values; set.peers {
		work += fmt.Sprintf(" With crcache, Trainer takes %.2f times its usual time, or %.2f times with its rate limit lifted.", times[2]/times[1], times[4]/times[3])
	}
	return report{
		work:    work,
		columns: columnsOf(controllers),
		rows:    rows,
		charted: rows[:1],
	}, nil
}

func jobMemory(ctx context.Context, s *server, set settings) (report, error) {
	if err := s.prepareJobs(ctx); err != nil {
		return report{}, err
	}
	controllers, n := set.contenders(trainerLifted), set.size(3_000)
	emptyRuns, err := s.runEach(ctx, controllers, 0)
	if err != nil {
		return report{}, err
	}
	runs, err := s.runEach(ctx, controllers, n)
	if err != nil {
		return report{}, err
	}
	empty := pick(emptyRuns, controllerPeakOf)
	added := difference(pick(runs, controllerPeakOf), empty)
	return report{
		work:    grouped(n) + " MPI TrainJobs.",
		columns: columnsOf(controllers),
		rows: []row{
			{"Peak memory on an empty cluster", mebibytes, empty},
			{"Peak memory over that", mebibytes, added},
			{"Anonymous memory on an empty cluster", mebibytes, pick(emptyRuns, controllerAnonymousOf)},
			{"Anonymous memory with the jobs", mebibytes, pick(runs, controllerAnonymousOf)},
		},
	}, nil
}

func jobGrowth(ctx context.Context, s *server, set settings) (report, error) {
	if err := s.prepareJobs(ctx); err != nil {
		return report{}, err
	}
	small := set.size(1_000)
	var runs []jobRun
	for _, n := range []int{0, small, small * set.growth} {
		run, err := s.runJobs(ctx, watchwright, n)
		if err != nil {
			return report{}, err
		}
		runs = append(runs, run)
	}
	empty, runs := runs[0], runs[1:]
	perJob := func(count func(requests) int) []float64 {
		return []float64{float64(count(runs[0].requests)) / float64(small), float64(count(runs[1].requests)) / float64(small*set.growth)}
	}
	return report{
		work:    "Watchwright alone, in one run of each size.",
		columns: []string{grouped(small) + " jobs", grouped(small*set.growth) + " jobs"},
		rows: []row{
			{"Time until every JobSet exists", seconds, pick(runs, elapsedOf)},
			{"Time from the last JobSet until idle", wholeSeconds, pick(runs, func(r jobRun) float64 { return r.untilIdle })},
			{"CPU of the controller", seconds, pick(runs, controllerCPUOf)},
			{"CPU of the API server", seconds, pick(runs, serverCPUOf)},
			{"Writes per job", number, perJob(requests.writes)},
			{"Live reads per job", number, perJob(requests.reads)},
			{"Peak memory over an empty cluster's", mebibytes, pick(runs, func(r jobRun) float64 { return r.peak - empty.peak })},
			{"Anonymous memory over an empty cluster's", mebibytes, pick(runs, func(r jobRun) float64 { return r.anonymous - empty.anonymous })},
		},
	}, nil
}

func wholeSeconds(s float64) string { return fmt.Sprintf("%.0f s", s) }

func difference(a, b []float64) []float64 {
	out := make([]float64, len(a))
	for i := range a {
		out[i] = a[i] - b[i]
	}
	return out
}
