package inboxmw

import (
	"context"
	"database/sql"
	"errors"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// sqlBegin is BEGIN under ctx, for a transaction that rolls back when life ends.
type sqlBegin func(ctx, life context.Context, options *sql.TxOptions) (*sql.Tx, ender, error)

// ender ends a transaction. It is the *sql.Tx itself, or an *ormTx.
type ender interface {
	Commit() error
	Rollback() error
}

func sqlDatabase(db *sql.DB, orm *ORM) *database {
	home := handling.SQLHome(db)
	begin := sqlBegin(func(_, life context.Context, options *sql.TxOptions) (*sql.Tx, ender, error) {
		tx, err := db.BeginTx(life, options)
		return tx, tx, err
	})
	if orm != nil {
		begin = orm.in(home)
	}
	return &database{
		home: home,
		gate: gateOf(db, db.Stats().MaxOpenConnections),
		begin: func(ctx, life context.Context, st *store.Store, o store.Opening) (transaction, bool, error) {
			// A *sql.Tx rolls back when its context ends, and ctx may be that of one query.
			// So ctx can cancel the transaction only until it is open.
			life, cancel := context.WithCancel(life)
			defer context.AfterFunc(ctx, cancel)()
			tx, end, err := begin(ctx, life, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
			if err != nil {
				cancel()
				return nil, false, st.ExplainBegin(err)
			}
			t := &sqlTx{tx: tx, end: end, life: life, cancel: cancel}
			first, err := st.Open(ctx, store.SQL(tx), o)
			if err != nil {
				t.release(ctx)
				return nil, false, err
			}
			return t, first, nil
		},
	}
}

type sqlTx struct {
	tx     *sql.Tx
	end    ender
	life   context.Context
	cancel context.CancelFunc
}

func (t *sqlTx) handle() handling.Tx {
	if wrapped, ok := t.end.(*ormTx); ok {
		return wrapped.handle()
	}
	return handling.Tx{SQL: t.tx}
}

func (t *sqlTx) commit(ctx context.Context, d *handling.Delivery) (err error) {
	defer context.AfterFunc(ctx, t.cancel)()
	if d != nil {
		err = d.Source.Store.CommitDeliveries(ctx, store.SQL(t.tx), d.Fence, d.BatchIDs())
	}
	if err == nil {
		err = t.end.Commit()
	}
	if errors.Is(err, sql.ErrTxDone) && t.life.Err() == nil {
		return errEndedByHandler
	}
	return err
}

func (t *sqlTx) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, t.cancel)()
	_ = t.end.Rollback() // database/sql drops a connection that is broken
	t.cancel()
}
