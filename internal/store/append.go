package store

import (
	"context"
	"errors"
	"time"
)

// Outgoing is a message to append, already checked against the limits.
type Outgoing struct {
	UUID     string
	Key      string
	Metadata string // a JSON object of strings, or "" for none
	Payload  []byte
	// The message is due at the earlier of RunAt and its publish plus Delay, counting
	// only those that are set. With neither it is due at once.
	Delay       time.Duration
	RunAt       time.Time
	MaxAttempts int // 0: as the consumer is configured
}

// AppendOptions are the choices that hold for a whole Append.
type AppendOptions struct {
	Notify bool
	// Database, if set, is the running Identity that conn must have.
	Database string
}

// ErrOtherDatabase is Append's refusal of a connection to the wrong database. It
// leaves the connection's transaction usable.
var ErrOtherDatabase = errors.New("the transaction belongs to another database")

const (
	appendColumns = `
		insert into @schema@.messages (topic, uuid, key, metadata, payload, due_at, max_attempts)
		select $1::text, m.uuid, m.key, nullif(m.metadata, '')::jsonb, m.payload,
		       least(nullif(m.run_at, '')::timestamptz, clock_timestamp() + nullif(m.delay, 0) * interval '1 microsecond'),
		       nullif(m.max_attempts, 0)`
	appendOne = `
		with appended as (` + appendColumns + `
			from (values ($2::text, $3::text, $4::text, $5::bytea, $6::text, $7::bigint, $8::bigint))
				as m (uuid, key, metadata, payload, run_at, delay, max_attempts)`
	// unnest yields the rows in argument order, and the ids follow it.
	appendMany = `
		with appended as (` + appendColumns + `
			from unnest($2::text[], $3::text[], $4::text[], $5::bytea[], $6::text[], $7::bigint[], $8::bigint[])
				as m (uuid, key, metadata, payload, run_at, delay, max_attempts)`
	thenWake = `
		)
		select case when $9::boolean then @schema@.wake($1::text) end`
	ifDatabase = ` where ` + runningID + ` = $10::text`

	// The usual publish has a statement of its own, which takes less time to set up.
	appendPlain = `
		insert into @schema@.messages (topic, uuid, key, metadata, payload)
		values ($1::text, $2::text, $3::text, nullif($4::text, '')::jsonb, $5::bytea)`
	appendPlainAndWake = appendPlain + ` returning @schema@.wake($1::text)`
)

// Append adds messages to the log in one statement, in order. It reads no table.
func (s *Store) Append(ctx context.Context, conn Conn, topic string, messages []Outgoing, options AppendOptions) error {
	query, args := appendStatement(topic, messages, options)
	return s.Explain(Writing(ctx, conn, func() error {
		rows, err := conn.Exec(ctx, s.sql(query), args...)
		if err == nil && rows == 0 {
			return ErrOtherDatabase
		}
		return err
	}))
}

func appendStatement(topic string, messages []Outgoing, options AppendOptions) (query string, args []any) {
	switch m := &messages[0]; {
	case len(messages) > 1:
		query, args = appendMany, append([]any{topic}, columnsOf(messages)...)
	case m.Delay != 0 || !m.RunAt.IsZero() || m.MaxAttempts != 0 || options.Database != "":
		query, args = appendOne, []any{topic, m.UUID, m.Key, m.Metadata, m.payload(), m.runAt(), Microseconds(m.Delay), int64(m.MaxAttempts)}
	case options.Notify:
		return appendPlainAndWake, []any{topic, m.UUID, m.Key, m.Metadata, m.payload()}
	default:
		return appendPlain, []any{topic, m.UUID, m.Key, m.Metadata, m.payload()}
	}
	if options.Database == "" {
		return query + thenWake, append(args, options.Notify)
	}
	return query + ifDatabase + thenWake + ifDatabase, append(args, options.Notify, options.Database)
}

func columnsOf(messages []Outgoing) []any {
	n := len(messages)
	uuids, keys, metadata, runAts := make([]string, n), make([]string, n), make([]string, n), make([]string, n)
	payloads, delays, maxAttempts := make([][]byte, n), make([]int64, n), make([]int64, n)
	for i := range messages {
		m := &messages[i]
		uuids[i], keys[i], metadata[i], runAts[i] = m.UUID, m.Key, m.Metadata, m.runAt()
		payloads[i], delays[i], maxAttempts[i] = m.payload(), Microseconds(m.Delay), int64(m.MaxAttempts)
	}
	return []any{uuids, keys, metadata, payloads, runAts, delays, maxAttempts}
}

// payload is never nil, which pgx would send as NULL.
func (m *Outgoing) payload() []byte {
	if m.Payload == nil {
		return []byte{}
	}
	return m.Payload
}

// runAt rounds up to PostgreSQL's precision, so that the message is never early.
func (m *Outgoing) runAt() string {
	if m.RunAt.IsZero() {
		return ""
	}
	return m.RunAt.UTC().Add(time.Microsecond - 1).Format("2006-01-02T15:04:05.000000Z")
}

// Microseconds rounds up, so that a wait is never short.
func Microseconds(d time.Duration) int64 {
	if d%time.Microsecond > 0 {
		return d.Microseconds() + 1
	}
	return d.Microseconds()
}
