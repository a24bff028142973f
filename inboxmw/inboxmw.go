// Package inboxmw makes a handler's database writes happen once.
//
// Its middleware gives a handler a transaction, through [outbox.Tx], [outbox.SQLTx] or [outbox.ORMTx].
// These commit together or not at all:
//
//   - the handler's writes
//   - the messages and jobs that it publishes with the message's context
//   - the inbox record, by which a later copy of the message is acked without running
//   - the ack, if the message came from the outbox's subscriber on the same database
//
// It works behind any Watermill subscriber. Add it after all middleware that retries or
// hides errors, so that it is nearer to the handler and sees each failure.
//
// A batch has one transaction for all its messages, and its handler gets no duplicates.
//
// Outside a Router, [Claim] writes the record in a transaction of your own.
package inboxmw

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// New returns the middleware. Handlers get their transaction from [outbox.Tx]. It does
// not contact the database.
//
// Handler transactions take at most all but one of the pool's connections, and further
// handlers wait their turn.
func New(pool *pgxpool.Pool, config Config) (message.HandlerMiddleware, error) {
	if pool == nil {
		return nil, errors.New("inboxmw: the pool is nil")
	}
	if config.ORM != nil {
		return nil, errors.New("inboxmw: an ORM works on database/sql: use NewSQL")
	}
	return newMiddleware(pgxDatabase(pool), config)
}

// NewSQL is [New] for database/sql, with pgx's driver or lib/pq. Handlers get their
// transaction from [outbox.SQLTx]. Call db.SetMaxOpenConns first.
func NewSQL(db *sql.DB, config Config) (message.HandlerMiddleware, error) {
	if db == nil {
		return nil, errors.New("inboxmw: the database is nil")
	}
	return newMiddleware(sqlDatabase(db, config.ORM), config)
}

type middleware struct {
	config   Config
	store    *store.Store
	database *database
	// served is the name of the one handler that an explicit Consumer stands for.
	served atomic.Pointer[string]
}

func newMiddleware(db *database, config Config) (message.HandlerMiddleware, error) {
	st, err := store.New(config.Schema)
	if err = errors.Join(err, config.validate()); err != nil {
		return nil, fmt.Errorf("inboxmw: %w", err)
	}
	m := &middleware{config: config, store: st, database: db}
	return func(h message.HandlerFunc) message.HandlerFunc {
		wrapped := &handler{call: h, id: handlers.Add(1)}
		return func(msg *message.Message) (produced []*message.Message, err error) {
			d := handling.From(msg.Context())
			if d != nil && d.Message == msg && runOf(msg) == nil {
				release := d.HoldAck()
				err = errPanicked
				defer func() { release(err) }()
			}
			return m.handle(wrapped, msg)
		}
	}, nil
}

var errPanicked = errors.New("inboxmw: the handler acked its message, and then panicked")

// handler is one function under the middleware.
type handler struct {
	call message.HandlerFunc
	id   uint64
}

var handlers atomic.Uint64

// runOf returns the run that an outer instance of the middleware has begun for msg, or nil.
func runOf(msg *message.Message) *run {
	if r, ok := handling.TxFrom(msg.Context()).(*run); ok && r.msg == msg {
		return r
	}
	return nil
}

func (m *middleware) handle(h *handler, msg *message.Message) (_ []*message.Message, err error) {
	var record *store.Record
	batch := handling.BatchOf(msg)
	if batch == nil && !m.config.NoDedup {
		if record, err = m.record(msg); err != nil {
			return nil, err
		}
	}
	ctx := msg.Context()
	// Outer middleware, and a retry, must not find a finished transaction on the message.
	defer msg.SetContext(ctx)

	r := runOf(msg)
	nested := r != nil
	if !nested {
		r = &run{middleware: m, handler: h, msg: msg, batch: batch, ctx: ctx}
		defer r.end()
		if batch != nil {
			batch.Reset()
			defer func() { batch.Fail(err) }()
		}
		defer func() { err = r.excuse(err) }()
		ctx = handling.WithTx(ctx, r)
		msg.SetContext(ctx)
	} else if r.middleware.database.gate != m.database.gate {
		return nil, errors.New("inboxmw: the handler is under two of these middlewares with different pools, and can have only one transaction")
	}

	if record != nil {
		if first, err := r.claim(ctx, m.store, record); err != nil || !first {
			return nil, err
		}
	} else if batch != nil && !m.config.NoDedup {
		if err := m.claimBatch(ctx, r, batch); err != nil {
			return nil, err
		}
	}
	produced, err := h.call(msg)
	if err == nil && batch != nil {
		err = batch.Hidden()
	}
	if err = cmp.Or(r.order.err(), err); err != nil {
		return nil, explain(err)
	}
	if len(produced) > 0 && m.config.Publisher != nil {
		if err := m.publish(ctx, r, produced); err != nil {
			return nil, err
		}
		produced = nil
	}
	if nested {
		return produced, nil
	}
	if err := r.commit(len(produced)); err != nil {
		return nil, err
	}
	return produced, nil
}

// record returns the message's entry for the inbox.
func (m *middleware) record(msg *message.Message) (*store.Record, error) {
	consumer, err := m.consumer(message.HandlerNameFromCtx(msg.Context()))
	if err != nil {
		return nil, err
	}
	id, err := m.id(msg)
	return &store.Record{Consumer: consumer, MessageID: id}, err
}

func (m *middleware) id(msg *message.Message) (id string, err error) {
	id = msg.UUID
	if m.config.ID != nil {
		if id, err = m.config.ID(msg); err != nil {
			return "", fmt.Errorf("inboxmw: Config.ID: %w", err)
		}
	}
	if err := checkID(id); err != nil {
		return "", outbox.Permanent(fmt.Errorf("inboxmw: %w: give the message a UUID, or set Config.ID", err))
	}
	return id, nil
}

func (m *middleware) consumer(name string) (string, error) {
	if m.config.Consumer == "" {
		if err := checkConsumer(name); err != nil {
			return "", fmt.Errorf("inboxmw: the handler's name stands for the consumer, and %w: set Config.Consumer", err)
		}
		return name, nil
	}
	m.served.CompareAndSwap(nil, &name)
	if served := *m.served.Load(); served != name {
		return "", fmt.Errorf("inboxmw: handlers %q and %q share Consumer %q, so each would skip the other's messages: "+
			"leave Consumer empty, or make a middleware for each", served, name, m.config.Consumer)
	}
	return m.config.Consumer, nil
}

// publish puts the handler's returned messages into its transaction.
func (m *middleware) publish(ctx context.Context, r *run, produced []*message.Message) error {
	topic := message.PublishTopicFromCtx(ctx)
	if topic == "" {
		return errors.New("inboxmw: the handler returned messages, and has no publish topic")
	}
	copies := make([]*message.Message, len(produced))
	for i, msg := range produced {
		copies[i] = msg.Copy()
		copies[i].SetContext(ctx)
	}
	before := r.uses.Load()
	if err := m.config.Publisher.Publish(topic, copies...); err != nil {
		return fmt.Errorf("inboxmw: publish the handler's returned messages: %w", err)
	}
	if r.uses.Load() == before {
		return outbox.Permanent(fmt.Errorf(
			"inboxmw: Config.Publisher, a %T, published outside the handler's transaction: use one from package publisher", m.config.Publisher))
	}
	return nil
}
