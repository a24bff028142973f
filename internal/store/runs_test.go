package store

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSplitRunsKeepsExactlyItsIDs(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		want := []int64{}
		for id := range random.Int64N(100) {
			if random.IntN(shortestRun) > 0 {
				want = append(want, id)
			}
		}
		ids := slices.Clone(want)
		random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
		order := slices.Clone(ids)
		got, runs := splitRuns(ids)
		require.Equal(t, order, ids, "the caller's order stays")
		for run := range slices.Chunk(runs, 2) {
			for id := run[0]; id <= run[1]; id++ {
				got = append(got, id)
			}
		}
		slices.Sort(got)
		require.Equal(t, want, got)
	}
}
