//go:build model

package model

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

const (
	usualSeeds = 40
	usualSteps = 250
)

var (
	seedFlag  = flag.Uint64("seed", 0, "play only this seed, and log its trace")
	fromFlag  = flag.Uint64("from", 1, "the first seed")
	seedsFlag = flag.Uint64("seeds", usualSeeds, "how many seeds to play")
	stepsFlag = flag.Int("steps", usualSteps, "how many steps each seed has")
)

func TestMain(m *testing.M) { testdb.Main(m) }

// TestModel gives each core a database, and stops at the first seed that fails.
func TestModel(t *testing.T) {
	from, seeds := *fromFlag, *seedsFlag
	if *seedFlag != 0 {
		from, seeds = *seedFlag, 1
	}
	require.Positive(t, seeds, "-seeds")
	require.Positive(t, *stepsFlag, "-steps")
	var (
		taken   atomic.Uint64
		stopped atomic.Bool
		mu      sync.Mutex
		covered = coverage{}
		players sync.WaitGroup
	)
	for range min(uint64(runtime.GOMAXPROCS(0)), seeds, 8) {
		g := newRig(t)
		players.Go(func() {
			for n := taken.Add(1); n <= seeds && !stopped.Load(); n = taken.Add(1) {
				p := newPlan(from+n-1, *stepsFlag)
				r := g.play(p)
				if *seedFlag != 0 {
					t.Logf("%v\n%s", p.setting, strings.Join(r.trace, "\n"))
				}
				if r.objection != nil && !stopped.Swap(true) {
					t.Errorf("seed %d fails; shrinking it", p.seed)
					t.Error(report(p, r, g.shrink(p, r)))
				}
				mu.Lock()
				covered.add(r.coverage)
				mu.Unlock()
			}
		})
	}
	players.Wait()
	if !t.Failed() && from == 1 && seeds >= usualSeeds && *stepsFlag >= usualSteps {
		assertCovered(t, covered)
	}
}

func assertCovered(t *testing.T, covered coverage) {
	var table strings.Builder
	steps := 0
	for _, k := range kinds {
		assert.Positive(t, covered[effect(k.name)], "no step %q found anything to act on", k.name)
		fmt.Fprintf(&table, "%6d %s\n", covered[effect(k.name)], k.name)
		steps += covered[effect(k.name)]
	}
	for _, e := range effects {
		assert.Positive(t, covered[e], "it never happens that %s", e)
		fmt.Fprintf(&table, "%6d %s\n", covered[e], e)
	}
	t.Logf("%d steps were carried out:\n%s", steps, &table)
}

// Replaying and shrinking both rest on this. The second database has been used before.
func TestASeedGivesTheSameRun(t *testing.T) {
	t.Parallel()
	fresh, used := newRig(t), newRig(t)
	used.play(newPlan(1, usualSteps))
	for seed := uint64(2); seed <= 3; seed++ {
		once, again := fresh.play(newPlan(seed, usualSteps)), used.play(newPlan(seed, usualSteps))
		require.Greater(t, len(once.trace), usualSteps/2)
		require.Equal(t, once.trace, again.trace)
	}
}
