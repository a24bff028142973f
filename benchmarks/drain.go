package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
)

// judge amends the outcome of a drain by what its handlers have recorded.
type judge func(*tally, sample)

// drain measures how fast some worker processes get through a backlog.
func drain(s setup, w workload, processes int, judges ...judge) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		q, err := s.system().open(ctx, t.pool, w)
		if err != nil {
			return nil, err
		}
		return t.drain(ctx, q, s, w, processes, judges...)
	}
}

func (t *trial) drain(ctx context.Context, q queue, s setup, w workload, processes int, judges ...judge) (sample, error) {
	if err := errors.Join(q.load(ctx, 0, w.Messages), t.settle(ctx)); err != nil {
		return nil, err
	}
	tally, err := createTally(w.Messages)
	if err != nil {
		return nil, err
	}
	defer tally.remove()
	crew, err := t.hire(ctx, processes, s, w, tally)
	if err != nil {
		return nil, err
	}
	defer func() { _ = crew.dismiss() }()

	before, err := t.read(ctx, crew)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if err := errors.Join(crew.begin(), crew.awaitAcks(ctx, q, tally, w.Messages)); err != nil {
		return nil, err
	}
	took := time.Since(began)
	after, err := t.read(ctx, crew)
	if err := errors.Join(err, crew.dismiss(), tally.check(w.Messages, w.Keys)); err != nil {
		return nil, err
	}
	if w.WriteRow {
		if err := t.checkRows(ctx, "business", w.Messages); err != nil {
			return nil, err
		}
	}
	n := float64(w.Messages)
	result := sample{
		rate:       n / took.Seconds(),
		walBytes:   (after.wal - before.wal) / n,
		serverTime: float64((after.server - before.server).Microseconds()) / n,
		workerTime: float64((after.workers - before.workers).Microseconds()) / n,
		memory:     float64(crew.peakMemory) / (1 << 20),
	}
	for _, amend := range judges {
		amend(tally, result)
	}
	return result, nil
}

// reading is what has been used so far.
type reading struct {
	wal             float64
	server, workers time.Duration
}

func (t *trial) read(ctx context.Context, crew *crew) (reading, error) {
	crew.watchMemory()
	server, cpuErr := t.lab.serverCPU()
	wal, err := t.walPosition(ctx)
	return reading{wal: wal, server: server, workers: crew.cpu()}, errors.Join(cpuErr, err)
}

func (t *trial) checkRows(ctx context.Context, table string, want int) error {
	rows, err := value[int](ctx, t.pool, "select count(*) from "+table)
	if err == nil && rows != want {
		return fmt.Errorf("%s has %d rows, not %d", table, rows, want)
	}
	return err
}

// obstacle makes the i-th of the messages that a subscription admits and cannot run.
type obstacle func(i int) *message.Message

// behindDeadKey is one message that no handler can read, and its key's later ones.
func behindDeadKey(i int) *message.Message {
	msg := workload{}.message(0)
	outbox.SetKey(msg, "dead")
	if i == 0 {
		copy(msg.Payload[len(payloadPrefix):], "unreadable")
		outbox.SetMaxAttempts(msg, 1)
	}
	return msg
}

func scheduledForLater(int) *message.Message {
	msg := workload{}.message(0)
	outbox.SetDelay(msg, 24*time.Hour)
	return msg
}

// The keys sort among those that run.
func scheduledWithKeys(i int) *message.Message {
	msg := scheduledForLater(i)
	outbox.SetKey(msg, fmt.Sprintf("order-%d-reminder", i))
	return msg
}

// drainBeside is drain, once a subscription has admitted n messages that cannot run.
func drainBeside(n int, o obstacle, w workload) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		s := setup{Outbox: &outboxSystem{}}
		q, err := openOutbox(ctx, t.pool, w)
		if err != nil {
			return nil, err
		}
		q.parked = int64(n)
		if err := errors.Join(batches(w, 0, n, o, q.publishBatch), t.settle(ctx)); err != nil {
			return nil, err
		}
		took, err := t.admit(ctx, s, n)
		if err != nil {
			return nil, err
		}
		result, err := t.drain(ctx, q, s, w, 1)
		if err != nil {
			return nil, err
		}
		result[admissionRate] = float64(n) / took.Seconds()
		return result, t.checkRows(ctx, "outbox.deliveries", n)
	}
}

// admit runs a worker until the subscription has passed n messages.
func (t *trial) admit(ctx context.Context, s setup, n int) (time.Duration, error) {
	tally, err := createTally(1)
	if err != nil {
		return 0, err
	}
	defer tally.remove()
	crew, err := t.hire(ctx, 1, s, workload{}, tally)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	err = errors.Join(crew.begin(), await(ctx, 20*time.Millisecond, func() (bool, error) {
		return value[bool](ctx, t.pool, "select exists (select from outbox.subscriptions where last_id >= $1)", n)
	}))
	took := time.Since(began)
	return took, errors.Join(err, crew.dismiss(), tally.check(0, 0))
}
