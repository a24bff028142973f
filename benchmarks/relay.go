package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// relay is a system that moves messages from PostgreSQL to Kafka. It is measured from outside.
type relay interface {
	// open installs its tables in an empty database.
	open(ctx context.Context, pool *pgxpool.Pool, w workload) (queue, error)
	// launch starts it. It relays at least what is committed from then on.
	launch(ctx context.Context, t *trial) (process, error)
	// keyed is true if its records bear the messages' keys.
	keyed() bool
}

// process is a relay that runs.
type process struct {
	*os.Process
	stop func() error
}

// relaying is a trial of a relay.
type relaying struct {
	*trial
	queue   queue
	process process
	// start is where the topic ended before the trial.
	start     offsets
	published int
}

// withRelay calls f, which must publish the whole workload, while a relay runs. Then it stops the
// relay, and checks and returns all that it sent.
func (t *trial) withRelay(ctx context.Context, system relay, w workload, f func(*relaying) error) (_ arrivals, err error) {
	r, broker := &relaying{trial: t}, t.lab.broker
	if r.queue, err = system.open(ctx, t.pool, w); err != nil {
		return nil, err
	}
	if r.start, err = broker.end(ctx); err != nil {
		return nil, err
	}
	if r.process, err = system.launch(ctx, t); err != nil {
		return nil, err
	}
	if err := errors.Join(f(r), r.process.stop()); err != nil {
		return nil, err
	}
	end, err := broker.end(ctx)
	if err != nil {
		return nil, err
	}
	list, err := broker.read(ctx, r.start, end.since(r.start))
	if err != nil {
		return nil, err
	}
	return list, list.check(w, system.keyed())
}

// lap commits a backlog while the relay's process is suspended, and then lets it catch up. So a
// process that is connected and warm meets a backlog. The figures are processor time for a message.
func (r *relaying) lap(ctx context.Context, messages int) (sample, error) {
	if err := r.process.Signal(syscall.SIGSTOP); err != nil {
		return nil, fmt.Errorf("suspend the relay: %w", err)
	}
	err := errors.Join(r.queue.load(ctx, r.published, r.published+messages), r.settle(ctx))
	r.published += messages
	before, cpuErr := r.cpu()
	if err := errors.Join(err, cpuErr, r.process.Signal(syscall.SIGCONT)); err != nil {
		return nil, err
	}
	if err := r.awaitRelayed(ctx); err != nil {
		return nil, err
	}
	return r.cpuSince(before, messages)
}

// awaitRelayed returns once the broker has all that was published, and the relay has noted it.
func (r *relaying) awaitRelayed(ctx context.Context) error {
	return await(ctx, 50*time.Millisecond, func() (bool, error) {
		if wholeMemory(r.process.Pid) == 0 {
			return false, errors.New("the relay has ended")
		}
		end, err := r.lab.broker.end(ctx)
		if err != nil || end.since(r.start) < r.published {
			return false, err
		}
		return r.queue.stored(ctx)
	})
}

// cpu is the processor time that each party has used, in microseconds.
func (r *relaying) cpu() (sample, error) {
	server, err := r.lab.serverCPU()
	return sample{
		serverTime: float64(server.Microseconds()),
		workerTime: float64(processCPU(r.process.Pid).Microseconds()),
		brokerTime: float64(processCPU(r.lab.broker.pid).Microseconds()),
	}, err
}

func (r *relaying) cpuSince(before sample, messages int) (sample, error) {
	used, err := r.cpu()
	for m := range used {
		used[m] = (used[m] - before[m]) / float64(messages)
	}
	return used, err
}

// relayedBacklog measures a lap of w.Messages, from its first record at the broker to its last.
// Some like it come first, to warm the relay up.
func relayedBacklog(system relay, w workload, warmLaps int) measurement {
	all, laps := w, warmLaps+1
	all.Messages *= laps
	return func(ctx context.Context, t *trial) (result sample, _ error) {
		list, err := t.withRelay(ctx, system, all, func(r *relaying) (err error) {
			for lap := 0; lap < laps && err == nil; lap++ {
				result, err = r.lap(ctx, w.Messages)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		result[rate] = float64(w.Messages) / list.span(all.Messages-w.Messages).Seconds()
		return result, nil
	}
}
