package main

import (
	"cmp"
	"slices"
	"time"
)

// handling is one run of a handler, by its own clock, in Unix nanoseconds.
type handling struct {
	number     int
	start, end int64
	process    int64
}

// runs are in the order of their starts.
type runs []handling

// runs lists those that have started, of the messages numbered from up to to.
func (t *tally) runs(from, to int) runs {
	var list runs
	for i := from; i < to; i++ {
		if start := t.times[i].Load(); start != 0 {
			list = append(list, handling{i, start, t.ends[i].Load(), t.processes[i].Load()})
		}
	}
	slices.SortFunc(list, func(a, b handling) int { return cmp.Compare(a.start, b.start) })
	return list
}

func (r runs) mostAtOnce() (most int) {
	ends := make([]int64, len(r))
	for i, run := range r {
		ends[i] = run.end
	}
	slices.Sort(ends)
	ended := 0
	for i, run := range r {
		for ended < i && ends[ended] <= run.start {
			ended++
		}
		most = max(most, i+1-ended)
	}
	return most
}

// meanAtOnce is taken from the first start to the last end.
func (r runs) meanAtOnce() float64 {
	var busy, last int64
	for _, run := range r {
		busy, last = busy+run.end-run.start, max(last, run.end)
	}
	return float64(busy) / float64(last-r[0].start)
}

// mostStarts looks at every span of that length. A span includes its beginning and not its end.
func (r runs) mostStarts(span time.Duration) (most int) {
	first := 0
	for i, run := range r {
		for run.start-r[first].start >= int64(span) {
			first++
		}
		most = max(most, i+1-first)
	}
	return most
}

// meanStarts is taken from the first start to the last, so the first does not count.
func (r runs) meanStarts(span time.Duration) float64 {
	return float64(len(r)-1) * float64(span) / float64(r[len(r)-1].start-r[0].start)
}

// countBy counts the runs in each class.
func (r runs) countBy(class func(handling) int) map[int]int {
	counts := map[int]int{}
	for _, run := range r {
		counts[class(run)]++
	}
	return counts
}

func (r runs) processes() int {
	return len(r.countBy(func(run handling) int { return int(run.process) }))
}
