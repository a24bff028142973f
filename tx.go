package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// ErrNoTx reports that a transaction was needed and the context carries none.
var ErrNoTx = errors.New("outbox: no transaction in the context: use outbox.WithTx, or the middleware of package inboxmw in a handler")

// WithTx returns a context that carries tx. A message with this context, or a job
// enqueued with it, is published in tx. Once tx has ended, such a publish fails.
func WithTx(ctx context.Context, tx pgx.Tx) context.Context {
	return handling.WithTx(ctx, handling.OfPgx(tx))
}

// WithSQLTx is [WithTx] for database/sql.
func WithSQLTx(ctx context.Context, tx *sql.Tx) context.Context {
	return handling.WithTx(ctx, handling.OfSQL(tx))
}

// WithORMTx is [WithSQLTx] for a transaction that an ORM has wrapped around sqlTx. [ORMTx] returns tx.
func WithORMTx[T any](ctx context.Context, tx T, sqlTx *sql.Tx) context.Context {
	return handling.WithTx(ctx, handling.OfORM(tx, sqlTx))
}

// WithoutTx returns a context that hides the transaction of ctx, for a publish that
// must commit by itself or goes to another database.
func WithoutTx(ctx context.Context) context.Context {
	return handling.WithTx(ctx, nil)
}

// Tx returns the pgx transaction that ctx carries. In a handler under the middleware
// of package inboxmw, that is the handler's transaction, which begins on first use
// and commits with the ack: the handler must neither commit it nor roll it back.
func Tx(ctx context.Context) (pgx.Tx, error) {
	tx, err := carried(ctx)
	if err == nil && tx.Pgx == nil {
		err = errors.New("outbox: the context carries a database/sql transaction: use outbox.SQLTx")
	}
	return tx.Pgx, err
}

// SQLTx is [Tx] for database/sql.
func SQLTx(ctx context.Context) (*sql.Tx, error) {
	tx, err := carried(ctx)
	if err == nil && tx.SQL == nil {
		err = errors.New("outbox: the context carries a pgx transaction: use outbox.Tx")
	}
	return tx.SQL, err
}

// ORMTx is [SQLTx] with an ORM's own type, such as bun.Tx or *sqlx.Tx, or with an interface that it
// implements. The transaction comes from [WithORMTx], or in a handler or job, from the ORM in its config.
func ORMTx[T any](ctx context.Context) (T, error) {
	tx, err := carried(ctx)
	own, ok := tx.ORM.(T)
	switch {
	case err != nil:
	case tx.ORM == nil:
		err = fmt.Errorf("outbox: the context carries a transaction, but no %s: set ORM in inboxmw.Config or jobs.WorkerConfig, "+
			"or use outbox.WithORMTx", reflect.TypeFor[T]())
	case !ok:
		err = fmt.Errorf("outbox: the context carries a %T, not a %s", tx.ORM, reflect.TypeFor[T]())
	}
	return own, err
}

func carried(ctx context.Context) (handling.Tx, error) {
	source := handling.TxFrom(ctx)
	if source == nil {
		return handling.Tx{}, ErrNoTx
	}
	return source.Tx(ctx)
}
