package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// unwindTime is how long a handler whose context was cancelled has to return before its
// message is settled without it.
const unwindTime = 500 * time.Millisecond

var errNacked = errors.New("nacked; add retrymw to record the handler's error")

// outcome is how a run ended: acked, failed, or with neither, released.
type outcome struct {
	acked   bool
	failure *wire.Failure
}

// startSlots starts a goroutine for each message that could run and has none. The
// caller holds w.mu.
func (w *Worker) startSlots() {
	for w.starting < w.lease.held.Ready() && w.busy < w.config.Concurrency {
		w.starting++
		w.busy++
		w.slots.Go(w.slot)
	}
}

// slot delivers one message after another while any is ready.
func (w *Worker) slot() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.starting--
	r := new(run)
	w.runs[r] = struct{}{}
	defer delete(w.runs, r)
	for now := time.Now(); ; {
		l := w.lease
		// A process that was frozen can get here before the lease's timer fires.
		if !l.valid(now) || l.ctx.Err() != nil || w.Stopping() {
			break
		}
		item := l.held.Next(now)
		if item == nil {
			break
		}
		ctx := l.ctx
		d := &handling.Delivery{
			Source: w.source, Row: &item.Claimed, Queued: item.Queued(now),
			Fence: store.Fence{Subscription: w.sub.ID, Message: item.ID, Lease: l.id, Claim: item.Claim},
		}
		r.delivery, r.since = d, now

		w.mu.Unlock()
		result := w.deliver(ctx, d)
		w.mu.Lock()

		now = time.Now()
		settle(now, l.held, item, result)
		if l.held.Settled() == 1 || l.held.Urgent() {
			signal(w.kick)
		}
	}
	w.busy--
}

func settle(now time.Time, held *scheduler.Scheduler, item *scheduler.Item, result outcome) {
	switch {
	case result.acked:
		held.Ack(now, item)
	case result.failure != nil:
		held.Fail(now, item, *result.failure)
	default:
		held.Release(now, item)
	}
}

// deliver hands a message out and waits until it is settled.
func (w *Worker) deliver(ctx context.Context, d *handling.Delivery) outcome {
	if d.Row.Withdrawn {
		return outcome{}
	}
	limit := d.Limit(w.config.MaxAttempts)
	if limit > 0 && w.queue {
		limit++ // a job's own middleware goes first, since it has hooks to call
	}
	if verdict := d.Begin(ctx, limit); ctx.Err() != nil {
		return outcome{}
	} else if verdict != nil {
		return w.fail(d, *verdict)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d.Context = ctx
	if w.queue {
		// A cancelled job keeps its key and its place until it returns.
		d.Context = d.Cancellable(ctx)
	}
	msg, err := newMessage(handling.With(d.Context, d), d.Row)
	if err != nil {
		return w.fail(d, d.Judge(outbox.Permanent(err), w.config.MaxAttempts, w.config.Backoff))
	}
	d.Message = msg

	// From here on the message is the handler's: only its Ack and Nack are safe to use.
	if !w.handOut(d) {
		return outcome{}
	}
	if limit := w.config.HandlerTimeout; limit > 0 {
		defer time.AfterFunc(limit, func() { cancel(handling.ErrTimeout) }).Stop()
	}
	reason := errNacked
	if awaitAck(ctx, msg) {
		if reason = d.ConfirmAck(ctx, unwindTime); reason == nil {
			return outcome{acked: true}
		}
	}

	cause, policy := context.Cause(ctx), d.Policy()
	switch {
	case d.Verdict() != nil:
		return w.fail(d, *d.Verdict())
	case errors.Is(cause, handling.ErrTimeout):
		return w.fail(d, d.Judge(cause, policy.MaxAttempts, policy.Backoff))
	case d.Cancelled():
		return outcome{}
	case errors.Is(cause, handling.ErrLeaseLost):
		return w.fail(d, handling.Lapsed())
	case cause != nil || w.Stopping():
		// The shutdown is the likely reason, and not the message's fault.
		return outcome{}
	default:
		return w.fail(d, d.Judge(reason, policy.MaxAttempts, policy.Backoff))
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

func (w *Worker) fail(d *handling.Delivery, verdict handling.Verdict) outcome {
	switch {
	case verdict.Dead && w.temporary():
		w.logger.Error("Message is dropped, as a temporary subscription keeps no dead letters", errors.New(verdict.Error), d.LogFields())
		return outcome{acked: true}
	case verdict.Dead:
		w.logger.Error("Message is a dead letter", errors.New(verdict.Error), d.LogFields())
	}
	return outcome{failure: &verdict}
}

func newMessage(ctx context.Context, row *wire.Claimed) (*message.Message, error) {
	if row.Missing {
		return nil, fmt.Errorf("message %d is no longer in the log", row.ID)
	}
	msg := message.NewMessageWithContext(ctx, row.UUID, row.Payload)
	if row.Metadata != nil {
		if err := json.Unmarshal(row.Metadata, &msg.Metadata); err != nil {
			return nil, fmt.Errorf("the stored metadata is not an object of strings: %w", err)
		}
	}
	if row.Key != "" {
		outbox.SetKey(msg, row.Key)
	}
	return msg, nil
}
