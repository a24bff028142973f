// Package admin inspects and mends an outbox. The outbox command and the dashboard are
// both built on it.
//
// A message has one [State] in each subscription that matches it. [Admin.Stats] counts
// those, [Admin.List] finds them, and [Admin.Requeue], [Admin.Discard], [Admin.RunNow] and
// [Admin.Cancel] change them. [Admin.Message] also says how one ended, and how its attempts
// failed. Everything here is safe beside live publishers and subscribers, and nothing
// changes a message's content.
//
// Keys, payloads and errors are returned as they were stored. Escape them for display.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// Config tunes an Admin. The zero value is valid.
type Config struct {
	// Schema is the PostgreSQL schema of the outbox. The default is "outbox".
	Schema string

	// SearchTimeout cuts off a List, BlockedKeys or Tenants that has too much to read, as a search
	// for error text can. The default is 10s.
	SearchTimeout time.Duration

	// HangAfter is how long a run may last, or a job go without reporting progress, before
	// Stats calls it [ProblemHanging]. Raise it above the longest that a handler rightly takes.
	// The default is 45s, the minimum 5s.
	HangAfter time.Duration
}

// Admin operates one outbox. It holds no connection, and is safe for concurrent use.
type Admin struct {
	pool          *pgxpool.Pool
	store         *operator.Store
	searchTimeout time.Duration
	hangAfter     time.Duration
	logger        watermill.LoggerAdapter
}

// New returns an Admin, which logs each change that it makes. It does not contact the
// database.
func New(pool *pgxpool.Pool, config Config, logger watermill.LoggerAdapter) (*Admin, error) {
	if pool == nil {
		return nil, errors.New("admin: the pool is nil")
	}
	st, err := store.New(config.Schema)
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	timeout := cmp.Or(config.SearchTimeout, 10*time.Second)
	if timeout < time.Millisecond {
		return nil, fmt.Errorf("admin: SearchTimeout %v is below the minimum of 1ms", timeout)
	}
	hangAfter := cmp.Or(config.HangAfter, defaultHangAfter)
	if hangAfter < minHangAfter {
		return nil, fmt.Errorf("admin: HangAfter %v is below the minimum of %v", hangAfter, minHangAfter)
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	return &Admin{pool: pool, store: &operator.Store{Store: st}, searchTimeout: timeout, hangAfter: hangAfter, logger: logger}, nil
}

// Options say how an operation that changes many rows is run.
type Options struct {
	// DryRun counts what would change, and changes nothing.
	DryRun bool
	// Progress, if set, is called after each batch with the number changed so far.
	Progress func(changed int64)
	// By says who makes the change, in up to 255 bytes. The history of each message that is
	// requeued, discarded or cancelled keeps it.
	By string
}

const maxBy = 255

func (o Options) check() error {
	return invalid(wire.CheckText("the name of who makes the change", o.By, maxBy))
}

func (o Options) report(changed int64) {
	if o.Progress != nil {
		o.Progress(changed)
	}
}

// Cutover completes a move by logical replication, which does not carry sequences, and
// returns the id that the next message will follow. Running it again is harmless.
func (a *Admin) Cutover(ctx context.Context) (int64, error) {
	id, err := a.store.Cutover(ctx, a.pool)
	if err != nil {
		return 0, failure("cut over", err)
	}
	a.logger.Info("Cut over", watermill.LogFields{"last_id": id})
	return id, nil
}

// inspect runs read on one snapshot of the database, with no limit on its time.
func (a *Admin) inspect(ctx context.Context, read func(*operator.Inspection) error) error {
	return a.store.Inspect(ctx, a.pool, 0, read)
}

// search is inspect, cut off at SearchTimeout.
func (a *Admin) search(ctx context.Context, read func(*operator.Inspection) error) error {
	err := a.store.Inspect(ctx, a.pool, a.searchTimeout, read)
	if store.IsCutOff(err) && ctx.Err() == nil {
		return refuse(ErrTimeout, "the search was cut off after %v: narrow it by state, group, topic, key or UUID", a.searchTimeout)
	}
	return err
}
