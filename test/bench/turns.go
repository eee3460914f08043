package main

import "slices"

// rounds is how often each contender runs. It is odd, so that a median is the figure of one run.
const rounds = 3

// takeTurns runs every contender once in each round, and returns each contender's runs. A slow spell of the machine
// thus spoils one run of several contenders, and not every run of one. Each round starts with another contender.
func takeTurns[C, R any](contenders []C, run func(C) (R, error)) ([][]R, error) {
	runs := make([][]R, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			result, err := run(contenders[i])
			if err != nil {
				return nil, err
			}
			runs[i] = append(runs[i], result)
		}
	}
	return runs, nil
}

// medians returns, for each contender, the median of one figure of its runs.
func medians[R any](runs [][]R, figure func(R) float64) []float64 {
	return pick(runs, func(own []R) float64 { return median(own, figure) })
}

// median returns the median of one figure of some runs.
func median[R any](runs []R, figure func(R) float64) float64 {
	values := pick(runs, figure)
	slices.Sort(values)
	return values[len(values)/2]
}

// pick takes one figure from each run.
func pick[R any](runs []R, figure func(R) float64) []float64 {
	values := make([]float64, len(runs))
	for i, run := range runs {
		values[i] = figure(run)
	}
	return values
}
