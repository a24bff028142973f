package joingorm

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/watermill-outbox/outbox"
)

// Open is gorm.Open for the outbox's database. Whatever runs under db.WithContext(ctx) then runs
// in the transaction that ctx carries, such as a handler's or a job's. Copy this file as it is.
func Open(sqlDB *sql.DB, config *gorm.Config) (*gorm.DB, error) {
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool{sqlDB}}), config)
	if err != nil {
		return nil, err
	}
	on := db.Callback()
	return db, errors.Join(
		on.Create().Before("*").Register("outbox:join", join),
		on.Query().Before("*").Register("outbox:join", join),
		on.Update().Before("*").Register("outbox:join", join),
		on.Delete().Before("*").Register("outbox:join", join),
		on.Row().Before("*").Register("outbox:join", join),
		on.Raw().Before("*").Register("outbox:join", join),
	)
}

// SQLTx returns the transaction that db is in, or nil.
func SQLTx(db *gorm.DB) *sql.Tx {
	for conn := db.Statement.ConnPool; ; {
		switch c := conn.(type) {
		case *sql.Tx:
			return c
		case *savepoint:
			return c.Tx
		case *gorm.PreparedStmtTX:
			conn = c.Tx
		default:
			return nil
		}
	}
}

// join moves a statement into the transaction of its context.
func join(db *gorm.DB) {
	tx, err := outbox.SQLTx(db.Statement.Context)
	switch current := SQLTx(db); {
	case errors.Is(err, outbox.ErrNoTx):
	case err != nil:
		_ = db.AddError(err)
	case current == nil:
		db.Statement.ConnPool = tx
	case current != tx:
		_ = db.AddError(errors.New("the context carries another transaction than GORM's: call WithContext before Begin or Transaction"))
	}
}

// pool makes GORM's Begin and Transaction a savepoint, if their context carries a transaction.
type pool struct{ *sql.DB }

func (p pool) GetDBConn() (*sql.DB, error) { return p.DB, nil }

func (p pool) BeginTx(ctx context.Context, options *sql.TxOptions) (gorm.ConnPool, error) {
	tx, err := outbox.SQLTx(ctx)
	switch {
	case errors.Is(err, outbox.ErrNoTx):
		return p.DB.BeginTx(ctx, options)
	case err != nil:
		return nil, err
	case options != nil && (options.ReadOnly || options.Isolation > sql.LevelReadCommitted):
		return nil, errors.New("a savepoint in the context's transaction can be neither read-only nor more isolated: use outbox.WithoutTx")
	}
	s := &savepoint{Tx: tx, ctx: context.WithoutCancel(ctx), name: "gorm_" + rand.Text()}
	if _, err := tx.ExecContext(ctx, "savepoint "+s.name); err != nil {
		return nil, err
	}
	return s, nil
}

type savepoint struct {
	*sql.Tx
	ctx   context.Context
	name  string
	ended bool
}

func (s *savepoint) Commit() error   { return s.end("release ") }
func (s *savepoint) Rollback() error { return s.end("rollback to ") }

func (s *savepoint) end(verb string) error {
	if s.ended {
		return sql.ErrTxDone
	}
	_, err := s.ExecContext(s.ctx, verb+s.name)
	s.ended = err == nil
	return err
}
