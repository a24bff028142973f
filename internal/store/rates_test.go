package store_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// grants asks a rate at given moments, takes all that it allows, and lists when each start was allowed.
const grants = `
	with recursive asked (n, at, started_at, starts) as (
		select 0, null::timestamptz, null::timestamptz, 0
		union all
		select n + 1, now, outbox.after_starts(rate, started_at, now, allowed), allowed
		from asked, jsonb_build_object('count', $1::integer, 'per_us', $2::bigint) rate,
		     lateral (select 'epoch'::timestamptz + ($3::bigint[])[n + 1] * interval '1 microsecond' as now) moment,
		     outbox.starts_allowed(rate, started_at, now) allowed
		where now is not null
	)
	select (extract(epoch from at) * 1e6)::bigint from asked, generate_series(1, starts)`

func TestNoSpanOfARateSeesMoreThanItsCount(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	for seed, rate := range []outbox.Rate{{Count: 1, Per: time.Second}, {Count: 10, Per: time.Minute}, {Count: 10, Per: time.Second}, {Count: 5000, Per: time.Second}} {
		for _, stalls := range []bool{false, true} {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			per := rate.Per.Microseconds()
			slack := per * 15 / 1000
			moments := []int64{0}
			for range 1500 {
				wait := random.Int64N(slack)
				if stalls && random.IntN(100) == 0 {
					wait = random.Int64N(2 * per)
				}
				moments = append(moments, moments[len(moments)-1]+wait)
			}
			starts := testdb.Column[int64](db, grants, rate.Count, per, moments)
			for i := range starts {
				starts[i] += slack * random.Int64N(2) // the latest that a worker may be
			}
			slices.Sort(starts)

			name, shortest := fmt.Sprint(rate, stalls), 10*per
			for i := rate.Count; i < len(starts); i++ {
				shortest = min(shortest, starts[i]-starts[i-rate.Count])
			}
			assert.GreaterOrEqual(t, shortest, per, name)
			if allowance := float64(moments[len(moments)-1]) / float64(per) * float64(rate.Count); !stalls {
				assert.Greater(t, float64(len(starts)), 0.96*allowance, name)
			}
		}
	}
}
