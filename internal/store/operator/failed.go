package operator

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// FailedAt returns when each of the messages last failed in a subscription, or the zero time.
func (s *Store) FailedAt(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64) ([]time.Time, error) {
	const query = `
		select array(
			select coalesce((
				select (extract(epoch from failed_at) * 1e6)::bigint from @schema@.deliveries
				where message_id = m.id and subscription_id = $1::integer), 0)
			from unnest($2::bigint[]) with ordinality m (id, n) order by n)`
	var micros []int64
	err := s.ReadCommitted(ctx, pool, query, []any{subscription, ids}, &micros)
	times := make([]time.Time, len(micros))
	for i, at := range micros {
		if at != 0 {
			times[i] = time.UnixMicro(at)
		}
	}
	return times, err
}
