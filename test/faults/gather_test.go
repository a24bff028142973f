//go:build faults && unix

package faults

import (
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// gather reads the history's file, and the tables of testdata.
func (r *rig) gather(h *History) {
	var err error
	h.Events, err = ReadEvents(r.path("history"))
	require.NoError(r.t, err)
	h.Ledger = collect(r, pgx.RowTo[int64], `select unnest(messages) from ledger`)
	h.Effects = collect(r, pgx.RowToStructByPos[Effect], `select consumer_group, message, since from effects`)
	r.gatherLeases(h)
	r.gatherOutcomes(h)
}

func (r *rig) gatherLeases(h *History) {
	type expiry struct {
		Lease int64
		Expiry
	}
	h.Expiries = map[int64][]Expiry{}
	for _, e := range collect(r, pgx.RowToStructByPos[expiry], `
		select lease, claim, nanoseconds(min(expired)), nanoseconds(min(removed)) from expiries group by lease, claim order by claim`) {
		h.Expiries[e.Lease] = append(h.Expiries[e.Lease], e.Expiry)
	}

	type claim struct {
		Claim
		At Time
	}
	h.Claims = map[Claim]Time{}
	for _, c := range collect(r, pgx.RowToStructByPos[claim], `select lease, claim, nanoseconds(min(began)) from claims group by lease, claim`) {
		h.Claims[c.Claim] = c.At
	}
}

func (r *rig) gatherOutcomes(h *History) {
	type requeue struct {
		Delivery
		At Time
	}
	h.Requeues = map[Delivery][]Time{}
	for _, q := range collect(r, pgx.RowToStructByPos[requeue], `
		select array_position($1::text[], pattern) - 1, message, nanoseconds(at) from requeues`, patterns) {
		h.Requeues[q.Delivery] = append(h.Requeues[q.Delivery], q.At)
	}

	type cancel struct {
		Message int64
		Found   bool
	}
	h.Cancels = map[int64]bool{}
	for _, c := range collect(r, pgx.RowToStructByPos[cancel], `select message, bool_or(found) from cancellations group by message`) {
		h.Cancels[c.Message] = c.Found
	}

	type ending struct {
		Delivery
		Ending
	}
	r.exec(`delete from outbox.messages`) // which notes the endings that cleanup has not
	h.Endings = map[Delivery]Ending{}
	for _, e := range collect(r, pgx.RowToStructByPos[ending], `
		select array_position($1::text[], pattern) - 1, message, coalesce(outcome, ''), nanoseconds(at), setbacks, blamed, abridged
		from endings`, patterns) {
		h.Endings[e.Delivery] = e.Ending
	}
}
