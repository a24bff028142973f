package handling

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

// The question needs a connection while its asker may hold the pool's last one.
const identifyTimeout = 3 * time.Second

// Home is the database that a component was built on. It tells whether a transaction
// found in a context belongs there.
type Home struct {
	// Conn runs statements outside any transaction.
	Conn store.Conn

	config *pgx.ConnConfig // nil for database/sql
	id     atomic.Pointer[store.Identity]
	// distinct is a pair of IDs, its own and another's, that were both read afresh.
	distinct atomic.Pointer[[2]string]
}

// PgxHome is the Home of a pgx pool.
func PgxHome(pool *pgxpool.Pool) *Home {
	return &Home{Conn: store.Pgx(pool), config: pool.Config().ConnConfig}
}

// SQLHome is the Home of a database/sql pool. A *sql.Tx does not say where it leads,
// so every one will need the ID: SQLHome asks for it now, while a connection is free.
func SQLHome(db *sql.DB) *Home {
	h := &Home{Conn: store.SQL(db)}
	_, _ = h.ID(context.Background()) // asked again on first use
	return h
}

// ID returns the identity of the home. Only the first success costs a query.
func (h *Home) ID(ctx context.Context) (store.Identity, error) {
	if id := h.id.Load(); id != nil {
		return *id, nil
	}
	return h.identify(ctx)
}

// identify asks afresh. A restart, an upgrade or a restore changes the identity under a running program.
func (h *Home) identify(ctx context.Context) (store.Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	id, err := store.Identify(ctx, h.Conn)
	if err != nil {
		return id, fmt.Errorf("identify the database: %w", err)
	}
	h.id.Store(&id)
	return id, nil
}

// Same reports whether two homes are one database. IDs that differ are read again, once,
// because one of them may date from before an upgrade or a restore.
func (h *Home) Same(ctx context.Context, other *Home) (bool, error) {
	both := func(identify func(*Home, context.Context) (store.Identity, error)) ([2]string, error) {
		ours, err := identify(h, ctx)
		if err != nil {
			return [2]string{}, err
		}
		theirs, err := identify(other, ctx)
		return [2]string{ours.Lasting, theirs.Lasting}, err
	}
	ids, err := both((*Home).ID)
	if known := h.distinct.Load(); err == nil && ids[0] != ids[1] && (known == nil || *known != ids) {
		if ids, err = both((*Home).identify); err == nil {
			h.distinct.Store(&ids)
		}
	}
	return err == nil && ids[0] == ids[1], err
}

// Holds reports whether a transaction is in the home's database. Like Same, it reads an ID that differs again.
func (h *Home) Holds(ctx context.Context, tx Tx) (bool, error) {
	theirs, err := store.IdentifyInTx(ctx, tx.Conn())
	if err != nil {
		return false, fmt.Errorf("identify the transaction's database: %w", err)
	}
	ours, err := h.ID(ctx)
	if err == nil && ours.Lasting != theirs.Lasting {
		ours, err = h.identify(ctx)
	}
	return err == nil && ours.Lasting == theirs.Lasting, err
}

// Guard returns the running identity that a statement in tx must check, or "" if tx was
// opened to the home's own address.
func (h *Home) Guard(ctx context.Context, tx Tx) (string, error) {
	if h.config != nil && tx.Pgx != nil && tx.Pgx.Conn() != nil {
		c := tx.Pgx.Conn().Config()
		if c.Host == h.config.Host && c.Port == h.config.Port && c.Database == h.config.Database &&
			(c.Database != "" || c.User == h.config.User) {
			return "", nil
		}
	}
	id, err := h.ID(ctx)
	return id.Running, err
}

// Reguard calls write with other guards, after tx has failed the check of this one, and returns
// ErrOtherDatabase if none passes. A restart of the server explains such a failure too. It asks tx
// itself last: the pool may be on a standby, or have no connection but that of tx.
func (h *Home) Reguard(ctx context.Context, tx Tx, failed string, write func(guard string) error) error {
	if id, err := h.identify(ctx); err == nil && id.Running != failed {
		if err := write(id.Running); !errors.Is(err, store.ErrOtherDatabase) {
			return err
		}
	}
	id, err := store.IdentifyInTx(ctx, tx.Conn())
	if err != nil {
		return fmt.Errorf("identify the transaction's database: %w", err)
	}
	if id.Lasting != h.id.Load().Lasting {
		return store.ErrOtherDatabase
	}
	h.id.Store(&id)
	return write(id.Running)
}
