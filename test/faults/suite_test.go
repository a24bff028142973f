//go:build faults && unix

package faults

import (
	"cmp"
	"flag"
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
	faultsFlag   = flag.Int("faults", 2*len(faults), "how many faults to inject")
	within       = flag.Duration("within", 0, "stop injecting and publishing after this long, even if -messages and -faults are not reached")
	keep         = flag.Bool("keep", false, "keep the history and the logs of a run that passes")
	released     = flag.String("released", "692725a33009b5e0e4331e2915a9a5d2bc8f8a2f", "the `commit` to upgrade from")
)

const (
	faultGap = time.Second
	// faultPeriod adds what the mean fault itself takes. It spreads the messages over the run.
	faultPeriod = 1800 * time.Millisecond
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
	r := newRig(t, chooseSeed(t), workload{Rate: int(rate), Hot: perSecond(200), Effects: perSecond(250), Slow: perSecond(300), Watched: perSecond(100)})

	began := time.Now()
	inTime := func() bool { return *within == 0 || time.Since(began) < *within }
	for r.injected < *faultsFlag && inTime() {
		r.inject(1, faultGap)
	}
	t.Logf("%d faults in %v", r.injected, time.Since(began).Round(time.Second))
	committed := func() int { return r.count(`select coalesce(sum(cardinality(messages)), 0) from ledger`) }
	for n := committed(); n < *messagesFlag && inTime(); n = committed() {
		time.Sleep(time.Second)
		r.await(r.pool, `select sum(cardinality(messages)) > $1 from ledger`, n)
	}
	t.Logf("%d messages in %v", committed(), time.Since(began).Round(time.Second))
	history := r.finish(patience)
	requeued, cleaned := r.count(`select sum(requeued) from operations`), r.count(`select sum(cleaned) from operations`)
	t.Logf("at rest after %v; %d processes started, %d dead letters requeued, %d messages cleaned up",
		time.Since(began).Round(time.Second), r.children.Load(), requeued, cleaned)

	report := Check(history)
	t.Log(report)
	assert.Empty(t, report.Anomalies)
	assert.Empty(t, r.unexplainedErrors())
	if r.injected >= len(faults) && report.Committed >= 10_000 {
		for what, n := range map[string]int{
			"rollbacks": report.RolledBack, "failures": report.Failures, "effects": report.Effects,
			"expired leases": report.ExpiredLeases, "requeues": requeued, "cleanups": cleaned,
			"last attempts": report.LastAttempts, "cancels of started jobs": report.CancelsOfRuns, "batches": report.Batches,
			"discards": report.Outcomes[discardedOutcome], "starts under a rate": report.MostStarts,
		} {
			assert.Positive(t, n, "a run without %s proves too little", what)
		}
	}
}

// TestLimitsUnderFaults has every kind of fault once.
func TestLimitsUnderFaults(t *testing.T) {
	r := newRig(t, chooseSeed(t), workload{Rate: 200, Hot: 0.1, Effects: 0.3, Slow: 0.5, Watched: 0.2, Ruled: true})
	r.inject(len(faults), faultGap/2)
	report := Check(r.finish(patience))
	t.Log(report)
	assert.Empty(t, report.Anomalies)
	assert.Empty(t, r.unexplainedErrors())
	assert.Equal(t, r.load.limits(shipping).Concurrency, report.MostRuns[shipping], "a run that never reaches the limit proves too little")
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
	{
		name: "gap between starts",
		text: "/ nullif((rate -> 'count')::float8, 0)", broken: "/ nullif(100 * (rate -> 'count')::float8, 0)",
		caughtAs: []Anomaly{OverRate},
	},
	{
		name: "mark of a last attempt",
		text: "last_run = r.most > 0 and v_spent + 1 >= r.most", broken: "last_run = null",
		caughtAs: []Anomaly{OverAttempts},
		provoke:  (*rig).expireLeases,
	},
	{
		name: "check for a cancel at commit",
		text: "elsif v_cancelled then", broken: "elsif false then",
		caughtAs: []Anomaly{BadCancel},
	},
	{
		name: "note of an ending",
		text: "note(s.id, v_entries, p_remarks)", broken: "note(s.id, null, p_remarks)",
		caughtAs: []Anomaly{FalseOutcome},
	},
	{
		name: "fence of a batch",
		text: "if v_held < cardinality(p_messages) then", broken: "if false then",
		caughtAs: []Anomaly{Unfenced, NotOnce},
		provoke:  (*rig).expireLeases,
	},
}

// TestMutations shows that the suite can fail. The last run differs only in having whole SQL.
func TestMutations(t *testing.T) {
	seed := chooseSeed(t)
	load := workload{Rate: 400, Hot: 0.2, Effects: 0.5, Slow: 0.5, Watched: 0.6}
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
	t.Run("with all of them", func(t *testing.T) {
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
