//go:build model

package model

import (
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// statusQuery has a row for each message in each of its subscriptions.
const statusQuery = `
	select s.id, m.id, m.uuid, coalesce(d.lease_id, 0), d.state is not distinct from 'dead', coalesce(d.attempts, 0),
	       coalesce((outbox.ending(s, m.id)).outcome, ''),
	       case when outbox.is_queue(s) then outbox.job_status(m.topic, m.uuid, null) ->> 'state' else '' end
	from outbox.subscriptions s
	join outbox.messages m on m.topic <> '` + floodTopic + `' and outbox.matches(s.pattern, m.topic)
	left join outbox.deliveries d on d.message_id = m.id and d.subscription_id = s.id
	order by 1, 2`

type statusRow struct {
	Subscription      int32
	ID                int64
	Name              string
	Lease             int64
	Dead              bool
	Attempts          int
	Outcome, JobState string
}

const pathsQuery = `select exists (table outbox.holds), bool_or(ahead is not null), bool_or(target is not null) from outbox.subscriptions`

// compare runs after every step.
func (w *world) compare() {
	rows := must(pgx.CollectRows(must(w.pool.Query(w.ctx, statusQuery)), pgx.RowToStructByPos[statusRow]))
	for _, s := range w.ref.subscriptions {
		for _, d := range s.visible() {
			insist(len(rows) > 0 && rows[0].Subscription == s.id && rows[0].ID == d.id, deleted, "%v is not where it should be in the log", d)
			w.compareRow(d, rows[0])
			rows = rows[1:]
		}
	}
	insist(len(rows) == 0, phantom, "the log has %v besides", rows)

	var spills, leaps, pages bool
	check(w.pool.QueryRow(w.ctx, pathsQuery).Scan(&spills, &leaps, &pages))
	w.ref.saw(spilled, spills)
	w.ref.saw(leapt, leaps)
	w.ref.saw(paged, pages)
}

func (w *world) compareRow(d *delivery, row statusRow) {
	expect(row.Name, d.name, phantom, "the UUID of id %d", d.id)
	expect(row.Lease, d.lease, wrongStatus, "the lease of %v in %v", d, d.sub)
	expectAmong(row.Outcome, d.endings(), "outcome", d)
	if d.state != done {
		expect(row.Dead, d.state == dead, wrongStatus, "whether %v is dead in %v", d, d.sub)
		expect(row.Attempts, d.attempts, wrongStatus, "the count of %v's attempts in %v", d, d.sub)
	}
	if d.job != nil {
		expectAmong(row.JobState, w.ref.jobStates(d), "job status", d)
	}
}

func expectAmong(got string, allowed []string, what string, d *delivery) {
	insist(slices.Contains(allowed, got), wrongStatus, "the %s of %v in %v is %q, and should be %q", what, d, d.sub, got, allowed)
}

// inspect compares what the dashboard and the command show. That query is too slow to follow every step.
func (w *world) inspect(*dice) bool {
	var ids []int64
	for _, m := range w.ref.messages {
		ids = append(ids, m.id)
	}
	if len(ids) == 0 {
		return false
	}
	w.log("an operator lists the messages")
	var rows []operator.DeliveryRow
	check(w.store.Inspect(w.ctx, w.pool, 0, func(in *operator.Inspection) (err error) {
		rows, err = in.Deliveries(w.ctx, ids)
		return err
	}))
	for _, s := range w.ref.subscriptions {
		own := filter(rows, func(row operator.DeliveryRow) bool { return row.Group == s.group })
		expect(len(own), len(s.visible()), wrongStatus, "the number of messages in %v", s)
		for _, row := range own {
			d := s.find(row.Message)
			insist(d != nil, phantom, "id %d is listed in %v", row.Message, s)
			expectAmong(row.State, w.ref.operatorStates(d), "listed state", d)
			if row.State == "done" {
				expectAmong(row.Outcome, d.endings(), "listed outcome", d)
			}
		}
	}
	return true
}
