package store

import "slices"

// shortestRun is the fewest consecutive ids for which a range scan beats a probe for each.
const shortestRun = 16

// splitRuns divides ids into single ones and runs of consecutive ones, the latter as pairs
// of first and last. Neither result is nil.
func splitRuns(ids []int64) (singles, runs []int64) {
	singles, runs = []int64{}, []int64{}
	rest := slices.Clone(ids)
	slices.Sort(rest)
	for len(rest) > 0 {
		n := 1
		for n < len(rest) && rest[n] == rest[n-1]+1 {
			n++
		}
		if n >= shortestRun {
			runs = append(runs, rest[0], rest[n-1])
		} else {
			singles = append(singles, rest[:n]...)
		}
		rest = rest[n:]
	}
	return singles, runs
}
