package handling

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Tx is a transaction. Exactly one of Pgx and SQL is set.
type Tx struct {
	Pgx pgx.Tx
	SQL *sql.Tx
	// ORM is what an ORM has wrapped around SQL, or nil. Only the application knows its type.
	ORM any
}

// Conn runs statements in the transaction.
func (t Tx) Conn() store.Conn {
	if t.Pgx != nil {
		return store.Pgx(t.Pgx)
	}
	return store.SQL(t.SQL)
}

// TxSource yields a transaction. Publishers hold its lock while they use it, because a
// Watermill publisher is safe for concurrent use and a connection is not. Tx is
// called with or without that lock.
type TxSource interface {
	sync.Locker
	Tx(ctx context.Context) (Tx, error)
}

// OfPgx is the TxSource of a transaction that has already begun.
func OfPgx(tx pgx.Tx) TxSource { return &begun{tx: Tx{Pgx: tx}} }

// OfSQL is OfPgx for database/sql.
func OfSQL(tx *sql.Tx) TxSource { return &begun{tx: Tx{SQL: tx}} }

// OfORM is OfSQL for a transaction that an ORM has wrapped.
func OfORM[T any](tx T, sqlTx *sql.Tx) TxSource { return &begun{tx: Tx{SQL: sqlTx, ORM: tx}} }

type begun struct {
	sync.Mutex
	tx Tx
}

func (b *begun) Tx(context.Context) (Tx, error) {
	if b.tx.Pgx == nil && b.tx.SQL == nil {
		return Tx{}, errors.New("outbox: the transaction is nil")
	}
	return b.tx, nil
}

// SameTx reports whether two sources, which may be nil, yield one transaction.
func SameTx(a, b TxSource) bool {
	first, ok1 := a.(*begun)
	second, ok2 := b.(*begun)
	if a == b || !ok1 || !ok2 {
		return a == b
	}
	x, y := first.tx, second.tx
	x.ORM, y.ORM = nil, nil
	// A wrapper of pgx.Tx need not be comparable.
	return reflect.ValueOf(x).Comparable() && x == y
}

type txKey struct{}

// WithTx returns a context that carries the source. A nil source hides an earlier one.
func WithTx(ctx context.Context, source TxSource) context.Context {
	return context.WithValue(ctx, txKey{}, carried{source})
}

type carried struct{ source TxSource }

// DecidesTx reports whether ctx comes from WithTx, with a transaction or without.
func DecidesTx(ctx context.Context) bool { return ctx.Value(txKey{}) != nil }

// TxFrom returns the source that ctx carries, or nil.
func TxFrom(ctx context.Context) TxSource {
	c, _ := ctx.Value(txKey{}).(carried)
	return c.source
}
