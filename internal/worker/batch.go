package worker

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// carrierOf returns the delivery that takes a batch through the Router. It has the facts that the members share.
func (w *Worker) carrierOf(members []*handling.Delivery) *handling.Delivery {
	first := members[0]
	c := &handling.Delivery{
		Source: w.source, Batch: handling.NewBatch(members, w.config.Serial), Fence: first.Fence,
		Row: &wire.Claimed{Topic: first.Row.Topic, StartBy: first.Row.StartBy},
	}
	for _, d := range members {
		c.Fence.Claim = max(c.Fence.Claim, d.Fence.Claim)
		if d.Row.Topic != first.Row.Topic {
			c.Row.Topic = ""
		}
		if by := d.Row.StartBy; !by.IsZero() && (c.Row.StartBy.IsZero() || by.Before(c.Row.StartBy)) {
			c.Row.StartBy = by
		}
	}
	return c
}

// deliverBatch hands a batch out, waits until it is settled, and fills in its members' outcomes.
func (w *Worker) deliverBatch(ctx context.Context, c *handling.Delivery, outcomes []scheduler.Outcome) {
	b, all := c.Batch, c.Batch.Members()
	if len(all) == 1 {
		if outcome, runs := w.admit(ctx, all[0]); !runs {
			outcomes[0] = outcome
			return
		}
	} else {
		// Whatever is wrong with a message shows when it runs alone.
		b.LeaveOut(func(d *handling.Delivery) bool { return d.Row.Withdrawn || d.Unpack() != nil })
		b.Begin(ctx, w.limit)
	}
	var end ending
	if len(b.Members()) > 0 {
		c.Message = message.NewMessage(watermill.NewUUID(), nil)
		if end = w.run(ctx, c); !end.began {
			return
		}
	}

	// A failure that the worker has caused, or a cancel, is no reason to search for a culprit.
	released := end.interrupted() || (end.err != nil && w.Stopping())
	if end.err != nil && end.timedOut() {
		end.err = end.cause
	}
	fates := b.Fates(end.err, c.CommittedBy.Load() != 0)
	for i, f := range fates {
		o := scheduler.Outcome{Most: f.Most}
		switch {
		case f.Done:
			o.Acked = true
		case f.Err != nil, f.Seen && released:
			o = w.judge(f.Delivery, ending{cause: end.cause, err: f.Err})
		case f.Seen && !f.Row.StartBy.IsZero(): // a rate must allow another start
		default:
			o.Again = !f.Cancelled()
		}
		outcomes[i] = o
	}
}

// stopBatch cancels the run of a batch that has any of these jobs, and reports whether that is news.
// The other jobs then run again in smaller batches, so that a stream of cancels cannot starve them.
func stopBatch(c *handling.Delivery, cancelled []int64) (news bool) {
	for _, d := range c.Batch.Members() {
		if _, found := slices.BinarySearch(cancelled, d.Row.ID); found && d.Cancel() {
			c.Cancel()
			news = true
		}
	}
	return news
}
