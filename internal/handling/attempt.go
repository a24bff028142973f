package handling

import (
	"context"
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// markPause is the wait of a message whose last attempt could not be marked.
const markPause = time.Second

// Attempt counts this run, from 1.
func (d *Delivery) Attempt() int { return d.Row.Attempts - int(d.refunded.Load()) + 1 }

// Limit is the message's own, or else maxAttempts. A negative one is none.
func (d *Delivery) Limit(maxAttempts int) int {
	if d.Row.MaxAttempts > 0 {
		return d.Row.MaxAttempts
	}
	return maxAttempts
}

func (d *Delivery) isLast(limit int) bool { return limit >= 0 && d.Attempt() >= limit }

// Begin is called before the run by whoever knows a Limit on its attempts: the subscriber, and then
// any middleware, whose word replaces the earlier. It marks a last attempt in the database, as
// attempts.sql explains. It returns a verdict if the message must not run now.
func (d *Delivery) Begin(ctx context.Context, limit int) *Verdict {
	if marked := int(d.markedUnder.Load()); d.Source.Mark != nil && marked != limit && (marked != 0 || d.isLast(limit)) {
		spent, err := d.Source.Mark(ctx, d.Fence, limit)
		if err != nil {
			return &Verdict{Delay: markPause, Error: wire.CleanError("the start of its last attempt could not be stored: " + err.Error())}
		}
		d.markedUnder.Store(int64(limit))
		d.refunded.Store(int64(d.Row.Attempts - spent))
	}
	if spent := d.Attempt() - 1; d.Row.Culprit() && limit >= 0 && spent >= limit {
		which := fmt.Sprintf("the last of %d attempts", spent)
		if spent == 1 {
			which = "its only attempt"
		}
		return &Verdict{Dead: true, Error: "lease expired on " + which + ": its worker crashed, froze or lost the database, so it may have run, in part or in full"}
	}
	return nil
}

// Lapsed is the verdict on a run that its worker broke off because it could not renew the lease.
func Lapsed() Verdict {
	return Verdict{Spend: true, Lapsed: true, Error: "lease expired: the worker could not renew it, and broke off the run"}
}
