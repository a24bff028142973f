package main

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// The writers take the transactions in turn. A full turn divides the 1,000 keys, so each key has
// one writer, and is published in order.
const (
	streamWriters  = 10
	perTransaction = 10
)

// stream publishes on a schedule, in small transactions. It catches up after a stall.
type stream struct {
	queue *outboxQueue
	began time.Time
	// gap is the time from one message to the next.
	gap time.Duration
	// committing is when each transaction sent its COMMIT, in Unix nanoseconds.
	committing []int64
}

func newStream(q *outboxQueue, perSecond int) *stream {
	return &stream{
		queue: q, began: time.Now(), gap: time.Second / time.Duration(perSecond),
		committing: make([]int64, q.w.Messages/perTransaction),
	}
}

// publish sends the messages numbered from up to to, which are multiples of a full turn.
func (s *stream) publish(ctx context.Context, from, to int) error {
	group, ctx := errgroup.WithContext(ctx)
	for writer := range streamWriters {
		group.Go(func() (err error) {
			for first := from + writer*perTransaction; first < to && err == nil; first += streamWriters * perTransaction {
				time.Sleep(time.Until(s.began.Add(time.Duration(first) * s.gap)))
				err = s.transaction(ctx, first)
			}
			return err
		})
	}
	return group.Wait()
}

func (s *stream) transaction(ctx context.Context, first int) error {
	batch := make([]*message.Message, perTransaction)
	for i := range batch {
		batch[i] = s.queue.w.keyedMessage(first + i)
	}
	return pgx.BeginFunc(ctx, s.queue.pool, func(tx pgx.Tx) error {
		err := s.queue.pub.InTx(tx).Publish(topic, batch...)
		s.committing[first/perTransaction] = time.Now().UnixNano()
		return err
	})
}

// waits gives the milliseconds from COMMIT to the handler of some published messages, once all have started.
func (s *stream) waits(ctx context.Context, tally *tally, from, to int) ([]float64, error) {
	waits := make([]float64, 0, to-from)
	for number := from; number < to; number++ {
		start := &tally.times[number]
		if err := await(ctx, 10*time.Millisecond, func() (bool, error) { return start.Load() != 0, nil }); err != nil {
			return nil, err
		}
		waits = append(waits, float64(start.Load()-s.committing[number/perTransaction])/float64(time.Millisecond))
	}
	return waits, nil
}
