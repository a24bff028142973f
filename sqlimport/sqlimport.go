// Package sqlimport moves the undelivered messages of watermill-sql into the outbox.
//
// It reads the default PostgreSQL tables of watermill-sql v3 and v4, and v4's queue
// tables, from the outbox's own database. It does not depend on that module.
package sqlimport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/sqlimport/internal/source"
)

const (
	// waitInterval is the pause between looks while an older transaction is open.
	waitInterval = 100 * time.Millisecond
	// maxRowErrors is how many bad rows a dry run reports before it gives up.
	maxRowErrors = 20
)

// Import publishes the rows of a watermill-sql topic that one consumer group has not
// acked, in the order in which watermill-sql would have delivered them. Stop that group's
// old subscribers first. Old publishers may go on: see [Result.Remaining].
//
// Each batch is published, and marked as delivered in the old tables, in one transaction.
// An import can therefore be stopped at any moment and run again, and no row is lost or
// doubled. No row is deleted.
//
// It stops just before a row that the outbox cannot accept, with a [*RowError]. A dry run
// goes on, and joins the first 20 such errors. The Result is valid with an error too.
func Import(ctx context.Context, pool *pgxpool.Pool, topic string, config Config) (Result, error) {
	im, err := newImporter(pool, topic, config)
	if err != nil {
		return Result{}, fmt.Errorf("sqlimport: %w", err)
	}
	if err := im.run(ctx); err != nil {
		return im.result, fmt.Errorf("sqlimport: topic %q: %w", topic, err)
	}
	return im.result, nil
}

// importer is one run of Import.
type importer struct {
	pool      *pgxpool.Pool
	topic     string
	config    Config
	skip      map[int64]bool
	store     *store.Store
	publisher *publisher.Publisher

	source source.Topic
	// The rows after at are still to do. last ends the backlog as it was at the start.
	at, last source.Position
	total    int64
	result   Result
}

func newImporter(pool *pgxpool.Pool, topic string, config Config) (*importer, error) {
	config, err := config.resolve(topic)
	if err != nil {
		return nil, err
	}
	im := &importer{
		pool: pool, topic: topic, config: config, skip: map[int64]bool{},
		result: Result{Topics: map[string]int64{}, OtherGroups: map[string]int64{}},
	}
	for _, offset := range config.Skip {
		im.skip[offset] = true
	}
	if im.store, err = store.New(config.Schema); err != nil {
		return nil, err
	}
	im.publisher, err = publisher.New(pool, publisher.Config{
		Schema: config.Schema, MaxPayloadBytes: config.MaxPayloadBytes, RequireTransaction: true,
	}, nil)
	return im, err
}

func (im *importer) run(ctx context.Context) (err error) {
	if !im.config.DryRun {
		if err := im.store.CheckVersion(ctx, store.Pgx(im.pool)); err != nil {
			return err
		}
	}
	if err := im.findSource(ctx); err != nil {
		return err
	}
	if err := im.survey(ctx); err != nil {
		return err
	}
	if im.config.DryRun {
		return im.rehearse(ctx)
	}
	for im.at.Before(im.last) {
		if err := im.step(ctx); err != nil {
			return err
		}
	}
	if im.source.Queue {
		// A late commit may lie before the position reached. Skipped rows stay unacked.
		im.result.Remaining, err = im.source.Count(ctx, im.pool, source.Position{})
		im.result.Remaining = max(0, im.result.Remaining-im.result.Skipped)
		return err
	}
	im.result.Remaining, err = im.source.Count(ctx, im.pool, im.at)
	return err
}

// rehearse checks the backlog without a lock or a write.
func (im *importer) rehearse(ctx context.Context) error {
	var problems []error
	for im.at.Before(im.last) {
		rows, err := im.source.Read(ctx, im.pool, im.at, im.config.BatchSize, false)
		if err != nil || len(rows) == 0 {
			return errors.Join(append(problems, err)...)
		}
		for _, row := range rows {
			im.at = row.Position
			if e, err := im.convert(row); err == nil {
				im.count(e)
			} else if problems = append(problems, err); len(problems) == maxRowErrors {
				return errors.Join(problems...)
			}
		}
		im.report(false)
	}
	return errors.Join(problems...)
}

