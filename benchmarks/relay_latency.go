package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
)

// relayedLatency measures the time from sending a business transaction's COMMIT until a Kafka
// consumer has its record, and the relay's memory meanwhile. The relay warms up on a backlog, and
// then on as many transactions as are measured.
func relayedLatency(system relay, warmBacklog, messages int, gap time.Duration) measurement {
	w := workload{Messages: warmBacklog + 2*messages, Keys: 1000}
	return func(ctx context.Context, t *trial) (result sample, _ error) {
		_, err := t.withRelay(ctx, system, w, func(r *relaying) error {
			if _, err := r.lap(ctx, warmBacklog); err != nil {
				return err
			}
			var err error
			result, err = r.steadily(ctx, w, messages, gap)
			return err
		})
		return result, err
	}
}

// steadily runs two spells of transactions under one consumer, and describes the second.
func (r *relaying) steadily(ctx context.Context, w workload, messages int, gap time.Duration) (sample, error) {
	q, ok := r.queue.(txQueue)
	if !ok {
		return nil, fmt.Errorf("%T cannot publish in a transaction", r.queue)
	}
	from, err := r.lab.broker.end(ctx)
	if err != nil {
		return nil, err
	}
	var (
		list       arrivals
		committing []time.Time
		result     sample
	)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		list, err = r.lab.broker.read(ctx, from, 2*messages)
		return err
	})
	group.Go(func() (err error) {
		if _, _, err = r.spell(ctx, q, w, messages, gap); err == nil {
			committing, result, err = r.spell(ctx, q, w, messages, gap)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var waits []float64
	for _, a := range list {
		if i := a.number - (r.published - messages); i >= 0 {
			waits = append(waits, float64(a.read-committing[i].UnixNano())/float64(time.Millisecond))
		}
	}
	maps.Copy(result, summarize(waits))
	return result, nil
}

// spell is paced, and also says what was used meanwhile.
func (r *relaying) spell(ctx context.Context, q txQueue, w workload, messages int, gap time.Duration) ([]time.Time, sample, error) {
	before, err := r.cpu()
	if err != nil {
		return nil, nil, err
	}
	var (
		committing     []time.Time
		private, whole uint64
	)
	if err := watching(100*time.Millisecond, func() error {
		private, whole = max(private, privateMemory(r.process.Pid)), max(whole, wholeMemory(r.process.Pid))
		return nil
	}, func() (err error) {
		if committing, err = r.paced(ctx, q, w, r.published, r.published+messages, gap); err != nil {
			return err
		}
		r.published += messages
		return r.awaitRelayed(ctx)
	}); err != nil {
		return nil, nil, err
	}
	used, err := r.cpuSince(before, messages)
	used[memory], used[residentMemory] = float64(private)/(1<<20), float64(whole)/(1<<20)
	return committing, used, err
}
