package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
)

// starvation is the wait after which a message is taken to be stuck behind a backlog.
const starvation = time.Minute

// amid calls f while one worker process works on a backlog that it need not finish. Then it
// checks that the messages that are finished are those that were handled, once each.
func (t *trial) amid(ctx context.Context, s setup, w workload, f func(*tally) (sample, error), checks ...func(*tally) error) (sample, error) {
	return t.withWorker(ctx, s, w, func(crew *crew, tally *tally) (sample, error) {
		if err := errors.Join(crew.begin(), awaitServed(ctx, "the first message", func() bool { return tally.handled() > 0 })); err != nil {
			return nil, err
		}
		result, err := f(tally)
		if err := errors.Join(err, crew.dismiss()); err != nil {
			return nil, err
		}
		rows, _ := t.pool.Query(ctx, `
		select convert_from(substr(m.payload, $1, $2), 'UTF8')::integer
		from outbox.subscriptions s join outbox.messages m on outbox.admitted(s, m.id, m.xid)
		where not exists (select from outbox.deliveries d where d.message_id = m.id)`, len(payloadPrefix)+1, numberDigits)
		finished, err := pgx.CollectRows(rows, pgx.RowTo[int])
		if err != nil {
			return nil, err
		}
		err = tally.checkOnly(finished)
		for _, check := range checks {
			err = errors.Join(err, check(tally))
		}
		return result, err
	})
}

func awaitServed(ctx context.Context, what string, served func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, starvation, fmt.Errorf("waited %s for %s", starvation, what))
	defer cancel()
	return await(ctx, 5*time.Millisecond, func() (bool, error) { return served(), nil })
}

// awaitStanding returns how long the worker went on reading the log, or lining up what it had
// read, much faster than slow handlers could need.
func (t *trial) awaitStanding(ctx context.Context) (took time.Duration, err error) {
	const (
		mostPerSecond = 4000
		// One calm second could be a single slow exchange.
		calmSeconds = 2
		query       = `
			select last_id, exists (
				select from outbox.deliveries d where d.subscription_id = s.id and outbox.in_pile(d, 'marked') offset $1)
			from outbox.subscriptions s`
	)
	began, last, calm := time.Now(), -mostPerSecond, 0
	err = await(ctx, time.Second, func() (bool, error) {
		before, liningUp := last, false
		err := t.pool.QueryRow(ctx, query, mostPerSecond).Scan(&last, &liningUp)
		if calm++; liningUp || last-before >= mostPerSecond {
			took, calm = time.Since(began), 0
		}
		return calm == calmSeconds, err
	})
	return took, err
}

// overtaking measures how long messages that mark sets apart wait behind a stockpile of slow work:
// first while it stands, and then just after a burst of more such work has committed.
func overtaking(backlog *stockpile, probes, burst int, mark func(*message.Message)) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		next := backlog.messages()
		w := workload{Messages: next + probes + burst + 1, Sleep: 50 * time.Millisecond}
		q, err := attachOutbox(t.pool, w)
		if err != nil {
			return nil, err
		}
		return t.amid(ctx, oursSetup, w, func(tally *tally) (sample, error) {
			probe := func() (milliseconds float64, err error) {
				number, msg := next, w.message(next)
				next++
				mark(msg)
				sent := time.Now()
				if err := q.pub.Publish(topic, msg); err != nil {
					return 0, err
				}
				start := &tally.times[number]
				err = awaitServed(ctx, "a message behind the backlog", func() bool { return start.Load() != 0 })
				return float64(start.Load()-sent.UnixNano()) / float64(time.Millisecond), err
			}
			took, err := t.awaitStanding(ctx)
			if err != nil {
				return nil, err
			}
			waits := make([]float64, probes)
			for i := range waits {
				// Uneven gaps keep the publishes out of step with the handlers.
				time.Sleep(rand.N(2 * w.Sleep))
				if waits[i], err = probe(); err != nil {
					return nil, err
				}
			}
			slices.Sort(waits)
			if err := (lot{backlog.lots[0].tenant, burst}).insert(ctx, t.pool, next); err != nil {
				return nil, err
			}
			next += burst
			afterBurst, err := probe()
			return sample{
				medianWait: waits[probes/2], longestWait: waits[probes-1], burstWait: afterBurst, standingTime: took.Seconds(),
			}, err
		})
	}
}

// sharing measures how evenly the tenants of a stockpile are served, once each has had a turn.
func sharing(backlogs *stockpile, duration time.Duration) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		w := workload{Messages: backlogs.messages(), Sleep: 20 * time.Millisecond}
		firsts := []int{0}
		for i, lot := range backlogs.lots {
			firsts = append(firsts, firsts[i]+lot.messages)
		}
		tenants := len(backlogs.lots)
		return t.amid(ctx, oursSetup, w, func(tally *tally) (sample, error) {
			began := time.Now()
			for _, first := range firsts[:tenants] {
				if err := awaitServed(ctx, "a tenant's first turn", func() bool { return tally.times[first].Load() != 0 }); err != nil {
					return nil, err
				}
			}
			from := time.Now()
			if err := sleep(ctx, duration); err != nil {
				return nil, err
			}
			until := time.Now()
			counts, total := make([]float64, tenants), 0.0
			for i, lot := range backlogs.lots {
				started := tally.runs(firsts[i], firsts[i+1])
				if len(started) == lot.messages {
					return nil, fmt.Errorf("%s ran out of work", lot.tenant)
				}
				for _, run := range started {
					if from.UnixNano() <= run.start && run.start < until.UnixNano() {
						counts[i]++
						total++
					}
				}
			}
			equal := total / float64(tenants)
			furthest := math.Max(slices.Max(counts)-equal, equal-slices.Min(counts))
			return sample{
				rate: total / until.Sub(from).Seconds(), unevenness: 100 * furthest / equal, firstTurns: from.Sub(began).Seconds(),
			}, nil
		})
	}
}
