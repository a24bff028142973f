package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// fetch fills in the claimed messages. It runs after the exchange has committed, so a
// worker that freezes while it reads holds no lock.
func (s *Store) fetch(ctx context.Context, pool *pgxpool.Pool, ids []int64, claimed []wire.Claimed) error {
	if len(ids) == 0 {
		return nil
	}
	byID := make(map[int64]*wire.Claimed, len(ids))
	for i := range claimed {
		claimed[i].Missing = true
		byID[claimed[i].ID] = &claimed[i]
	}
	var (
		row    wire.Claimed
		waited int64
	)
	singles, runs := splitRuns(ids)
	scan := func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows,
			[]any{&row.ID, &row.Topic, &row.Key, &row.UUID, &row.Metadata, &row.Payload, &row.MaxAttempts, &row.PublishedAt, &waited},
			func() error {
				c := byID[row.ID]
				row.Attempts, row.Suspicion, row.Waited = c.Attempts, c.Suspicion, time.Duration(waited)*time.Microsecond
				*c = row
				return nil
			})
		return err
	}
	const query = `
		select id, topic, key, uuid, metadata, payload, max_attempts, published_at, waited_us
		from @schema@.read_messages($1::bigint[], $2::bigint[])`
	err := s.readCommittedWith(ctx, pool, query, []any{singles, runs}, func(statement *pgx.QueuedQuery) { statement.Query(scan) })
	if err != nil {
		return fmt.Errorf("read leased messages: %w", err)
	}
	return nil
}
