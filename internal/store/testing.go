package store

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// The queries here serve package outboxtest. They read or write whole tables.

// LoggedMessage is a message as it was published.
type LoggedMessage struct {
	UUID     string
	Key      string
	Metadata map[string]string
	Payload  []byte
}

// Logged returns the messages that a pattern matches, in id order.
func (s *Store) Logged(ctx context.Context, conn Conn, pattern string) ([]LoggedMessage, error) {
	const query = `
		select coalesce(json_agg(json_build_object(
			'UUID', uuid, 'Key', key, 'Metadata', metadata, 'Payload', encode(payload, 'base64')) order by id), '[]')::text
		from @schema@.messages
		where @schema@.matches($1::text, topic)`
	var (
		encoded  []byte
		messages []LoggedMessage
	)
	if err := conn.QueryRow(ctx, s.sql(query), pattern).Scan(&encoded); err != nil {
		return nil, err
	}
	err := json.Unmarshal(encoded, &messages)
	return messages, err
}

// LogSummary describes the log by the number of messages on each topic.
func (s *Store) LogSummary(ctx context.Context, conn Conn) (string, error) {
	const query = `
		select coalesce(string_agg(n || ' on ' || to_json(topic), ', ' order by topic), 'nothing')
		from (select topic, count(*) as n from @schema@.messages group by topic) topics`
	var summary string
	err := conn.QueryRow(ctx, s.sql(query)).Scan(&summary)
	return summary, err
}

// FastForward makes every message and delivery due. It holds the subscriptions' locks, as
// every write to deliveries must.
func (s *Store) FastForward(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := pool.Exec(ctx, s.sql(`
		begin isolation level read committed;
		select from @schema@.subscriptions order by id for no key update;
		update @schema@.messages set due_at = now() where due_at > now();
		update @schema@.deliveries set due_at = now() where due_at > now();
		commit`))
	return err
}

// Drop deletes the installation, unless that would wait this long for a lock.
func (s *Store) Drop(ctx context.Context, pool *pgxpool.Pool, wait time.Duration) error {
	_, err := pool.Exec(ctx, fmt.Sprintf(s.sql(`set local lock_timeout = %d; drop schema @schema@ cascade`), wait.Milliseconds()))
	return err
}
