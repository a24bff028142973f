//go:build faults && unix

package faults

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/jobs"
)

// jobArgs begin with the number, where testdata/outcomes.sql looks for it.
type jobArgs struct {
	Message   int64
	HasEffect bool
}

var jobsByTopic = map[Topic]*jobs.Job[jobArgs]{
	Job:        jobs.Define[jobArgs]("single", nil, jobConfig("mixed")),
	BatchJob:   jobs.Define[jobArgs]("batched", nil, jobConfig("mixed")),
	LimitedJob: jobs.Define[jobArgs]("limited", nil, jobConfig("limited")),
}

type enqueued struct {
	topic   Topic
	message int64
	ref     jobs.Ref
}

func (w *writer) enqueue(ctx context.Context, tx pgx.Tx, batch []Event) error {
	topic, items := batch[0].Topic, make([]jobs.Item[jobArgs], len(batch))
	for i, e := range batch {
		options := jobs.Options{Delay: time.Duration(e.Delay), MaxAttempts: int(e.MaxAttempts)}
		if e.Key != 0 {
			options.Key = strconv.Itoa(int(e.Key))
		}
		if tenant := TenantOf(e.Message); topic == LimitedJob && tenant != 0 {
			options.Tenant, options.Priority = strconv.Itoa(tenant), w.random.IntN(3)-1
		}
		items[i] = jobs.Item[jobArgs]{Args: jobArgs{e.Message, e.HasEffect}, Options: options}
	}
	stored, err := jobsByTopic[topic].EnqueueBatch(ctx, w.pub.InTx(tx), items)
	for i, job := range stored {
		w.enqueued = append(w.enqueued, enqueued{topic, batch[i].Message, jobs.Ref{UUID: job.UUID}})
	}
	return err
}

// cancelSome cancels some of the jobs that have just committed, at about the time when they run.
func (w *writer) cancelSome() {
	for _, job := range w.enqueued {
		if w.random.IntN(6) != 0 {
			continue
		}
		wait, open, commit := upTo(w.random, 60*time.Millisecond), upTo(w.random, 10*time.Millisecond), w.random.IntN(8) != 0
		w.cancels.Go(func() {
			time.Sleep(wait)
			w.cancel(job, open, commit)
		})
	}
}

// cancelAtCommit now and then cancels a job whose function is about to return, from another
// connection. Its worker has no time to notice, so only the check in its commit can stop it.
func (h *handler) cancelAtCommit(ctx context.Context, r *rand.Rand, topic Topic, message int64) {
	if r.IntN(20) == 0 {
		h.cancel(enqueued{topic, message, jobs.Ref{UUID: jobs.UUID(ctx)}}, 0, true)
	}
}

func (c *child) cancel(job enqueued, open time.Duration, commit bool) {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Second)
	defer stop()
	if err := errors.Join(c.cancelInTx(ctx, job, open, commit), c.readStatus(ctx, job)); err != nil {
		log.Print(err)
	}
}

// cancelInTx keeps its transaction open for a time, and then commits it or rolls it back.
func (c *child) cancelInTx(ctx context.Context, job enqueued, open time.Duration, commit bool) error {
	tx, err := c.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	found, err := jobsByTopic[job.topic].Cancel(ctx, c.pub.InTx(tx), job.ref)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `insert into cancellations values ($1, $2)`, job.message, found); err != nil {
		return err
	}
	if time.Sleep(open); !commit {
		return nil
	}
	if err := tx.Commit(ctx); err != nil {
		return err
	}
	c.record(job.event(CancelCommitted))
	return nil
}

func (c *child) readStatus(ctx context.Context, job enqueued) error {
	switch status, err := jobsByTopic[job.topic].Status(ctx, c.pub, job.ref); {
	case status.State == jobs.Succeeded:
		c.record(job.event(SaidSucceeded))
	case status.State == jobs.Cancelled:
		c.record(job.event(SaidCancelled))
	case !errors.Is(err, jobs.ErrNotFound):
		return err
	}
	return nil
}

func (job enqueued) event(kind Kind) Event {
	e := Event{Kind: kind, Time: Now(), Message: job.message, Group: mixedQueue}
	if job.topic == LimitedJob {
		e.Group = limitedQueue
	}
	return e
}
