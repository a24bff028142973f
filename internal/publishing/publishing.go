// Package publishing does the work of package publisher. Package jobs uses it too, for what
// a Watermill publisher cannot be asked: unique keys, cancels and statuses.
package publishing

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// Publisher is what a publisher.Publisher converts to.
type Publisher struct {
	config   Config
	store    *store.Store
	home     *handling.Home
	logger   watermill.LoggerAdapter
	election *election
	bound    handling.TxSource // from In
	call     *call             // set in the one that an Intercept gets as next
	public   func(*Publisher) message.Publisher
}

// New returns a Publisher on a database. public gives it the type that users know.
func New(home *handling.Home, config Config, logger watermill.LoggerAdapter, public func(*Publisher) message.Publisher) (*Publisher, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	st, err := store.New(config.Schema)
	if err != nil {
		return nil, err
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	return &Publisher{config: config, store: st, home: home, logger: logger, election: new(election), public: public}, nil
}

// In returns a Publisher that is bound to a transaction.
func (p *Publisher) In(source handling.TxSource) *Publisher {
	bound := *p
	bound.bound = source
	return &bound
}

// Publish appends messages to the log, by way of the configured Intercept.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if len(messages) == 0 {
		return nil
	}
	messages = withForwardedOptions(messages)
	if p.call != nil {
		return p.publish(p.call, topic, messages)
	}
	return p.run(newCall(topic, messages), messages)
}

// PublishUnique is Publish for jobs, each with a unique key or "". It returns an outcome for each.
func (p *Publisher) PublishUnique(topic string, jobs []*message.Message, keys []store.Unique) ([]Outcome, error) {
	c := newCall(topic, jobs)
	c.unique = newUniqueJobs(jobs, keys)
	if err := p.run(c, jobs); err != nil {
		return nil, err
	}
	return c.unique.outcomes, nil
}

// withForwardedOptions gives the messages that a forwarder sends their key, tenant and priority
// back, unless they have others. It leaves them out of the metadata, which goes on to any broker.
func withForwardedOptions(messages []*message.Message) []*message.Message {
	cloned := false
	for i, msg := range messages {
		if msg == nil {
			continue
		}
		origin, ok := wire.OriginFrom(msg.Context())
		needsKey := ok && origin.Key != "" && outbox.Key(msg) == ""
		if (!needsKey && origin.Marks == wire.Marks{}) || !origin.Of(msg) {
			continue
		}
		if !cloned {
			messages, cloned = slices.Clone(messages), true
		}
		messages[i] = msg.CopyWithContext()
		if needsKey {
			outbox.SetKey(messages[i], origin.Key)
		}
		origin.Marks.AddTo(messages[i].Metadata)
	}
	return messages
}

// A writer sends the statement that appends the messages.
type writer func(ctx context.Context, conn store.Conn, options store.AppendOptions) error

// append writes in a transaction, or with a nil source, by itself.
func (p *Publisher) append(ctx context.Context, source handling.TxSource, topic string, write writer) error {
	options := store.AppendOptions{Notify: !p.config.NoNotify && p.election.stands(time.Now(), topic)}
	switch {
	case source != nil:
		return p.appendInTx(ctx, source, write, options)
	case p.config.RequireTransaction:
		return fmt.Errorf("RequireTransaction is set: %w", outbox.ErrNoTx)
	default:
		return write(ctx, p.home.Conn, options)
	}
}

func (p *Publisher) appendInTx(ctx context.Context, source handling.TxSource, write writer, options store.AppendOptions) error {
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
	err = write(ctx, tx.Conn(), options)
	if errors.Is(err, store.ErrOtherDatabase) {
		err = p.home.Reguard(ctx, tx, options.Database, func(guard string) error {
			options.Database = guard
			return write(ctx, tx.Conn(), options)
		})
	}
	switch {
	case errors.Is(err, store.ErrOtherDatabase):
		return fmt.Errorf("%w than this publisher's, and nothing was published: to publish outside it, use outbox.WithoutTx", err)
	case errors.Is(err, pgx.ErrTxClosed), errors.Is(err, sql.ErrTxDone):
		return fmt.Errorf("the transaction has ended, and nothing was published: %w", err)
	}
	return err
}
