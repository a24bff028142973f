// Package publisher writes Watermill messages to the outbox, in the caller's
// transaction.
//
// Bind the transaction with [Publisher.InTx], or put it in the message's context with
// [outbox.WithTx]. With neither, a publish commits by itself.
package publisher

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// Publisher is a [message.Publisher] on the outbox. It is safe for concurrent use.
type Publisher struct {
	config Config
	store  *store.Store
	home   *handling.Home
	logger watermill.LoggerAdapter
	bound  handling.TxSource // from InTx or InSQLTx
}

// New returns a Publisher on a pgx pool. It does not contact the database.
func New(pool *pgxpool.Pool, config Config, logger watermill.LoggerAdapter) (*Publisher, error) {
	if pool == nil {
		return nil, errors.New("publisher: the pool is nil")
	}
	return newPublisher(handling.PgxHome(pool), config, logger)
}

// NewSQL is [New] for database/sql, with pgx's driver or lib/pq. It asks db which
// database it is, so that a later publish needs no second connection to find out.
// It does not fail if the database is down.
func NewSQL(db *sql.DB, config Config, logger watermill.LoggerAdapter) (*Publisher, error) {
	if db == nil {
		return nil, errors.New("publisher: the database is nil")
	}
	return newPublisher(handling.SQLHome(db), config, logger)
}

func newPublisher(home *handling.Home, config Config, logger watermill.LoggerAdapter) (*Publisher, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("publisher: %w", err)
	}
	st, err := store.New(config.Schema)
	if err != nil {
		return nil, fmt.Errorf("publisher: %w", err)
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	return &Publisher{config: config, store: st, home: home, logger: logger}, nil
}

// InTx returns a Publisher that publishes in tx, whatever the messages' contexts
// carry. It costs no round trip.
func (p *Publisher) InTx(tx pgx.Tx) *Publisher {
	bound := *p
	bound.bound = handling.OfPgx(tx)
	return &bound
}

// InSQLTx is [Publisher.InTx] for database/sql.
func (p *Publisher) InSQLTx(tx *sql.Tx) *Publisher {
	bound := *p
	bound.bound = handling.OfSQL(tx)
	return &bound
}

// Publish appends the messages to the outbox in one statement: all or none, in
// argument order, under the first message's context. It does not change them.
//
// Input that is over a limit, or that PostgreSQL would reject, is refused before any
// SQL, so the caller's transaction stays usable. A nil payload is stored as an empty one.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if len(messages) == 0 {
		return nil
	}
	if intercept := p.config.Intercept; intercept != nil {
		next := *p
		next.config.Intercept = nil
		return intercept(&next, topic, messages...)
	}
	rows, err := p.config.encode(topic, messages)
	if err == nil {
		err = p.append(topic, messages, rows)
	}
	if err != nil {
		return fmt.Errorf("publisher: %w", err)
	}
	p.logger.Trace("Published to the outbox", watermill.LogFields{"topic": topic, "messages": len(messages)})
	return nil
}

func (p *Publisher) append(topic string, messages []*message.Message, rows []store.Outgoing) error {
	ctx := messages[0].Context()
	options := store.AppendOptions{Notify: !p.config.NoNotify}
	source := p.bound
	if source == nil {
		source = handling.TxFrom(ctx)
		for i, msg := range messages {
			if !handling.SameTx(handling.TxFrom(msg.Context()), source) {
				return fmt.Errorf("messages 1 and %d do not carry the same transaction: give all the same context", i+1)
			}
		}
	}
	if source == nil {
		if p.config.RequireTransaction {
			return fmt.Errorf("RequireTransaction is set: %w", outbox.ErrNoTx)
		}
		return p.store.Append(ctx, p.home.Conn, topic, rows, options)
	}
	return p.appendInTx(ctx, source, topic, rows, options)
}

func (p *Publisher) appendInTx(ctx context.Context, source handling.TxSource, topic string, rows []store.Outgoing, options store.AppendOptions) error {
	source.Lock()
	defer source.Unlock()
	tx, err := source.Tx(ctx)
	if err != nil {
		return err
	}
	// A context may have come a long way. A bound transaction is the caller's explicit choice.
	if p.bound == nil {
		if options.Database, err = p.home.Guard(ctx, tx); err != nil {
			return err
		}
	}
	err = p.store.Append(ctx, tx.Conn(), topic, rows, options)
	if errors.Is(err, store.ErrOtherDatabase) {
		if id, idErr := p.home.Identify(ctx); idErr == nil && id != options.Database {
			options.Database = id
			err = p.store.Append(ctx, tx.Conn(), topic, rows, options)
		}
	}
	switch {
	case errors.Is(err, store.ErrOtherDatabase):
		return fmt.Errorf("%w than this publisher's, and nothing was published: to publish outside it, use outbox.WithoutTx", err)
	case errors.Is(err, pgx.ErrTxClosed), errors.Is(err, sql.ErrTxDone):
		return fmt.Errorf("the transaction has ended, and nothing was published: %w", err)
	}
	return err
}

// Close does nothing: a Publisher holds nothing of its own, and stays usable. A Router
// closes a shared publisher when the first of its handlers ends, while others still
// finish their messages.
func (p *Publisher) Close() error { return nil }
