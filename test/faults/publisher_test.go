//go:build faults && unix

package faults

import (
	"context"
	"log"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/publisher"
)

const (
	writersPerPublisher = 4
	hotKeys             = 8
	coldKeys            = 2000
)

// writer publishes one transaction after another.
type writer struct {
	*child
	pub    *publisher.Publisher
	random *rand.Rand
	last   int64 // message number
}

func (c *child) publish(ctx context.Context) {
	pub := get(publisher.New(c.pool, publisher.Config{RequireTransaction: true}, nil))
	var writers sync.WaitGroup
	for i := range int64(writersPerPublisher) {
		w := &writer{child: c, pub: pub, random: c.random(i), last: (c.Number*10 + i) * 1e9}
		writers.Go(func() { w.run(ctx) })
	}
	writers.Wait()
}

func (w *writer) run(ctx context.Context) {
	each := time.Second * publishers * writersPerPublisher / time.Duration(w.Load.Rate)
	for next := time.Now(); sleep(ctx, time.Until(next)); {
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
	return nil
}

// plan makes up the messages of one call of Publish.
func (w *writer) plan(tx int64) []Event {
	size := 1 + w.random.IntN(10)
	if w.random.IntN(3000) == 0 {
		size = 1500 // more than one page of stragglers
	}
	batch := make([]Event, size)
	key := w.key()
	for i := range batch {
		if w.random.IntN(2) == 0 {
			key = w.key()
		}
		w.last++
		batch[i] = Event{Kind: Publishing, Time: Now(), Message: w.last, Tx: tx, Key: key, HasEffect: w.random.Float64() < w.Load.Effects}
		if w.random.IntN(100) == 0 {
			batch[i].Delay = upTo(w.random, 300*time.Millisecond)
		}
	}
	return batch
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
	messages, numbers := make([]*message.Message, len(batch)), make([]int64, len(batch))
	for i, e := range batch {
		messages[i], numbers[i] = encode(ctx, e), e.Message
		if tenant := TenantOf(e.Message); w.Load.Ruled && tenant != 0 {
			outbox.SetTenant(messages[i], strconv.Itoa(tenant))
			outbox.SetPriority(messages[i], w.random.IntN(3)-1)
		}
	}
	topic := []string{"order.created", "order.paid"}[w.random.IntN(2)]
	if err := w.pub.InTx(tx).Publish(topic, messages...); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `insert into ledger values ($1)`, numbers)
	return err
}

func (w *writer) sendAndUndo(ctx context.Context, tx pgx.Tx, batch []Event) error {
	savepoint, err := tx.Begin(ctx)
	if err != nil {
		w.record(batch...)
		return err
	}
	if err := w.send(ctx, savepoint, batch); err != nil {
		return err
	}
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
		outbox.SetDelay(msg, e.Delay)
	}
	if e.HasEffect {
		msg.Metadata.Set(effectName, "yes")
	}
	return msg
}

func decode(msg *message.Message) Event {
	e := Event{Message: get(strconv.ParseInt(string(msg.Payload), 10, 64)), HasEffect: msg.Metadata.Get(effectName) != ""}
	if key := outbox.Key(msg); key != "" {
		e.Key = int32(get(strconv.ParseInt(key, 10, 32)))
	}
	return e
}
