package main

import (
	"context"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
)

// ceilingSystem does the least that any outbox must, with no bookkeeping: one INSERT into
// a table like the log, with its indexes, and one SELECT streamed into a Router.
type ceilingSystem struct{}

func (*ceilingSystem) open(ctx context.Context, pool *pgxpool.Pool, w workload) (queue, error) {
	q, err := openOutbox(ctx, pool, w)
	if err != nil {
		return nil, err
	}
	_, err = pool.Exec(ctx, "create table bare (like outbox.messages including all)")
	return ceilingQueue{q}, err
}

func (*ceilingSystem) consume(ctx context.Context, pool *pgxpool.Pool, h handler) error {
	return runRouter(ctx, func(router *message.Router) error {
		router.AddConsumerHandler(topic, topic, rowStream{pool}, h.handleMessage)
		return nil
	})
}

type ceilingQueue struct{ *outboxQueue }

func (q ceilingQueue) publish(ctx context.Context, tx pgx.Tx, number int) error {
	msg := q.w.keyedMessage(number)
	_, err := tx.Exec(ctx, "insert into bare (topic, key, uuid, payload) values ($1, $2, $3, $4)",
		topic, outbox.Key(msg), msg.UUID, []byte(msg.Payload))
	return err
}

func (ceilingQueue) table() string   { return "bare" }
func (ceilingQueue) channel() string { return "" }

type rowStream struct{ pool *pgxpool.Pool }

func (s rowStream) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		var uuid string
		var payload []byte
		rows, _ := s.pool.Query(ctx, "select uuid, payload from outbox.messages")
		if _, err := pgx.ForEachRow(rows, []any{&uuid, &payload}, func() error {
			out <- message.NewMessage(uuid, payload)
			return nil
		}); err != nil {
			log.Fatal(err)
		}
		<-ctx.Done()
	}()
	return out, nil
}

func (rowStream) Close() error { return nil }
