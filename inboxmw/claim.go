package inboxmw

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const maxIDBytes = 1024

// Record says that a consumer has handled a message.
type Record struct {
	// Schema is the PostgreSQL schema that holds the inbox. The default is "outbox".
	Schema string
	// Consumer names who handles the message, in 1 to 255 bytes.
	Consumer string
	// ID is the same for all copies of the message, in 1 to 1024 bytes.
	ID string
}

// Claim writes a record in tx, and reports whether it is the first. If so, do the work in
// tx too. If not, the work has been done. Either way tx stays usable.
//
// While another open transaction has claimed the same record, Claim waits for its end.
// Above READ COMMITTED, that one's commit then fails tx with a serialization error.
func Claim(ctx context.Context, tx pgx.Tx, record Record) (first bool, err error) {
	if tx == nil {
		return false, errNilTx
	}
	return claim(ctx, store.Pgx(tx), record)
}

// ClaimSQL is [Claim] for database/sql.
func ClaimSQL(ctx context.Context, tx *sql.Tx, record Record) (first bool, err error) {
	if tx == nil {
		return false, errNilTx
	}
	return claim(ctx, store.SQL(tx), record)
}

var errNilTx = errors.New("inboxmw: the transaction is nil")

func claim(ctx context.Context, conn store.Conn, record Record) (bool, error) {
	st, err := store.New(record.Schema)
	if err = errors.Join(err, checkConsumer(record.Consumer), checkID(record.ID)); err != nil {
		return false, fmt.Errorf("inboxmw: %w", err)
	}
	return insert(ctx, st, conn, &store.Record{Consumer: record.Consumer, MessageID: record.ID})
}

func insert(ctx context.Context, st *store.Store, conn store.Conn, record *store.Record) (bool, error) {
	first, err := st.Open(ctx, conn, store.Opening{Record: record})
	if err != nil {
		return false, fmt.Errorf("inboxmw: record the message: %w", err)
	}
	return first, nil
}

func checkConsumer(consumer string) error {
	if consumer == "" {
		return errors.New("the consumer is empty")
	}
	return wire.CheckText("the consumer", consumer, wire.MaxGroup)
}

func checkID(id string) error {
	if id == "" {
		return errors.New("the message id is empty")
	}
	return wire.CheckText("the message id", id, maxIDBytes)
}
