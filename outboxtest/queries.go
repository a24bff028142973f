package outboxtest

import (
	"context"
	"encoding/json"
	"fmt"
)

// The queries here read or write whole tables.

// loggedMessage is a message as it was published.
type loggedMessage struct {
	UUID     string
	Key      string
	Metadata map[string]string
	Payload  []byte
}

// logged returns the messages that a pattern matches, in id order.
func (o *Outbox) logged(ctx context.Context, pattern string) ([]loggedMessage, error) {
	const query = `
		select coalesce(json_agg(json_build_object(
			'UUID', uuid, 'Key', key, 'Metadata', metadata, 'Payload', encode(payload, 'base64')) order by id), '[]')::text
		from @schema@.messages
		where @schema@.matches($1::text, topic)`
	var (
		encoded  []byte
		messages []loggedMessage
	)
	if err := o.view.QueryRow(ctx, o.store.Render(query), pattern).Scan(&encoded); err != nil {
		return nil, err
	}
	err := json.Unmarshal(encoded, &messages)
	return messages, err
}

// logSummary describes the log by the number of messages on each topic.
func (o *Outbox) logSummary(ctx context.Context) (string, error) {
	const query = `
		select coalesce(string_agg(n || ' on ' || to_json(topic), ', ' order by topic), 'nothing')
		from (select topic, count(*) as n from @schema@.messages group by topic) topics`
	var summary string
	err := o.view.QueryRow(ctx, o.store.Render(query)).Scan(&summary)
	return summary, err
}

// fastForward makes every message and delivery due. It holds the subscriptions' locks, as
// every write to deliveries must.
func (o *Outbox) fastForward(ctx context.Context) error {
	_, err := o.pool.Exec(ctx, o.store.Render(`
		begin isolation level read committed;
		select from @schema@.subscriptions order by id for no key update;
		update @schema@.messages set due_at = now() where due_at > now();
		update @schema@.deliveries set due_at = now() where due_at > now();
		commit`))
	return err
}

// drop deletes the installation, unless that would wait dropTimeout for a lock.
func (o *Outbox) drop(ctx context.Context) error {
	_, err := o.pool.Exec(ctx, fmt.Sprintf(o.store.Render(`set local lock_timeout = %d; drop schema @schema@ cascade`), dropTimeout.Milliseconds()))
	return err
}
