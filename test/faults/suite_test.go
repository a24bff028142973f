//go:build faults && unix

package faults

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	seedFlag     = flag.Uint64("seed", 0, "the seed of the workload and the faults; 0 picks one")
	messagesFlag = flag.Int("messages", 30_000, "how many messages to commit, at least")
	faultsFlag   = flag.Int("faults", 24, "how many faults to inject")
	keep         = flag.Bool("keep", false, "keep the history and the logs of a run that passes")
)

const (
	faultGap = time.Second
	// faultPeriod adds what the mean fault itself takes. It spreads the messages over the run.
	faultPeriod = 1500 * time.Millisecond
)

func chooseSeed(t *testing.T) uint64 {
	seed := cmp.Or(*seedFlag, 1+rand.Uint64N(1e6))
	t.Logf("-seed %d", seed)
	return seed
}

func TestFaults(t *testing.T) {
	require.Positive(t, *messagesFlag, "-messages")
	require.Positive(t, *faultsFlag, "-faults")
	rate := float64(*messagesFlag) / (float64(*faultsFlag) * faultPeriod.Seconds())
	// About a tenth of what is published is rolled back.
	rate = max(rate/0.9, 100)
	// The costly kinds come at a fixed rate: enough for each fault to hit some, and few
	// enough for a hot key to keep up.
	perSecond := func(n float64) float64 { return min(n/rate, 0.5) }
	r := newRig(t, chooseSeed(t), workload{Rate: int(rate), Hot: perSecond(200), Effects: perSecond(250), Slow: perSecond(300)})

	began := time.Now()
	r.inject(*faultsFlag, faultGap)
	t.Logf("%d faults in %v", *faultsFlag, time.Since(began).Round(time.Second))
	require.True(t, r.countDown(fmt.Sprintf(`select %d - coalesce(sum(cardinality(messages)), 0) from ledger`, *messagesFlag), patience),
		"the publishers have stalled")
	t.Logf("%d messages in %v", *messagesFlag, time.Since(began).Round(time.Second))
	history := r.finish(patience)
	requeued, cleaned := r.count(`select sum(requeued) from operations`), r.count(`select sum(cleaned) from operations`)
	t.Logf("at rest after %v; %d processes started, %d dead letters requeued, %d messages cleaned up",
		time.Since(began).Round(time.Second), r.children.Load(), requeued, cleaned)

	report := Check(history)
	t.Log(report)
	assert.Empty(t, report.Anomalies)
	assert.Empty(t, r.unexplainedErrors())
	if *faultsFlag >= len(faults) && *messagesFlag >= 10_000 {
		for what, n := range map[string]int{
			"rollbacks": report.RolledBack, "failures": report.Failures, "effects": report.Effects,
			"expired leases": report.ExpiredLeases, "requeues": requeued, "cleanups": cleaned,
		} {
			assert.Positive(t, n, "a run without %s proves too little", what)
		}
	}
}

// TestLimitsUnderFaults has every kind of fault once.
func TestLimitsUnderFaults(t *testing.T) {
	r := newRig(t, chooseSeed(t), workload{Rate: 200, Hot: 0.1, Effects: 0.3, Slow: 0.5, Ruled: true})
	r.inject(len(faults), faultGap/2)
	report := Check(r.finish(patience))
	t.Log(report)
	assert.Empty(t, report.Anomalies)
	assert.Empty(t, r.unexplainedErrors())
	assert.Equal(t, limits.Concurrency, report.MostLimitedRuns, "a run that never reaches the limit proves too little")
}

// mutation takes a safeguard out of the SQL.
type mutation struct {
	name         string
	text, broken string
	caughtAs     []Anomaly
	provoke      func(*rig)
}

var mutations = []mutation{
	{
		name: "fence",
		text: "and lease_id = p_lease and claim = p_claim and not committed", broken: "",
		caughtAs: []Anomaly{Unfenced, NotOnce},
		provoke:  (*rig).expireLeases,
	},
	{
		name: "straggler scan",
		text: "where s.last_id > s.floor_id and", broken: "where false and",
		caughtAs: []Anomaly{Lost},
	},
	{
		name: "key check",
		text: "intersect select unnest(p_closed)", broken: "where false",
		caughtAs: []Anomaly{OutOfOrder, Overlap},
	},
}

// TestMutations shows that the suite can fail. The last run differs only in having whole SQL.
func TestMutations(t *testing.T) {
	seed := chooseSeed(t)
	load := workload{Rate: 500, Hot: 0.3, Effects: 0.5, Slow: 0.5}
	for _, m := range mutations {
		t.Run("without the "+m.name, func(t *testing.T) {
			// Catching one takes a race, which a busy machine may not produce at once.
			for rounds := 4; rounds <= 32; rounds *= 2 {
				r := newRig(t, seed, load, m)
				r.provoke(m.provoke, rounds)
				report := Check(r.finish(2 * lease))
				t.Log(report)
				if slices.ContainsFunc(m.caughtAs, func(a Anomaly) bool { return report.Anomalies[a] > 0 }) {
					return
				}
			}
			t.Errorf("the checker found none of %q", m.caughtAs)
		})
	}
	t.Run("with all three", func(t *testing.T) {
		r := newRig(t, seed, load)
		r.provoke((*rig).expireLeases, 4)
		report := Check(r.finish(patience))
		assert.Empty(t, report.Anomalies, report)
	})
}

// mutate rewrites the installed function that has the text. A migration's may have been replaced since.
func (r *rig) mutate(m mutation) {
	var definitions string
	require.NoError(r.t, r.pool.QueryRow(r.t.Context(), `
		select coalesce(string_agg(pg_get_functiondef(oid), ';'), '')
		from pg_proc where pronamespace = 'outbox'::regnamespace and strpos(prosrc, $1) > 0`, m.text).Scan(&definitions))
	require.Equal(r.t, 1, strings.Count(definitions, m.text), "the SQL must have %q once: find the %s, and update the mutation", m.text, m.name)
	r.exec(strings.Replace(definitions, m.text, m.broken, 1))
}

func (r *rig) provoke(strike func(*rig), rounds int) {
	for range rounds {
		time.Sleep(lease / 2)
		if strike != nil {
			strike(r)
		}
	}
}
