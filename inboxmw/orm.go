package inboxmw

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// ORM lets a library on top of database/sql begin handlers' transactions, so that [outbox.ORMTx]
// can return them with the library's own type. One ORM can serve many handlers and workers.
type ORM struct {
	begin func(context.Context, *sql.TxOptions) (*ormTx, error)
}

// NewORM returns an ORM whose transactions are of type T. begin must use the context and options
// that it is given, as Bun's BeginTx, sqlx's BeginTxx and ent's BeginTx do. unwrap returns the
// *sql.Tx inside a T.
//
// The middleware ends a transaction with T's Commit or Rollback, so the library's own hooks run.
// [outbox.SQLTx] and publishing work in it as in any other.
func NewORM[T interface {
	Commit() error
	Rollback() error
}](begin func(context.Context, *sql.TxOptions) (T, error), unwrap func(T) *sql.Tx) *ORM {
	if begin == nil || unwrap == nil {
		return &ORM{} // which Config refuses
	}
	return &ORM{begin: func(ctx context.Context, options *sql.TxOptions) (*ormTx, error) {
		own, err := begin(ctx, options)
		if err != nil {
			return nil, err
		}
		tx := unwrap(own)
		if tx == nil {
			return nil, errors.Join(errors.New("the ORM's transaction unwraps to a nil *sql.Tx"), own.Rollback())
		}
		return &ormTx{own: own, tx: tx}, nil
	}}
}

// in returns the ORM's BEGIN for a middleware on home. A fence means nothing in another
// database, so the first transaction is asked where it is.
func (o *ORM) in(home *handling.Home) sqlBegin {
	var checked atomic.Bool
	return func(ctx, life context.Context, options *sql.TxOptions) (*sql.Tx, ender, error) {
		// This may need a connection, so it comes before the transaction holds one.
		if _, err := home.ID(ctx); err != nil {
			return nil, nil, err
		}
		kept := &ormContext{Context: life, values: context.WithoutCancel(ctx)}
		var t *ormTx
		// After a panic, the end of life rolls back whatever has begun.
		err := handling.Recover(func() (err error) {
			t, err = o.begin(kept, options)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		if !checked.Load() {
			same, err := home.Holds(ctx, handling.Tx{SQL: t.tx})
			if err == nil && !same {
				err = errors.New("the ORM leads to another database than the *sql.DB that came with it")
			}
			if err != nil {
				_ = t.Rollback()
				return nil, nil, err
			}
			checked.Store(true)
		}
		t.ctx = kept
		return t.tx, t, nil
	}
}

// ormContext ends with a transaction, and has the values of the context that first asked for it.
// An ORM may keep it and hand it out, as Bun does to the function of a nested RunInTx. A publish
// with it must then be in the transaction.
type ormContext struct {
	context.Context
	values context.Context
	// Until the transaction is handed out the context carries none, or a hook of the ORM's that
	// asked for it would wait for itself.
	handedOut atomic.Bool
}

func (c *ormContext) Value(key any) any {
	values := c.values
	if !c.handedOut.Load() {
		values = handling.WithTx(values, nil)
	}
	if value := values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// ormTx ends a transaction through its ORM. That runs the application's hooks, so whatever
// they do, it sees to it that the transaction has ended.
type ormTx struct {
	own   ender
	tx    *sql.Tx
	ctx   *ormContext
	ended bool
}

func (t *ormTx) handle() handling.Tx {
	t.ctx.handedOut.Store(true)
	return handling.Tx{SQL: t.tx, ORM: t.own}
}

func (t *ormTx) Commit() error {
	t.ended = true
	err := handling.Recover(t.own.Commit)
	if open := !errors.Is(t.tx.Rollback(), sql.ErrTxDone); open && err == nil {
		return fmt.Errorf("the Commit of %T returned nil, and left the transaction open", t.own)
	}
	return err
}

func (t *ormTx) Rollback() error {
	if t.ended {
		return sql.ErrTxDone
	}
	t.ended = true
	err := handling.Recover(t.own.Rollback)
	_ = t.tx.Rollback()
	return err
}
