package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Subscription is a subscription as one worker expects it to be.
type Subscription struct {
	ID         int32 // set by Subscribe
	Group      string
	Pattern    string
	Serial     bool
	DeadBlocks bool
	// Limits are the worker's, as limits.Declared encodes them.
	Limits string
	// Lifetime is how long a temporary subscription outlasts its worker's last exchange, or 0.
	Lifetime time.Duration
	// Reached is the highest id that the worker of a temporary one has received, or its start.
	Reached int64
	// suffix makes a temporary one's group its own.
	suffix string
}

func (sub *Subscription) storedGroup() string { return sub.Group + sub.suffix }

// Subscribe sets sub.ID, creating the subscription if need be. It fails if one exists
// with other modes.
func (s *Store) Subscribe(ctx context.Context, pool *pgxpool.Pool, sub *Subscription, fromNewest bool) (created bool, err error) {
	const query = `select subscription_id, created from @schema@.subscribe($1::text, $2::text, $3::boolean, $4::boolean, $5::boolean)`
	err = s.ReadCommitted(ctx, pool, query, []any{sub.Group, sub.Pattern, sub.Serial, sub.DeadBlocks, fromNewest}, &sub.ID, &created)
	return created, err
}

// CountMatching counts the retained messages that a pattern matches.
func (s *Store) CountMatching(ctx context.Context, pool *pgxpool.Pool, pattern string) (int64, error) {
	var n int64
	const query = `
		select case
			when topics is null then (select count(*) from @schema@.messages where @schema@.matches($1::text, topic))
			else (select count(*) from unnest(topics) t, lateral (
				select from @schema@.messages m where m.topic <> '' and m.topic = any (array[t]) order by m.topic, m.id offset 0) m) end
		from @schema@.topics_of($1::text, 0, 1000) topics`
	err := s.ReadCommitted(ctx, pool, query, []any{pattern}, &n)
	return n, err
}

// IsMoved reports whether an exchange failed because the data has moved to another
// cluster. Adopt mends that.
func IsMoved(err error) bool { return SQLState(err) == codeMoved }

// Adopt carries a subscription's cursor over to the cluster that it is now in. It
// waits for the transactions that are publishing, and reads the log once.
func (s *Store) Adopt(ctx context.Context, pool *pgxpool.Pool, subscription int32) error {
	if err := s.Patiently(ctx, pool, `select @schema@.adopt_cluster()`, nil); err != nil {
		return err
	}
	return s.Patiently(ctx, pool, `select @schema@.adopt_cursor($1::integer)`, []any{subscription})
}

// Listen makes a connection receive the wake-ups of a Store's Channel.
func Listen(ctx context.Context, conn *pgx.Conn, channel string) error {
	_, err := conn.Exec(ctx, "listen "+pgx.Identifier{channel}.Sanitize())
	return err
}

// DeclareLimits stores sub.Limits as those of all its workers, and reports whether they differ from the last.
func (s *Store) DeclareLimits(ctx context.Context, pool *pgxpool.Pool, sub *Subscription) (changed bool, err error) {
	err = s.Patiently(ctx, pool, `select @schema@.declare_limits($1::integer, $2::text::jsonb)`, []any{sub.ID, sub.Limits}, &changed)
	return changed, err
}
