package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// metric is something measured. The order is that of a table's columns.
type metric int

const (
	rate metric = iota
	lastRate
	firstWait
	lastWait
	releasedWait
	admissionRate
	medianWait
	tailWait
	walBytes
	serverTime
	workerTime
	brokerTime
	memory
	residentMemory
	serverLoad
	writes
	longestWait
	burstWait
	standingTime
	unevenness
	firstTurns
	mostRuns
	mostStarts
	allowanceUsed
	activeProcesses
	claimTime
	claimBuffers
	claimSize
	earlyTenants
	earlyUrgent
	tableSize
	indexSize
	secondRate
	finalRate
	secondTail
	finalTail
	secondWAL
	finalWAL
	secondSize
	finalSize
)

func (m metric) String() string {
	return [...]string{
		rate: "Per second", lastRate: "In the last fifth",
		firstWait: "Lone message ms, before", lastWait: "at the end", releasedWait: "after release and VACUUM",
		admissionRate: "Admitted per second", medianWait: "Median ms", tailWait: "p99 ms", walBytes: "WAL bytes",
		serverTime: "Server µs", workerTime: "Worker µs", memory: "Worker MiB",
		brokerTime: "Broker µs", residentMemory: "With mapped files",
		serverLoad: "Server % of a core", writes: "Write transactions",
		longestWait: "Longest ms", burstWait: "After a burst, ms", standingTime: "Seconds of reading ahead",
		unevenness: "Furthest from equal, %", firstTurns: "Seconds until all had a turn",
		mostRuns: "Most runs at once", mostStarts: "Most starts in a span", allowanceUsed: "% of the limit used",
		activeProcesses: "Processes that ran any",
		claimTime:       "Exchange µs", claimBuffers: "Exchange buffers", claimSize: "Messages for each",
		earlyTenants: "Tenants in the first tenth", earlyUrgent: "Top priority in the first quarter, %",
		tableSize: "Tables MiB", indexSize: "Indexes MiB",
		secondRate: "Per second, second period", finalRate: "last", secondTail: "p99 ms, second", finalTail: "last",
		secondWAL: "WAL bytes, second", finalWAL: "last", secondSize: "MiB on disk, second", finalSize: "last",
	}[m]
}

// format does not round a count that a limit bounds.
func (m metric) format(v float64) string {
	if m == mostRuns || m == mostStarts {
		return whole(v)
	}
	return number(v)
}

// sample is the outcome of one run.
type sample map[metric]float64

func (s sample) String() string {
	var parts []string
	for _, m := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, fmt.Sprintf("%s %s", m, m.format(s[m])))
	}
	return strings.Join(parts, "; ")
}

// results holds the samples of each case, by its id.
type results map[string][]sample

func (r results) sorted(work, system string, m metric) []float64 {
	var values []float64
	for _, s := range r[benchCase{work: work, system: system}.id()] {
		if v, ok := s[m]; ok {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return values
}

// median is NaN for a case that did not run.
func (r results) median(work, system string, m metric) float64 {
	values := r.sorted(work, system, m)
	if len(values) == 0 {
		return math.NaN()
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// highest is NaN for a case that did not run.
func (r results) highest(work, system string, m metric) float64 {
	values := r.sorted(work, system, m)
	if len(values) == 0 {
		return math.NaN()
	}
	return values[len(values)-1]
}

// medians gives the median of each system whose name has the prefix, or one NaN.
func (r results) medians(work, prefix string, m metric) []float64 {
	var values []float64
	for id := range r {
		if system, ok := strings.CutPrefix(id, work+"/"); ok && strings.HasPrefix(system, prefix) {
			values = append(values, r.median(work, system, m))
		}
	}
	if len(values) == 0 {
		return []float64{math.NaN()}
	}
	return values
}

func whole(v float64) string { return message.NewPrinter(language.English).Sprintf("%.0f", v) }

// number writes three significant digits.
func number(v float64) string {
	if v == 0 {
		return "0"
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(v))))
	unit := math.Pow10(-decimals)
	return message.NewPrinter(language.English).Sprintf("%.*f", min(max(decimals, 0), 2), math.Round(v/unit)*unit)
}
