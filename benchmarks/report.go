package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
)

// target is a bound on a figure, most often a ratio of medians.
type target struct {
	what     string
	measured float64
	bound    float64
	atMost   bool
	format   func(float64) string
}

func least(what string, measured, bound float64) target {
	return target{what, measured, bound, false, number}
}

func most(what string, measured, bound float64) target {
	return target{what, measured, bound, true, number}
}

func (t target) met() bool {
	if t.atMost {
		return t.measured <= t.bound
	}
	return t.measured >= t.bound
}

// targets sets the outbox against each peer's best configuration for that work.
func targets(r results) []target {
	our := func(work, system string) float64 { return r.median(work, system, rate) }
	best := func(work, peer string) float64 { return slices.Max(r.medians(work, peer, rate)) }
	river := best(noKeys, "River")

	list := []target{
		least("No keys ÷ River", our(noKeys, ours)/river, 3),
		least("1,000 keys ÷ River unordered", our(manyKeys, ours)/river, 2),
		least("No keys ÷ the ceiling", our(noKeys, ours)/our(noKeys, ceiling), 0.5),
		least("1,000 keys ÷ the ceiling", our(manyKeys, ours)/our(noKeys, ceiling), 0.45),
		least("One key ÷ River unordered", our(hotKey, ours)/river, 2),
		least("One key ÷ watermill-sql", our(hotKey, ours)/best(hotKey, watermillSQL), 1),
		least("Serial ÷ River unordered", our(hotKey, oursSerial)/river, 2),
		least("Serial ÷ watermill-sql", our(hotKey, oursSerial)/best(hotKey, watermillSQL), 1),
		least("5 ms handlers ÷ River", our(slowHandlers, oursWide)/best(slowHandlers, "River"), 1.5),
		least("5 ms handlers ÷ watermill-sql", our(slowHandlers, oursWide)/best(slowHandlers, watermillSQL), 100),
		least("Handlers that write a row ÷ River", our(txHandlers, ours)/best(txHandlers, "River"), 1.2),
	}
	publishing := func(work string, ofBare float64) {
		list = append(list,
			least(work+" ÷ bare INSERT", our(work, ours)/our(work, bareInsert), ofBare),
			least(work+" ÷ River", our(work, ours)/best(work, "River"), 1.5))
	}
	publishing(publishes, 0.95)
	publishing(slowCommits, 0.9)
	for _, work := range []string{idleLatency, busyLatency} {
		median := r.median(work, ours, medianWait)
		list = append(list,
			most(work+": median ÷ River's", median/slices.Min(r.medians(work, "River", medianWait)), 1),
			most(work+": p99 ÷ median", r.median(work, ours, tailWait)/median, 10))
	}
	return append(list,
		least("River's WAL for a message ÷ ours", r.median(noKeys, riverTuned, walBytes)/r.median(noKeys, ours, walBytes), 6),
		least("A tenfold backlog ÷ the usual: rate", our(bigBacklog, ours)/our(noKeys, ours), 0.9),
		most("A tenfold backlog ÷ the usual: memory", r.median(bigBacklog, ours, memory)/r.median(noKeys, ours, memory), 1.25),
		least("Beside messages behind a dead key ÷ usual", our(besideParked, oursDeadKey)/our(manyKeys, ours), 0.9),
		least("Beside messages scheduled for later ÷ usual", our(besideParked, oursScheduled)/our(manyKeys, ours), 0.9),
		least("The same, each with a key ÷ usual", our(besideParked, oursReminders)/our(manyKeys, ours), 0.9),
		least("An old snapshot: last fifth ÷ first", r.median(oldSnapshot, ours, lastRate)/our(oldSnapshot, ours), 0.7),
		least("Four processes ÷ one, empty handlers", our(fourProcesses, oursFour)/our(manyKeys, ours), 0.8),
		least("Four processes ÷ one, 20 ms handlers", our(slowProcesses, oursFour)/our(slowProcesses, ours), 3.5),
		most("200 idle subscriptions: write transactions", r.median(idleSubscribers, ours, writes), 0),
		most("200 idle subscriptions: server % of a core", r.median(idleSubscribers, ours, serverLoad), 2),
		most("1 MiB payloads: worker MiB", r.median(bigPayloads, ours, memory), 256),
	)
}

func printTargets(w io.Writer, r results) {
	fmt.Fprint(w, "### Targets\n\n| Figure | Measured | Target | |\n|---|--:|--:|---|\n")
	for _, t := range slices.Concat(targets(r), batchTargets(r), kafkaTargets(r), schedulingTargets(r), endpointTargets(r), soakTargets(r)) {
		if math.IsNaN(t.measured) {
			continue
		}
		relation, verdict := "≥", "met"
		if t.atMost {
			relation = "≤"
		}
		if !t.met() {
			verdict = "**missed**"
		}
		fmt.Fprintf(w, "| %s | %s | %s %g | %s |\n", t.what, t.format(t.measured), relation, t.bound, verdict)
	}
}

// printCases prints a table for each kind of work. Its first metric comes with its range.
func printCases(w io.Writer, cases []benchCase, r results) {
	var works []string
	byWork := map[string][]benchCase{}
	for _, c := range cases {
		if byWork[c.work] == nil {
			works = append(works, c.work)
		}
		byWork[c.work] = append(byWork[c.work], c)
	}
	for _, work := range works {
		metrics := slices.Sorted(maps.Keys(r[byWork[work][0].id()][0]))
		fmt.Fprintf(w, "\n### %s\n\n| System |", work)
		for _, m := range metrics {
			fmt.Fprintf(w, " %s |", m)
		}
		fmt.Fprintf(w, "\n|---|%s\n", strings.Repeat("--:|", len(metrics)))
		for _, c := range byWork[work] {
			fmt.Fprintf(w, "| %s |", c.system)
			for i, m := range metrics {
				fmt.Fprintf(w, " %s", m.format(r.median(work, c.system, m)))
				if values := r.sorted(work, c.system, m); i == 0 && len(values) > 1 {
					fmt.Fprintf(w, " (%s–%s)", m.format(values[0]), m.format(values[len(values)-1]))
				}
				fmt.Fprint(w, " |")
			}
			fmt.Fprintln(w)
		}
	}
}
