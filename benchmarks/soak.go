package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/watermill-outbox/outbox/admin"
)

const soaking = "A soak at 5,000 a second"

const (
	soakRate    = 5000
	soakPeriods = 6
)

// The retention is one period, and so is the time between checkpoints: at full scale, PostgreSQL's
// default. With the lab's hour, only the first period would write full pages. The WAL has so much
// room that its size never brings a checkpoint forward.
func (p *plan) soak() {
	period := p.lasting(5 * time.Minute)
	timed := &rig{settings: []string{fmt.Sprintf("checkpoint_timeout=%.0fs", period.Seconds()), "max_wal_size=16GB"}}
	p.cases = append(p.cases, benchCase{work: soaking, system: ours, run: soak(period), rig: timed, lasts: soakPeriods * period})
}

func soakTargets(r results) []target {
	growth := func(last, second metric) float64 {
		return r.median(soaking, ours, last) / r.median(soaking, ours, second)
	}
	return []target{
		most("A soak, last period ÷ second: p99 latency", growth(finalTail, secondTail), 1.1),
		most("A soak, last period ÷ second: WAL for a message", growth(finalWAL, secondWAL), 1.1),
		most("A soak, last period ÷ second: size on disk", growth(finalSize, secondSize), 1.1),
	}
}

// soak publishes steadily to one worker, and compares the last period with the second, which is
// the first in which retention deletes. A period is a number of messages, so it is longer than
// planned if the machine cannot keep the rate.
func soak(period time.Duration) measurement {
	each := int(soakRate * period.Seconds())
	w := workload{Messages: soakPeriods * each, Keys: 1000}
	return func(ctx context.Context, t *trial) (sample, error) {
		q, err := openOutbox(ctx, t.pool, w)
		if err != nil {
			return nil, err
		}
		operator, err := admin.New(t.pool, admin.Config{}, nil)
		if err != nil {
			return nil, err
		}
		if err := operator.SetMessageRetention(ctx, period); err != nil {
			return nil, err
		}
		return t.whileConsuming(ctx, oursSetup, w, func(crew *crew, tally *tally) (sample, error) {
			// This restarts the timer, so that every period begins with a checkpoint.
			if _, err := t.pool.Exec(ctx, "checkpoint"); err != nil {
				return nil, err
			}
			periods, err := t.soakPeriods(ctx, newStream(q, soakRate), crew, tally, each)
			if err != nil {
				return nil, err
			}
			second, last := periods[1], periods[soakPeriods-1]
			return sample{
				secondRate: second[rate], secondTail: second[tailWait], secondWAL: second[walBytes], secondSize: second[tableSize] + second[indexSize],
				finalRate: last[rate], finalTail: last[tailWait], finalWAL: last[walBytes], finalSize: last[tableSize] + last[indexSize],
			}, errors.Join(crew.awaitAcks(ctx, q, tally, w.Messages), tally.check(w.Messages, w.Keys))
		})
	}
}

// soakPeriods prints a line for each period. The stream does not wait for a period's last
// handlers, which would let a worker that falls behind catch up.
func (t *trial) soakPeriods(ctx context.Context, s *stream, crew *crew, tally *tally, each int) ([]sample, error) {
	periods := make([]sample, soakPeriods)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for i := range periods {
			from, to := i*each, (i+1)*each
			figures, err := t.soakPeriod(ctx, crew, each, func() error { return s.publish(ctx, from, to) })
			if err != nil {
				return err
			}
			group.Go(func() error {
				waits, err := s.waits(ctx, tally, from, to)
				if err == nil {
					maps.Copy(figures, summarize(waits))
					periods[i] = figures
					log.Printf("    Period %d/%d: %s", i+1, soakPeriods, figures)
				}
				return err
			})
		}
		return nil
	})
	return periods, group.Wait()
}

// soakPeriod describes the time that publish takes. The size is the largest seen in it.
func (t *trial) soakPeriod(ctx context.Context, crew *crew, messages int, publish func() error) (sample, error) {
	const sizes = `
		select sum(pg_table_size(oid))::float8 / 1048576, sum(pg_indexes_size(oid))::float8 / 1048576
		from pg_class where relnamespace = 'outbox'::regnamespace and relkind = 'r'`
	before, err := t.read(ctx, crew)
	if err != nil {
		return nil, err
	}
	figures, began := sample{}, time.Now()
	if err := watching(5*time.Second, func() error {
		var tables, indexes float64
		err := t.pool.QueryRow(ctx, sizes).Scan(&tables, &indexes)
		if tables+indexes > figures[tableSize]+figures[indexSize] {
			figures[tableSize], figures[indexSize] = tables, indexes
		}
		crew.watchMemory()
		return err
	}, publish); err != nil {
		return nil, err
	}
	n := float64(messages)
	figures[rate] = n / time.Since(began).Seconds()
	after, err := t.read(ctx, crew)
	figures[walBytes] = (after.wal - before.wal) / n
	figures[serverTime] = float64((after.server - before.server).Microseconds()) / n
	figures[memory] = float64(crew.peakMemory) / (1 << 20)
	return figures, err
}
