//go:build model

package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mutation takes a safeguard out of the SQL.
type mutation struct {
	name         string
	text, broken string
	caughtAs     fault
	// seed is where the search begins. One that catches it saves time, and any other does no harm.
	seed uint64
}

var mutations = []mutation{
	{"publish/the delay", "coalesce(run_at, clock_timestamp() + delay), max_attempts)", "null, max_attempts)", early, 24},
	{"publish/the due time on admission", "when a.lane = '' then a.due_at <= v_now", "when a.lane = '' then true", early, 2},
	{"late commit/the straggler scan", "where s.last_id > s.floor_id and", "where false and", stuck, 15},
	{"late commit/the poll's straggler scan", "or (m.xid is not null and not pg_visible_in_snapshot(m.xid, s.seen))", "", stuck, 5},
	{"keys/the check for other workers' keys", "intersect select unnest(p_closed)", "where false", heldTwice, 8},
	{"keys/the check for parked messages", "cross join lateral @schema@.parked_head(s.id, l))", "where false)", outOfOrder, 4},
	{"keys/the check before a leap", "where a.lane = '' or (cardinality(v_late)", "where true or (cardinality(v_late)", outOfOrder, 3},
	{"keys/the check for spilled keys", "and h.lane = p_lane collate \"C\" and h.lane <> ''", "and false", outOfOrder, 38},
	{"dead letters/the block", "f.dead and (f.unblock or not s.dead_blocks)", "f.dead", outOfOrder, 4},
	{"first release/its keys", "p_lanes => p_lanes", "p_lanes => '{}'", heldTwice, 8},
	{"first release/its lost replies", "p_known => p_known", "p_known => w.claim - 1", unfenced, 1},
	{"lost replies/the release of their messages", "if l.claim > p_known then", "if false then", wrongStatus, 2},
	{"lost replies/the refusal of late requests", "or v_mine.claim >= p_claim", "", unfenced, 2},
	{"takeover/the spent attempt", "attempts = least(attempts + 1, 2147483646)", "attempts = attempts", wrongAnswer, 1},
	{"takeover/the look at commits", "committed or (lane <> '' and bool_or(committed)", "(false and bool_or(committed)", wrongStatus, 6},
	{"takeover/the refusal of a revoked lease", "if v_mine.revoked or", "if", unfenced, 1},
	{"commits/the fence", "and lease_id = p_lease and claim = p_claim and not committed", "", unfenced, 1},
	{"commits/the fence of a batch", "if v_held < cardinality(p_messages) then", "if false then", unfenced, 1},
	{"cancel/the check on admission", "if v_log.arrivals <> '{}' and @schema@.is_queue(s) then", "if false then", afterCancel, 5},
	{"cancel/the check of parked jobs", "if v_ended is not null then", "if false then", afterCancel, 1},
	{"cancel/the check on reading", "or (p_just_leased and not spare)", "and not p_just_leased", afterCancel, 6},
	{"cancel/the worker's poll", "(outcome <> 'superseded' or (p_just_leased", "(false or (p_just_leased", afterCancel, 32},
	{"cancel/the check on commit", "where c.message_id = p_message and c.outcome <> 'superseded' and", "where false and", afterCancel, 1},
	{"cancel/the refusal of an ack", "set cancelled = true", "set cancelled = null", wrongStatus, 1},
	{"debounce/the request", "if v_latest.state is not null then", "if false then", wrongStatus, 5},
	{"debounce/the spared run", "v_latest.queue, v_spare is true)", "v_latest.queue, false)", wrongStatus, 5},
	{"debounce/the check for duplicates", "case when v_latest.state <> 'dead' and not v_latest.stopping then v_latest.uuid end", "null", wrongAnswer, 5},
	{"debounce/the deadline", "* interval '1 microsecond', u.deadline)", "* interval '1 microsecond')", wrongStatus, 5},
	{"limits/concurrency", "least(w.slots, @schema@.places_left(s, w.lease))", "w.slots", overLimit, 2},
	{"limits/the rate", "w.room := least(w.room, @schema@.starts_allowed(v_rate, s.started_at, v_now));", "", overLimit, 7},
	{"tenants/the count of runs", "t.running + p_started - p_ended", "0", overLimit, 17},
	{"tenants/the freeing of places", "perform @schema@.free_places(s, l.id, v_locked);", "", stuck, 17},
	{"tenants/the pause", "when t.paused or t.running >=", "when t.running >=", overLimit, 3},
	{"priorities/the choice of the best", "t.rank < coalesce(rank, 32767)", "rank is null and t.rank < 32767", outranked, 3},
	{"requeue/the tail of the key", "case when d.lane = '' then s.last_position + array_position(p_ids, d.message_id) else d.position end", "d.position", outOfOrder, 33},
	{"requeue/fresh attempts", "set attempts = 0, unproven = null", "set unproven = null", wrongStatus, 3},
	{"replay/the wait for leases", "return not exists (select from @schema@.leases where subscription_id = p_subscription);", "return true;", wrongAnswer, 1},
	{"replay/the memory of cancels", "if exists (select from unnest(v_last) where kind in ('cancelled', 'superseded')) then", "if false then", wrongStatus, 5},
	{"retention/the look at deliveries", "and not (w.dry_dead and state = 'dead' and failed_at < p_before)", "and false", deleted, 1},
	{"retention/the look at cursors", "m.id <= s.last_id and @schema@.admitted(s, m.id, m.xid) and m.published_at <= s.moved_at", "true", deleted, 1},
	{"retention/the deletion of histories", "perform @schema@.forget_accounts(v_ids);", "", leftOver, 1},
}

// catch returns the first of the usual plans that the model objects to as it should. So TestModel
// would have failed.
func (g *rig) catch(t *testing.T, m mutation) (plan, result) {
	g.mutate(t, m)
	others := map[fault]int{}
	for n := range uint64(usualSeeds) {
		p := newPlan((m.seed-1+n)%usualSeeds+1, usualSteps)
		switch r := g.play(p); {
		case r.objection == nil:
		case r.objection.fault == m.caughtAs:
			t.Logf("seed %d: %v", p.seed, r.objection)
			return p, r
		default:
			others[r.objection.fault]++
		}
	}
	require.FailNow(t, "the mutation has survived", "no seed found %q; they found %v", m.caughtAs, others)
	panic("unreachable")
}

// TestMutations shows that the model can object.
func TestMutations(t *testing.T) {
	t.Parallel()
	for _, m := range mutations {
		t.Run(strings.Replace(m.name, "/", "/without ", 1), func(t *testing.T) {
			t.Parallel()
			newRig(t).catch(t, m)
		})
	}
}

func TestAFailureGivesItsSeedAndAShortSequence(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	p, failed := g.catch(t, mutations[slices.IndexFunc(mutations, func(m mutation) bool { return m.name == "commits/the fence of a batch" })])
	shrunk := g.shrink(p, failed)
	text := report(p, failed, shrunk)
	t.Log(text)
	assert.Contains(t, text, fmt.Sprintf("-seed %d", p.seed))
	assert.Contains(t, text, "begins to commit")
	assert.Equal(t, failed.objection.fault, shrunk.objection.fault)
	assert.Less(t, len(shrunk.played), len(failed.played)/2)

	p.steps = shrunk.played
	assert.Equal(t, shrunk.trace, g.play(p).trace, "the short sequence fails by itself")
}
