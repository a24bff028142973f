package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Claimed is a leased message.
type Claimed struct {
	ID       int64
	Topic    string
	Key      string
	UUID     string
	Metadata []byte // a JSON object of strings, or nil
	Payload  []byte
	// MaxAttempts is the message's own limit, or 0.
	MaxAttempts int
	PublishedAt time.Time
	// Waited is the time from its publish, or due time, to its claim.
	Waited time.Duration
	// Attempts is the number spent before this run.
	Attempts int
	// Suspicion counts expired leases, as the column of that name does.
	Suspicion int
	// Missing means that the message was deleted from the log by hand.
	Missing bool
}

// Suspect reports whether the message must run apart from other suspects.
func (c *Claimed) Suspect() bool { return c.Suspicion >= 2 }

// Culprit reports whether its last run, apart from other suspects, ended in an
// expired lease.
func (c *Claimed) Culprit() bool { return c.Suspicion >= 3 }

// Size is the memory that the message takes while it is held, roughly.
func (c *Claimed) Size() int64 { return int64(len(c.Payload) + len(c.Metadata)) }

// fetch fills in the claimed messages. It runs after the exchange has committed, so a
// worker that freezes while it reads holds no lock.
func (s *Store) fetch(ctx context.Context, pool *pgxpool.Pool, ids []int64, claimed []Claimed) error {
	if len(ids) == 0 {
		return nil
	}
	byID := make(map[int64]*Claimed, len(ids))
	for i := range claimed {
		claimed[i].Missing = true
		byID[claimed[i].ID] = &claimed[i]
	}
	var (
		row    Claimed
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
	const query = `select * from @schema@.read_messages($1::bigint[], $2::bigint[])`
	err := s.readCommittedWith(ctx, pool, query, []any{singles, runs}, func(statement *pgx.QueuedQuery) { statement.Query(scan) })
	if err != nil {
		return fmt.Errorf("read leased messages: %w", err)
	}
	return nil
}
