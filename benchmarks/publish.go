package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const writers = 32

func openTxQueue(ctx context.Context, t *trial, s setup, w workload) (txQueue, error) {
	q, err := s.system().open(ctx, t.pool, w)
	if err != nil {
		return nil, err
	}
	tq, ok := q.(txQueue)
	if !ok {
		return nil, fmt.Errorf("%T cannot publish in a transaction", q)
	}
	return tq, nil
}

// business is a transaction that inserts a row and publishes a message. It returns the
// moment at which it sent COMMIT.
func (t *trial) business(ctx context.Context, q txQueue, number int) (committing time.Time, err error) {
	err = pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, insertRow, number); err != nil {
			return err
		}
		err := q.publish(ctx, tx, number)
		committing = time.Now()
		return err
	})
	return committing, err
}

// publishing measures business transactions from many writers, while a connection listens
// for the system's wake-ups.
func publishing(s setup, duration, commitDelay time.Duration) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		if _, err := t.pool.Exec(ctx, fmt.Sprintf("alter database bench set commit_delay = %d", commitDelay.Microseconds())); err != nil {
			return nil, err
		}
		q, err := openTxQueue(ctx, t, s, workload{Keys: 1000})
		if err := errors.Join(err, t.settle(ctx)); err != nil {
			return nil, err
		}
		t.pool.Reset()
		stopListening, err := t.listen(ctx, q.channel())
		if err != nil {
			return nil, err
		}

		// The first spell opens the connections and prepares the statements.
		var committed atomic.Int64
		err = t.write(ctx, q, &committed, duration/5)
		cpuBefore, errBefore := t.lab.serverCPU()
		before, began := committed.Load(), time.Now()
		err = errors.Join(err, t.write(ctx, q, &committed, duration))
		n, took := float64(committed.Load()-before), time.Since(began)
		cpuAfter, errAfter := t.lab.serverCPU()
		err = errors.Join(err, errBefore, errAfter)
		result := sample{rate: n / took.Seconds(), serverTime: float64((cpuAfter - cpuBefore).Microseconds()) / n}
		if heard := stopListening(); heard == 0 && q.channel() != "" {
			err = errors.Join(err, errors.New("no wake-up was sent"))
		}
		return result, errors.Join(err, t.checkRows(ctx, q.table(), int(committed.Load())))
	}
}

func (t *trial) write(ctx context.Context, q txQueue, committed *atomic.Int64, duration time.Duration) error {
	group, ctx := errgroup.WithContext(ctx)
	end := time.Now().Add(duration)
	for range writers {
		group.Go(func() (err error) {
			for err == nil && time.Now().Before(end) {
				_, err = t.business(ctx, q, int(committed.Add(1)))
			}
			return err
		})
	}
	return group.Wait()
}

// listen counts the notifications on a channel until stop is called.
func (t *trial) listen(ctx context.Context, channel string) (stop func() int, err error) {
	if channel == "" {
		return func() int { return 0 }, nil
	}
	conn, err := pgx.Connect(ctx, t.url)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, "listen "+pgx.Identifier{channel}.Sanitize()); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	listening, cancel := context.WithCancel(ctx)
	count := make(chan int)
	go func() {
		heard := 0
		for ; ; heard++ {
			if _, err := conn.WaitForNotification(listening); err != nil {
				break
			}
		}
		_ = conn.Close(ctx)
		count <- heard
	}()
	return func() int { cancel(); return <-count }, nil
}
