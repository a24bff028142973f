//go:build faults && unix

package faults

import (
	"context"
	"log"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox"
)

const (
	writersPerPublisher = 4
	hotKeys             = 8
	coldKeys            = 2000
	// mostBacklog bounds the disk that a run takes, and its time to drain.
	mostBacklog = 50_000
)

// writer publishes one transaction after another.
type writer struct {
	*child
	random *rand.Rand
	last   int64 // message number

	enqueued []enqueued // by the present transaction
	cancels  sync.WaitGroup
}

func (c *child) publish(ctx context.Context) {
	var (
		writers  sync.WaitGroup
		backedUp atomic.Bool
	)
	for i := range int64(writersPerPublisher) {
		w := &writer{child: c, random: c.random(i), last: (c.Number*10 + i) * 1e9}
		writers.Go(func() { w.run(ctx, &backedUp) })
	}
	for sleep(ctx, time.Second) {
		bounded, cancel := context.WithTimeout(ctx, 5*time.Second)
		var full bool // and not if the database does not answer
		_ = c.pool.QueryRow(bounded, `select exists (select from outbox.messages offset $1)`, mostBacklog).Scan(&full)
		cancel()
		backedUp.Store(full)
	}
	writers.Wait()
}

func (w *writer) run(ctx context.Context, backedUp *atomic.Bool) {
	defer w.cancels.Wait()
	each := time.Second * publishers * writersPerPublisher / time.Duration(w.Load.Rate)
	for next := time.Now(); sleep(ctx, time.Until(next)); {
		if backedUp.Load() {
			next = time.Now().Add(100 * time.Millisecond)
			continue
		}
		before := w.last
		if err := w.transact(); err != nil {
			log.Print(err)
			sleep(ctx, 50*time.Millisecond)
		}
		// After a stall, catch up in a burst of at most two seconds' worth.
		next = next.Add(each * time.Duration(w.last-before))
		if earliest := time.Now().Add(-2 * time.Second); next.Before(earliest) {
			next = earliest
		}
	}
}

// transact publishes a few batches, some in savepoints that it undoes. It then commits,
// at once or late, or rolls back.
func (w *writer) transact() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	tx, err := w.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()

	w.enqueued = nil
	var kept, undone []Event
	defer func() { w.recordAll(RolledBack, undone) }()
	for id, n := w.last+1, 1+w.random.IntN(3); n > 0 && err == nil; n-- {
		batch := w.plan(id)
		if w.random.IntN(20) == 0 {
			undone = append(undone, batch...)
			err = w.sendAndUndo(ctx, tx, batch)
		} else {
			kept = append(kept, batch...)
			err = w.send(ctx, tx, batch)
		}
	}
	if w.random.IntN(30) == 0 {
		time.Sleep(upTo(w.random, 300*time.Millisecond))
	}
	if err != nil || w.random.IntN(20) == 0 {
		undone = append(undone, kept...)
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return err // the ledger will tell
	}
	w.recordAll(Committed, kept)
	w.cancelSome()
	return nil
}

// plan makes up the messages of one call of Publish.
func (w *writer) plan(tx int64) []Event {
	size, topic := 1+w.random.IntN(10), w.topic()
	if topic == Plain && w.random.IntN(3000) == 0 {
		size = 1500 // more than one page of stragglers
	}
	batch := make([]Event, size)
	key := w.key()
	for i := range batch {
		if w.random.IntN(2) == 0 {
			key = w.key()
		}
		w.last++
		batch[i] = Event{Kind: Publishing, Time: Now(), Message: w.last, Tx: tx, Key: key, Topic: topic, HasEffect: w.random.Float64() < w.Load.Effects}
		if topic != Plain {
			batch[i].HasEffect, batch[i].MaxAttempts = w.random.IntN(2) == 0, []uint8{0, 0, 0, 1, 2}[w.random.IntN(5)]
		}
		if w.random.IntN(100) == 0 {
			batch[i].Delay = uint32(upTo(w.random, 300*time.Millisecond))
		}
	}
	return batch
}

func (w *writer) topic() Topic {
	switch {
	case w.random.Float64() >= w.Load.Watched:
		return Plain
	case w.random.IntN(30) == 0: // about a third of what their rate allows
		return LimitedJob
	default:
		return []Topic{Refund, Job, BatchJob}[w.random.IntN(3)]
	}
}

func (w *writer) key() int32 {
	switch n := w.random.Float64(); {
	case n < 0.2:
		return 0
	case n < 0.2+w.Load.Hot:
		return 1 + w.random.Int32N(hotKeys)
	default:
		return 1 + hotKeys + w.random.Int32N(coldKeys)
	}
}

// send publishes a batch, and writes it in the ledger as an application would write its data.
func (w *writer) send(ctx context.Context, tx pgx.Tx, batch []Event) error {
	w.record(batch...)
	store := w.enqueue
	if topic := batch[0].Topic; topic == Plain || topic == Refund {
		store = w.publishEvents
	}
	if err := store(ctx, tx, batch); err != nil {
		return err
	}
	numbers := make([]int64, len(batch))
	for i, e := range batch {
		numbers[i] = e.Message
	}
	_, err := tx.Exec(ctx, `insert into ledger values ($1)`, numbers)
	return err
}

func (w *writer) publishEvents(ctx context.Context, tx pgx.Tx, batch []Event) error {
	messages := make([]*message.Message, len(batch))
	for i, e := range batch {
		messages[i] = encode(ctx, e)
		if tenant := TenantOf(e.Message); w.Load.Ruled && tenant != 0 {
			outbox.SetTenant(messages[i], strconv.Itoa(tenant))
			outbox.SetPriority(messages[i], w.random.IntN(3)-1)
		}
	}
	topic := []string{"order.created", "order.paid"}[w.random.IntN(2)]
	if batch[0].Topic == Refund {
		topic = refundTopic
	}
	return w.pub.InTx(tx).Publish(topic, messages...)
}

func (w *writer) sendAndUndo(ctx context.Context, tx pgx.Tx, batch []Event) error {
	savepoint, err := tx.Begin(ctx)
	if err != nil {
		w.record(batch...)
		return err
	}
	before := w.enqueued
	if err := w.send(ctx, savepoint, batch); err != nil {
		return err
	}
	w.enqueued = before
	return savepoint.Rollback(ctx)
}

func (w *writer) recordAll(kind Kind, batch []Event) {
	now := Now()
	for i := range batch {
		batch[i] = Event{Kind: kind, Time: now, Message: batch[i].Message}
	}
	w.record(batch...)
}

const effectName = "effect"

func encode(ctx context.Context, e Event) *message.Message {
	number := strconv.FormatInt(e.Message, 10)
	msg := message.NewMessageWithContext(ctx, number, []byte(number))
	if e.Key != 0 {
		outbox.SetKey(msg, strconv.Itoa(int(e.Key)))
	}
	if e.Delay > 0 {
		outbox.SetDelay(msg, time.Duration(e.Delay))
	}
	if e.MaxAttempts > 0 {
		outbox.SetMaxAttempts(msg, int(e.MaxAttempts))
	}
	if e.HasEffect {
		msg.Metadata.Set(effectName, "yes")
	}
	return msg
}

func decode(msg *message.Message) Event {
	return Event{Message: get(strconv.ParseInt(string(msg.Payload), 10, 64)), HasEffect: msg.Metadata.Get(effectName) != ""}
}
