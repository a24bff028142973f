package operator

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// LeaseRow is a lease that has not expired, as of its worker's last exchange.
type LeaseRow struct {
	Subscription int32
	Worker       string
	ExpiresAt    time.Time
	// Slow counts the runs that have lasted for some seconds. The lists are of the oldest of them.
	Slow       int
	IDs        []int64
	StartedAt  []time.Time
	ProgressAt []*time.Time // nil if the run has reported none
}

// Leases lists those of a subscription, or for 0 of all, in order of worker.
func (in *Inspection) Leases(ctx context.Context, subscription int32) ([]LeaseRow, error) {
	const query = `
		select l.subscription_id, coalesce(l.worker, ''), l.expires_at, coalesce(l.slow_count, 0), l.slow_ids, l.slow_since, array(
			select (select r.at from @schema@.reports r where r.message_id = run.id and r.kind = 'progress' and r.at >= run.since)
			from unnest(l.slow_ids, l.slow_since) with ordinality run (id, since, n)
			order by run.n)
		from @schema@.leases l
		where l.expires_at > @now::timestamptz and not l.revoked and @subscription::integer in (0, l.subscription_id)
		order by l.worker, l.id`
	return pgx.CollectRows(in.query(ctx, query, pgx.NamedArgs{"subscription": subscription}), pgx.RowToStructByPos[LeaseRow])
}
