package store

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// The query is no function, which would store its rows before it returns any, and take longer.
// Consecutive ids come in runs, as pairs of the first and the last. A run costs one descent of the
// index, where a list costs one for each id.
const (
	fetchColumns = `select id, topic, key, uuid, metadata, payload, coalesce(max_attempts, 0), published_at, @schema@.waited_us(due_at, published_at), `
	fetchFrom    = ` from (
		select * from @schema@.messages where id = any ($1::bigint[])
		union all
		select m.* from generate_series(1, cardinality($2::bigint[]), 2) i
		cross join lateral (select * from @schema@.messages where id between ($2::bigint[])[i] and ($2::bigint[])[i + 1] offset 0) m) m`
	// A plan made while the log was tiny would otherwise scan it.
	fetchSettings = patienceQuery + `, set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true),
		set_config('plan_cache_mode', 'force_generic_plan', true), set_config('max_parallel_workers_per_gather', '0', true)`
)

// Fetch fills in the messages that an exchange has leased. It comes after that has committed, so
// a worker that freezes while it reads holds no lock, and a snapshot not for long.
func (s *Store) Fetch(ctx context.Context, pool *pgxpool.Pool, sub *Subscription, claimed []wire.Claimed) error {
	ids := make([]int64, len(claimed))
	byID := make(map[int64]*wire.Claimed, len(claimed))
	for i := range claimed {
		claimed[i].Missing = true
		ids[i], byID[claimed[i].ID] = claimed[i].ID, &claimed[i]
	}
	var (
		row    wire.Claimed
		waited int64
	)
	singles, runs := splitRuns(ids)
	scan := func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows,
			[]any{&row.ID, &row.Topic, &row.Key, &row.UUID, &row.Metadata, &row.Payload, &row.MaxAttempts, &row.PublishedAt, &waited, &row.Withdrawn},
			func() error {
				fill(byID[row.ID], &row, waited)
				return nil
			})
		return err
	}
	query, args := fetchColumns+`false`+fetchFrom, []any{singles, runs}
	if sub.IsQueue() {
		// A job that was withdrawn while the exchange leased it may already have been reported so.
		query, args = fetchColumns+`id in (select unnest(@schema@.jobs_to_stop($3::bigint[], true)))`+fetchFrom, append(args, ids)
	}
	err := s.readCommittedWith(ctx, pool, fetchSettings, query, args, func(statement *pgx.QueuedQuery) { statement.Query(scan) })
	if err != nil {
		return fmt.Errorf("read leased messages: %w", err)
	}
	return nil
}

func fill(c, row *wire.Claimed, waitedMicroseconds int64) {
	attempts, suspicion := c.Attempts, c.Suspicion
	*c = *row
	c.Attempts, c.Suspicion, c.Waited = attempts, suspicion, time.Duration(waitedMicroseconds)*time.Microsecond
	if bytes.Contains(c.Metadata, []byte(wire.PriorityEntry)) { // a tenant alone is not worth decoding
		c.Priority = c.Marks().Priority
	}
}

// unpack is Fetch for the few messages that came with an exchange's reply.
func unpack(messages string, claimed []wire.Claimed) error {
	var rows []struct {
		ID                         int64
		Topic, Key, UUID, Metadata string
		Payload                    []byte
		MaxAttempts                int   `json:"max_attempts"`
		Published                  int64 `json:"published_us"`
		Waited                     int64 `json:"waited_us"`
	}
	if err := json.Unmarshal([]byte(messages), &rows); err != nil {
		return fmt.Errorf("read leased messages: %w", err)
	}
	for i := range claimed {
		claimed[i].Missing = true
		for _, r := range rows {
			if r.ID != claimed[i].ID {
				continue
			}
			row := wire.Claimed{
				ID: r.ID, Topic: r.Topic, Key: r.Key, UUID: r.UUID, Payload: r.Payload, MaxAttempts: r.MaxAttempts, PublishedAt: time.UnixMicro(r.Published),
			}
			if r.Metadata != "" {
				row.Metadata = []byte(r.Metadata)
			}
			fill(&claimed[i], &row, r.Waited)
		}
	}
	return nil
}
