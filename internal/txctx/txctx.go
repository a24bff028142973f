// Package txctx carries a transaction of either driver in a context.
package txctx

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Tx is a transaction. Exactly one of its fields is set.
type Tx struct {
	Pgx pgx.Tx
	SQL *sql.Tx
}

// Conn runs statements in the transaction.
func (t Tx) Conn() store.Conn {
	if t.Pgx != nil {
		return store.Pgx(t.Pgx)
	}
	return store.SQL(t.SQL)
}

// Source yields a transaction. Publishers hold its lock while they use it, because a
// Watermill publisher is safe for concurrent use and a connection is not. Tx is
// called with or without that lock.
type Source interface {
	sync.Locker
	Tx(ctx context.Context) (Tx, error)
}

// OfPgx is the Source of a transaction that has already begun.
func OfPgx(tx pgx.Tx) Source { return &begun{tx: Tx{Pgx: tx}} }

// OfSQL is OfPgx for database/sql.
func OfSQL(tx *sql.Tx) Source { return &begun{tx: Tx{SQL: tx}} }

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

// Same reports whether two sources, which may be nil, yield one transaction.
func Same(a, b Source) bool {
	first, ok1 := a.(*begun)
	second, ok2 := b.(*begun)
	// A wrapper of pgx.Tx need not be comparable.
	return a == b || (ok1 && ok2 && reflect.ValueOf(first.tx).Comparable() && first.tx == second.tx)
}

type contextKey struct{}

// With returns a context that carries the source. A nil source hides an earlier one.
func With(ctx context.Context, source Source) context.Context {
	return context.WithValue(ctx, contextKey{}, source)
}

// From returns the source that ctx carries, or nil.
func From(ctx context.Context) Source {
	source, _ := ctx.Value(contextKey{}).(Source)
	return source
}
