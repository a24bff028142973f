package store

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
)

// Record says that a consumer has handled a message.
type Record struct {
	Consumer  string
	MessageID string
}

// Opening is how a handler's transaction starts.
type Opening struct {
	// IdleTimeout ends the session if the transaction waits this long for a statement.
	// If it is not positive, the server's setting stands.
	IdleTimeout time.Duration
	// Record, if set, goes into the inbox.
	Record *Record
}

const (
	codeIdleTimeout = "25P03"

	setIdleTimeout = `pg_catalog.set_config('idle_in_transaction_session_timeout', $1::text, true)`
	insertRecord   = `insert into @schema@.inbox (consumer, message_id) `
	claimQuery     = insertRecord + `values ($1::text, $2::text) on conflict do nothing`
	// One statement does both, as database/sql cannot send two in one round trip.
	openAndClaimQuery = insertRecord + `select $2::text, $3::text where ` + setIdleTimeout + ` is not null on conflict do nothing`
)

// opening returns the statement that follows BEGIN.
func (s *Store) opening(o Opening) (query string, args []any) {
	const longest = 1<<31 - 1 // milliseconds
	idle := strconv.FormatInt(min(max(o.IdleTimeout.Milliseconds(), 1), longest), 10)
	switch {
	case o.IdleTimeout > 0 && o.Record != nil:
		return s.sql(openAndClaimQuery), []any{idle, o.Record.Consumer, o.Record.MessageID}
	case o.IdleTimeout > 0:
		return "select " + setIdleTimeout + " where " + ifWritable, []any{idle}
	case o.Record != nil:
		return s.sql(claimQuery), []any{o.Record.Consumer, o.Record.MessageID}
	}
	return "select 1 where " + ifWritable, nil
}

// opened reads the row count of that statement, which is 0 for a record that is a duplicate.
// With no record, it is 0 on a read-only connection.
func (s *Store) opened(o Opening, rows int64, err error) (first bool, _ error) {
	if err == nil && rows == 0 && o.Record == nil {
		err = errReadOnly
	}
	return rows == 1, s.Explain(err)
}

// Open prepares a transaction that has just begun. It returns false if the record was
// in the inbox already, and waits while another transaction is inserting it.
func (s *Store) Open(ctx context.Context, conn Conn, o Opening) (first bool, err error) {
	query, args := s.opening(o)
	rows, err := conn.Exec(ctx, query, args...)
	return s.opened(o, rows, err)
}

// BeginAndOpen is BEGIN at READ COMMITTED and Open, in one round trip. The Commit of the
// returned transaction only marks it closed: end it with a statement on conn, also after
// an error.
func (s *Store) BeginAndOpen(ctx context.Context, conn *pgx.Conn, o Opening) (tx pgx.Tx, first bool, err error) {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{IsoLevel: pgx.ReadCommitted, CommitQuery: ";"})
	query, args := s.opening(o)
	batch.Queue(query, args...)
	results := conn.SendBatch(ctx, &batch)
	_, _ = results.Exec() // Close repeats any error
	tag, _ := results.Exec()
	tx = results.Tx()
	first, err = s.opened(o, tag.RowsAffected(), results.Close())
	return tx, first, err
}

// FenceAndCommit is CommitDeliveries and COMMIT in one round trip, so that a worker cannot
// freeze between them. If the fence fails, the transaction is left open and aborted.
func (s *Store) FenceAndCommit(ctx context.Context, conn *pgx.Conn, f Fence, ids []int64) error {
	var batch pgx.Batch
	query, args := s.commitStatement(f, ids)
	batch.Queue(query, args...)
	batch.Queue("commit")
	return conn.SendBatch(ctx, &batch).Close()
}

// DeliveriesCommitted reports whether handlers' transactions have done all that CommitDeliveries would.
func (s *Store) DeliveriesCommitted(ctx context.Context, conn Conn, f Fence, ids []int64) (bool, error) {
	const query = `select count(*) = cardinality($2::bigint[]) from @schema@.deliveries
		where subscription_id = $1::integer and message_id = any ($2::bigint[]) and lease_id = $3::bigint and claim <= $4::bigint and committed`
	if ids == nil {
		ids = []int64{f.Message}
	}
	var committed bool
	err := conn.QueryRow(ctx, s.sql(query), f.Subscription, ids, f.Lease, f.Claim).Scan(&committed)
	return committed, err
}

// RecordAll puts distinct ids into a consumer's inbox, and returns those that were there already. It
// inserts in one order, so that batches that overlap wait for each other without a deadlock.
func (s *Store) RecordAll(ctx context.Context, conn Conn, consumer string, ids []string) (known []string, err error) {
	const query = `
		with recorded as (` + insertRecord + `
			select $1::text, id from unnest($2::text[]) id order by id collate "C" on conflict do nothing returning message_id)
		select coalesce(json_agg(id), '[]')::text from (select unnest($2::text[]) except select message_id from recorded) known (id)`
	var list string
	if err := conn.QueryRow(ctx, s.sql(query), consumer, ids).Scan(&list); err != nil {
		return nil, s.Explain(err)
	}
	err = json.Unmarshal([]byte(list), &known)
	return known, err
}

// IsIdleTimeout reports whether the server ended a session for Opening.IdleTimeout.
func IsIdleTimeout(err error) bool { return SQLState(err) == codeIdleTimeout }
