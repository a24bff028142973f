package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox"
)

const batchSize = 500

// The systems that handle batches.
const (
	oursBatched     = "outbox, batches of 500"
	oursBatchInbox  = "outbox, batches of 500, with the inbox"
	oursBatchPerRow = "outbox, batches of 500, a statement for each row"
)

// batching gives the outbox a batch handler.
type batching struct {
	Size int
	// StatementPerRow writes a batch's rows with a pgx.Batch, and not in one statement.
	StatementPerRow bool
}

var batchedSetup = setup{Outbox: &outboxSystem{Batch: &batching{Size: batchSize}}}

func (p *plan) batchWriters() {
	writing := workload{Messages: backlog, WriteRow: true}
	p.drain(txHandlers, oursBatched, batchedSetup, writing, 1)
	p.drain(txHandlers, oursBatchInbox, setup{Outbox: &outboxSystem{Batch: &batching{Size: batchSize}, Inbox: true}}, writing, 1)
	p.drain(txHandlers, oursBatchPerRow, setup{Outbox: &outboxSystem{Batch: &batching{Size: batchSize, StatementPerRow: true}}}, writing, 1)
}

func batchTargets(r results) []target {
	writing := func(batched, single string) float64 {
		return r.median(txHandlers, batched, rate) / r.median(txHandlers, single, rate)
	}
	return []target{
		least("Empty batch handlers ÷ the ceiling", r.median(noKeys, oursBatched, rate)/r.median(noKeys, ceiling, rate), 0.6),
		least("Batches that write rows ÷ one transaction each", writing(oursBatched, ours), 10),
		least("The same, both with the inbox", writing(oursBatchInbox, oursInbox), 10),
		least("The same without it, and a statement for each row", writing(oursBatchPerRow, ours), 10),
	}
}

// handler does for each message of a batch what h does for a single one.
func (b *batching) handler(h handler) func(context.Context, []*message.Message) error {
	return func(ctx context.Context, messages []*message.Message) error {
		numbers := make([]int, len(messages))
		for i, msg := range messages {
			number, err := numberOf(msg)
			if err != nil {
				return err
			}
			h.handle(number)
			numbers[i] = number
		}
		if !h.WriteRow {
			return nil
		}
		return b.writeRows(ctx, numbers)
	}
}

func (b *batching) writeRows(ctx context.Context, numbers []int) error {
	tx, err := outbox.Tx(ctx)
	if err != nil {
		return err
	}
	if !b.StatementPerRow {
		_, err = tx.Exec(ctx, "insert into business (id, amount) select unnest($1::bigint[]), 100", numbers)
		return err
	}
	var statements pgx.Batch
	for _, number := range numbers {
		statements.Queue(insertRow, number)
	}
	return tx.SendBatch(ctx, &statements).Close()
}
