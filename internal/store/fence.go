package store

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Fence names one claim's hold on one delivery.
type Fence struct {
	Subscription int32
	Message      int64
	Lease        int64
	Claim        int64
}

// CommitDeliveries is the last statement of a handler's transaction. It marks the fence's delivery
// as done, or fails with an error for which IsLeaseLost or IsJobCancelled is true. Given a batch, it
// marks those messages, and the fence is that of the one claimed last.
func (s *Store) CommitDeliveries(ctx context.Context, conn Conn, f Fence, batch []int64) error {
	query, args := s.commitStatement(f, batch)
	_, err := conn.Exec(ctx, query, args...)
	return err
}

func (s *Store) commitStatement(f Fence, batch []int64) (query string, args []any) {
	if batch == nil {
		return s.sql(`select @schema@.commit_delivery($1::integer, $2::bigint, $3::bigint, $4::bigint)`), []any{f.Subscription, f.Message, f.Lease, f.Claim}
	}
	return s.sql(`select @schema@.commit_deliveries($1::integer, $2::bigint[], $3::bigint, $4::bigint)`), []any{f.Subscription, batch, f.Lease, f.Claim}
}

// IsLeaseLost reports whether CommitDeliveries found the claim superseded.
func IsLeaseLost(err error) bool { return SQLState(err) == codeLeaseLost }

// IsJobCancelled reports whether CommitDeliveries found the job cancelled.
func IsJobCancelled(err error) bool { return SQLState(err) == codeJobCancelled }

// Mark says that a run begins under a limit on attempts, or under none if that is negative.
type Mark struct {
	Fence
	Limit int
}

// MarkRuns stores marks. For each it returns the attempts spent before the run, or nil if its claim
// does not hold the delivery.
func (s *Store) MarkRuns(ctx context.Context, pool *pgxpool.Pool, marks []Mark) (spent []*int, err error) {
	var (
		subscriptions                    []int32
		messages, leases, claims, limits []int64
	)
	for _, m := range marks {
		subscriptions, messages = append(subscriptions, m.Subscription), append(messages, m.Message)
		leases, claims, limits = append(leases, m.Lease), append(claims, m.Claim), append(limits, int64(m.Limit))
	}
	const query = `select @schema@.mark_runs($1::integer[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[])`
	err = s.Patiently(ctx, pool, query, []any{subscriptions, messages, leases, claims, limits}, &spent)
	return spent, err
}
