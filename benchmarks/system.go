package main

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// system is a queue under test, with its settings.
type system interface {
	// open installs the queue in an empty database.
	open(ctx context.Context, pool *pgxpool.Pool, w workload) (queue, error)
	// consume handles messages until ctx ends.
	consume(ctx context.Context, pool *pgxpool.Pool, h handler) error
}

// queue is the publishing side of a system.
type queue interface {
	// load publishes the messages numbered from up to to, in the fastest way it has.
	load(ctx context.Context, from, to int) error
	// stored reports whether the acks of all messages are stored.
	stored(ctx context.Context) (bool, error)
}

// txQueue is a queue that also publishes in a pgx transaction.
type txQueue interface {
	queue
	publish(ctx context.Context, tx pgx.Tx, number int) error
	// table holds a row for each published message.
	table() string
	// channel takes its wake-ups, if it sends any.
	channel() string
}

// setup is a system in a form that a worker process can be sent. One field is set.
type setup struct {
	Outbox    *outboxSystem    `json:",omitempty"`
	River     *riverSystem     `json:",omitempty"`
	SQL       *watermillSystem `json:",omitempty"`
	Forwarder *forwarderSystem `json:",omitempty"`
	Ceiling   *ceilingSystem   `json:",omitempty"`
}

func (s setup) system() system {
	switch {
	case s.Outbox != nil:
		return s.Outbox
	case s.River != nil:
		return s.River
	case s.SQL != nil:
		return s.SQL
	case s.Forwarder != nil:
		return s.Forwarder
	default:
		return s.Ceiling
	}
}

// hurried is the same system with its fastest settings.
func (s setup) hurried() setup {
	switch {
	case s.River != nil:
		return riverTunedSetup
	case s.SQL != nil:
		return setup{SQL: &watermillSystem{Version: s.SQL.Version, Batch: 10_000}}
	default:
		return s
	}
}

// handler is what every system does with a message.
type handler struct {
	workload
	tally *tally
}

func (h handler) handle(number int) {
	h.tally.record(number)
	if h.Sleep > 0 {
		time.Sleep(h.Sleep)
	}
	if number < h.Lingering {
		time.Sleep(time.Second)
	}
	if h.Traced {
		h.tally.recordEnd(number)
	}
}

func (h handler) handleMessage(msg *message.Message) error {
	number, err := numberOf(msg)
	if err == nil {
		h.handle(number)
	}
	return err
}

// runRouter runs a Router, with the handlers that add gives it, until ctx ends.
func runRouter(ctx context.Context, add func(*message.Router) error) error {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	if err := add(router); err != nil {
		return err
	}
	return router.Run(ctx)
}
