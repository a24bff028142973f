package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/watermill-outbox/outbox"
)

// claiming measures what an exchange costs the server while some tenants have one message each.
// A publisher replaces every message that starts, and the handlers set the pace, so that the
// exchanges of any number of tenants have the same work to do. The tenant of held, if that is
// set, is at its limit throughout.
func claiming(tenants int, held *stockpile, duration time.Duration) measurement {
	const (
		warmUpMessages = 500
		// mostMessages is more than the handlers can start within patience.
		mostMessages = 2_000_000
	)
	return func(ctx context.Context, t *trial) (sample, error) {
		w := workload{Tenants: tenants, Sleep: 20 * time.Millisecond, Traced: true}
		if held != nil {
			w.Lingering = held.messages()
		}
		first := w.Lingering
		w.Messages = first + tenants + mostMessages
		q, err := openOutbox(ctx, t.pool, w)
		if err != nil {
			return nil, err
		}
		_, err = t.pool.Exec(ctx, "alter database bench set pg_stat_statements.track = 'top'")
		if err := errors.Join(err, q.load(ctx, first, first+tenants)); err != nil {
			return nil, err
		}

		measure := func(tally *tally) (result sample, err error) {
			group, ctx := errgroup.WithContext(ctx)
			measured := make(chan struct{})
			group.Go(func() error {
				for next := first + tenants; ; {
					select {
					case <-measured:
						return nil
					case <-time.After(w.Sleep):
					}
					to := first + tenants + tally.handled()
					if err := q.load(ctx, next, to); err != nil {
						return err
					}
					next = to
				}
			})
			group.Go(func() error {
				defer close(measured)
				if err := awaitServed(ctx, "the other tenants", func() bool { return tally.handled() >= warmUpMessages }); err != nil {
					return err
				}
				_, err := t.awaitStanding(ctx)
				if err := errors.Join(err, t.settle(ctx)); err != nil {
					return err
				}
				result, err = t.exchangeCosts(ctx, tally, duration)
				return err
			})
			err = group.Wait()
			return result, err
		}
		s := setup{Outbox: &outboxSystem{Limits: outbox.Limits{TenantConcurrency: 1}}}
		return t.amid(ctx, s, w, measure, func(tally *tally) error {
			if most := tally.runs(0, first).mostAtOnce(); held != nil && most != 1 {
				return fmt.Errorf("the tenant at its limit of 1 had %d runs at once", most)
			}
			return nil
		})
	}
}

// exchangeCosts gives the means of the exchanges that end within duration from now.
func (t *trial) exchangeCosts(ctx context.Context, tally *tally, duration time.Duration) (sample, error) {
	type totals struct{ calls, microseconds, buffers, messages float64 }
	read := func() (sum totals, err error) {
		sum.messages = float64(tally.handled())
		err = t.lab.admin.QueryRow(ctx, `
			select coalesce(sum(calls), 0)::float8, coalesce(sum(total_exec_time), 0) * 1000,
			       coalesce(sum(shared_blks_hit + shared_blks_read), 0)::float8
			from pg_stat_statements
			where dbid = (select oid from pg_database where datname = 'bench') and query like '%.exchange(%'`,
		).Scan(&sum.calls, &sum.microseconds, &sum.buffers)
		return sum, err
	}
	before, err := read()
	if err := errors.Join(err, sleep(ctx, duration)); err != nil {
		return nil, err
	}
	after, err := read()
	if err != nil {
		return nil, err
	}
	calls := after.calls - before.calls
	if calls == 0 || after.messages == before.messages {
		return nil, fmt.Errorf("no exchange led to a run in %s", duration)
	}
	return sample{
		claimTime:    (after.microseconds - before.microseconds) / calls,
		claimBuffers: (after.buffers - before.buffers) / calls,
		claimSize:    (after.messages - before.messages) / calls,
	}, nil
}
