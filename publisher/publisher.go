// Package publisher writes Watermill messages to the outbox, in the caller's
// transaction.
//
// Bind the transaction with [Publisher.InTx], or put it in the message's context with
// [outbox.WithTx]. With neither, a publish commits by itself.
package publisher

import (
	"database/sql"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/publishing"
)

// Publisher is a [message.Publisher] on the outbox. It is safe for concurrent use.
type Publisher publishing.Publisher

func (p *Publisher) core() *publishing.Publisher { return (*publishing.Publisher)(p) }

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
	core, err := publishing.New(home, publishing.Config(config), logger, func(p *publishing.Publisher) message.Publisher { return (*Publisher)(p) })
	if err != nil {
		return nil, fmt.Errorf("publisher: %w", err)
	}
	return (*Publisher)(core), nil
}

// InTx returns a Publisher that publishes in tx, whatever the messages' contexts
// carry. It costs no round trip.
func (p *Publisher) InTx(tx pgx.Tx) *Publisher {
	return (*Publisher)(p.core().In(handling.OfPgx(tx)))
}

// InSQLTx is [Publisher.InTx] for database/sql.
func (p *Publisher) InSQLTx(tx *sql.Tx) *Publisher {
	return (*Publisher)(p.core().In(handling.OfSQL(tx)))
}

// Publish appends the messages to the outbox in one statement: all or none, in
// argument order, under the first message's context. It does not change them.
//
// Input that is over a limit, or that PostgreSQL would reject, is refused before any
// SQL, so the caller's transaction stays usable. A nil payload is stored as an empty one.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return p.core().Publish(topic, messages...)
}

// Close does nothing: a Publisher holds nothing of its own, and stays usable. A Router
// closes a shared publisher when the first of its handlers ends, while others still
// finish their messages.
func (p *Publisher) Close() error { return nil }