// step moves one batch, or waits a moment if none can be moved yet.
func (im *importer) step(ctx context.Context) error {
	var (
		entries []entry
		badRow  error
	)
	err := pgx.BeginTxFunc(ctx, im.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		rows, err := im.take(ctx, tx)
		if err != nil {
			return err
		}
		for _, row := range rows {
			var e entry
			if e, badRow = im.convert(row); badRow != nil {
				break
			}
			entries = append(entries, e)
		}
		if len(entries) == 0 {
			return nil
		}
		if err := im.publish(ctx, tx, entries); err != nil {
			return err
		}
		return im.markDelivered(ctx, tx, entries)
	})
	if err != nil {
		return err
	}
	for _, e := range entries {
		im.at = e.at
		im.count(e)
	}
	if len(entries) > 0 || badRow != nil {
		im.report(false)
		return badRow
	}
	return im.wait(ctx)
}

// take locks the group's backlog against old subscribers and other imports, and
// returns its first rows.
func (im *importer) take(ctx context.Context, tx pgx.Tx) ([]source.Row, error) {
	if err := im.source.Lock(ctx, tx); err != nil {
		return nil, err
	}
	if !im.source.Queue {
		cursors, err := im.source.Cursors(ctx, tx)
		if err != nil {
			return nil, err
		}
		if err := im.checkMarkers(cursors); err != nil {
			return nil, err
		}
		if im.at, err = im.source.LockCursor(ctx, tx, im.config.ConsumerGroup); err != nil {
			return nil, err
		}
	}
	return im.source.Read(ctx, tx, im.at, im.config.BatchSize, true)
}

// publish sends each run of one topic in a statement, which keeps the order.
func (im *importer) publish(ctx context.Context, tx pgx.Tx, entries []entry) error {
	const maxRunBytes = 8 << 20
	var (
		run   []*message.Message
		topic string
		size  int
	)
	pub := im.publisher.InTx(tx)
	for _, e := range entries {
		if e.msg == nil {
			continue
		}
		if size += len(e.msg.Payload); e.topic != topic || size > maxRunBytes {
			if err := pub.Publish(topic, run...); err != nil {
				return err
			}
			run, topic, size = nil, e.topic, len(e.msg.Payload)
		}
		e.msg.SetContext(ctx)
		run = append(run, e.msg)
	}
	return pub.Publish(topic, run...)
}

func (im *importer) markDelivered(ctx context.Context, tx pgx.Tx, entries []entry) error {
	if group := im.config.ConsumerGroup; !im.source.Queue {
		return im.source.SetCursors(ctx, tx, entries[len(entries)-1].at, group, im.marker(group))
	}
	var offsets []int64
	for _, e := range entries {
		if e.msg != nil {
			offsets = append(offsets, e.at.Offset)
		}
	}
	return im.source.Ack(ctx, tx, offsets)
}

// wait follows a look that found no row to take. Either somebody else has delivered or
// deleted the rest, or an open transaction holds it back.
func (im *importer) wait(ctx context.Context) error {
	last, err := im.source.Last(ctx, im.pool, im.at)
	if err != nil {
		return err
	}
	if last.Before(im.last) {
		im.last = last
	}
	if !im.at.Before(im.last) {
		return nil
	}
	im.report(true)
	select {
	case <-ctx.Done():
		return fmt.Errorf("stopped while waiting for a transaction older than the next row: %w", ctx.Err())
	case <-time.After(waitInterval):
		return nil
	}
}

func (im *importer) count(e entry) {
	if e.msg == nil {
		im.result.Skipped++
		return
	}
	im.result.Imported++
	im.result.Topics[e.topic]++
	if e.unwrapped {
		im.result.Unwrapped++
	}
	if outbox.Key(e.msg) != "" {
		im.result.Keyed++
	}
}

func (im *importer) report(waiting bool) {
	if im.config.Progress != nil {
		done := im.result.Imported + im.result.Skipped
		im.config.Progress(Progress{Done: done, Total: max(done, im.total), Waiting: waiting})
	}
}
