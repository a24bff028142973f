package worker

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// unwindTime is how long a handler whose context was cancelled has to return before its
// message is settled without it.
const unwindTime = 500 * time.Millisecond

// deliver hands a message out and waits until it is settled.
func (w *Worker) deliver(ctx context.Context, d *handling.Delivery) scheduler.Outcome {
	if outcome, runs := w.admit(ctx, d); !runs {
		return outcome
	}
	switch end := w.run(ctx, d); {
	case !end.began:
		return scheduler.Outcome{}
	case end.err == nil:
		return scheduler.Outcome{Acked: true}
	default:
		return w.judge(d, end)
	}
}

// admit makes the delivery's message, or returns the outcome of one that must not run now.
func (w *Worker) admit(ctx context.Context, d *handling.Delivery) (_ scheduler.Outcome, runs bool) {
	if d.Row.Withdrawn {
		return scheduler.Outcome{}, false
	}
	if verdict := d.Begin(ctx, w.limit(d)); ctx.Err() != nil {
		return scheduler.Outcome{}, false
	} else if verdict != nil {
		return w.fail(d, *verdict), false
	}
	if err := d.Unpack(); err != nil {
		return w.fail(d, d.Judge(outbox.Permanent(err), w.config.MaxAttempts, w.config.Backoff)), false
	}
	return scheduler.Outcome{}, true
}

func (w *Worker) limit(d *handling.Delivery) int {
	limit := d.Limit(w.config.MaxAttempts)
	if limit > 0 && w.queue {
		limit++ // a job's own middleware goes first, since it has hooks to call
	}
	return limit
}

// ending is how a run ended.
type ending struct {
	began bool
	err   error // why it was not acked
	cause error // why the worker cancelled it, if it did
}

func (e ending) timedOut() bool    { return errors.Is(e.cause, handling.ErrTimeout) }
func (e ending) interrupted() bool { return e.cause != nil && !e.timedOut() }

// run hands out the delivery's message, and waits for its Ack or Nack.
func (w *Worker) run(ctx context.Context, d *handling.Delivery) ending {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d.Context = ctx
	if w.queue {
		// A cancelled job keeps its key and its place until it returns.
		d.Context = d.Cancellable(ctx)
	}
	d.Message.SetContext(handling.With(d.Context, d))
	if d.Batch != nil {
		for _, member := range d.Batch.Members() {
			member.Context = d.Context
			member.Message.SetContext(handling.With(d.Context, member))
		}
	}

	// From here on the message is the handler's: only its Ack and Nack are safe to use.
	if !w.handOut(d) {
		return ending{}
	}
	if limit := w.config.HandlerTimeout; limit > 0 {
		defer time.AfterFunc(limit, func() { cancel(handling.ErrTimeout) }).Stop()
	}
	err := handling.ErrNacked
	if awaitAck(ctx, d.Message) {
		err = d.ConfirmAck(ctx, unwindTime)
	}
	return ending{began: true, err: err, cause: context.Cause(ctx)}
}

// judge gives the outcome of a message that did not succeed.
func (w *Worker) judge(d *handling.Delivery, end ending) scheduler.Outcome {
	switch policy := d.Policy(); {
	case d.Verdict() != nil:
		return w.fail(d, *d.Verdict())
	case end.timedOut():
		return w.fail(d, d.Judge(end.cause, policy.MaxAttempts, policy.Backoff))
	case d.Cancelled():
		return scheduler.Outcome{}
	case errors.Is(end.cause, handling.ErrLeaseLost):
		return w.fail(d, handling.Lapsed())
	case end.cause != nil || w.Stopping():
		// The shutdown is the likely reason, and not the message's fault.
		return scheduler.Outcome{}
	default:
		return w.fail(d, d.Judge(end.err, policy.MaxAttempts, policy.Backoff))
	}
}

// handOut reports whether the message was received while it could still start.
func (w *Worker) handOut(d *handling.Delivery) bool {
	var late <-chan time.Time
	if !d.Row.StartBy.IsZero() {
		left := time.Until(d.Row.StartBy)
		if left <= 0 {
			return false
		}
		late = time.After(left)
	}
	select {
	case w.out <- d.Message:
		return true
	case <-late:
	case <-d.Context.Done():
	case <-w.ctx.Done():
	}
	return false
}

// awaitAck reports whether the message was acked. If not, it has been nacked.
func awaitAck(ctx context.Context, msg *message.Message) bool {
	select {
	case <-msg.Acked():
		return true
	case <-msg.Nacked():
		return false
	case <-ctx.Done():
	}
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-time.After(unwindTime):
	}
	// Nack returns false only after an Ack. It also frees decorators that wait for either.
	return !msg.Nack()
}

func (w *Worker) fail(d *handling.Delivery, verdict handling.Verdict) scheduler.Outcome {
	switch {
	case verdict.Dead && w.temporary():
		w.logger.Error("Message is dropped, as a temporary subscription keeps no dead letters", errors.New(verdict.Error), d.LogFields())
		return scheduler.Outcome{Acked: true}
	case verdict.Dead && verdict.OfEndpoint():
		w.logger.Info("Message is a dead letter", d.LogFields().Add(watermill.LogFields{"error": verdict.Error}))
	case verdict.Dead:
		w.logger.Error("Message is a dead letter", errors.New(verdict.Error), d.LogFields())
	}
	return scheduler.Outcome{Failure: &verdict}
}
