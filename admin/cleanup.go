package admin

import (
	"cmp"
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// Forever is the retention period that switches deletion off.
const Forever time.Duration = -1

// Retention is how long things are kept. It is stored in the database, and every live
// subscriber enforces it.
type Retention struct {
	// Messages counts from the publish, and applies only to messages that every matching
	// subscription has finished. It is 7 days at first.
	Messages time.Duration
	// Inbox counts from the handling. A duplicate that comes later runs again, so keep it
	// longer than Messages. It is 30 days at first.
	Inbox time.Duration
}

// Retention returns the stored periods.
func (a *Admin) Retention(ctx context.Context) (Retention, error) {
	var r Retention
	err := a.inspect(ctx, func(in *operator.Inspection) error {
		p, err := in.Periods(ctx)
		r = Retention{Messages: *cmp.Or(p.Messages, new(Forever)), Inbox: *cmp.Or(p.Inbox, new(Forever))}
		return err
	})
	return r, failure("read the retention", err)
}

// SetMessageRetention stores [Retention.Messages]: a period from 0 up, or Forever.
func (a *Admin) SetMessageRetention(ctx context.Context, period time.Duration) error {
	return a.setRetention(ctx, "messages", period, operator.Periods{Messages: &period})
}

// SetInboxRetention stores [Retention.Inbox]: a period from 0 up, or Forever.
func (a *Admin) SetInboxRetention(ctx context.Context, period time.Duration) error {
	return a.setRetention(ctx, "inbox", period, operator.Periods{Inbox: &period})
}

func (a *Admin) setRetention(ctx context.Context, of string, period time.Duration, periods operator.Periods) error {
	const action = "set the retention"
	if period < 0 && period != Forever {
		return failure(action, refuse(ErrInvalid, "the period %v is negative", period))
	}
	if err := a.store.SetPeriods(ctx, a.pool, periods); err != nil {
		return failure(action, err)
	}
	a.logger.Info("Set the retention", watermill.LogFields{"of": of, "period": period, "forever": period == Forever})
	return nil
}

// Cleanup says what to delete. The zero value does what automatic retention does to
// messages: it deletes the finished ones that are older than the stored period.
type Cleanup struct {
	// OlderThan, if set, takes the place of the stored periods.
	OlderThan *time.Duration
	// Dead first discards the dead letters that died that long ago. Their keys flow again.
	Dead bool
	// Unsubscribed also deletes old messages that no subscription matches.
	Unsubscribed bool
	// Inbox also deletes old inbox records.
	Inbox bool
}

// Cleaned counts what a cleanup deleted.
type Cleaned struct {
	Messages     int64 `json:"messages"`
	DeadLetters  int64 `json:"dead_letters"`
	InboxRecords int64 `json:"inbox_records"`
}

// Cleanup deletes old rows in short batches. Any number may run at once, beside live
// traffic. It never deletes a message that is ready, in flight, scheduled, retrying or
// blocked in any subscription. After an error the counts are of what was done.
func (a *Admin) Cleanup(ctx context.Context, cleanup Cleanup, options Options) (Cleaned, error) {
	var cleaned Cleaned
	err := a.cleanup(ctx, cleanup, options, &cleaned)
	if !options.DryRun && cleaned != (Cleaned{}) {
		a.logger.Info("Cleaned up", watermill.LogFields{
			"messages": cleaned.Messages, "dead_letters": cleaned.DeadLetters, "inbox_records": cleaned.InboxRecords,
		})
	}
	return cleaned, failure("clean up", err)
}

func (a *Admin) cleanup(ctx context.Context, c Cleanup, options Options, cleaned *Cleaned) error {
	if c.OlderThan != nil && *c.OlderThan < 0 {
		return refuse(ErrInvalid, "the age %v is negative", *c.OlderThan)
	}
	if err := options.check(); err != nil {
		return err
	}
	var cutoff time.Time // zero if messages are kept for ever
	err := a.inspect(ctx, func(in *operator.Inspection) error {
		stored, err := in.Periods(ctx)
		if err != nil {
			return err
		}
		age := cmp.Or(c.OlderThan, stored.Messages)
		switch {
		case c.Inbox && cmp.Or(c.OlderThan, stored.Inbox) == nil:
			return refuse(ErrInvalid, "inbox retention is off, so the age of what to delete must be given")
		case age == nil && (c.Dead || c.Unsubscribed || !c.Inbox):
			return refuse(ErrInvalid, "retention is off, so the age of what to delete must be given")
		case age != nil:
			cutoff = in.Now.Add(-*age)
		}
		return nil
	})
	if err != nil {
		return err
	}

	if c.Dead {
		search := operator.Search{State: string(Dead), FailedBefore: cutoff}
		if _, cleaned.DeadLetters, err = a.mendAll(ctx, search, a.discardDeadUnlessGone, options); err != nil {
			return err
		}
	}
	countIn := func(counter *int64) func(int64) {
		return func(deleted int64) {
			*counter += deleted
			options.report(cleaned.DeadLetters + cleaned.Messages + cleaned.InboxRecords)
		}
	}
	sweep := store.Sweep{OlderThan: c.OlderThan, Unsubscribed: c.Unsubscribed, Dry: options.DryRun, DryDead: options.DryRun && c.Dead}
	if err := a.store.SweepMessages(ctx, a.pool, sweep, countIn(&cleaned.Messages)); err != nil {
		return err
	}
	if c.Inbox {
		if err := a.store.SweepInbox(ctx, a.pool, sweep, countIn(&cleaned.InboxRecords)); err != nil {
			return err
		}
	}
	if !options.DryRun {
		_, err = a.store.PruneUniqueJobs(ctx, a.pool)
	}
	return err
}

func (a *Admin) discardDeadUnlessGone(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64, by string) (int64, error) {
	n, err := a.store.DiscardDead(ctx, pool, subscription, ids, by)
	if store.IsSubscriptionGone(err) {
		return 0, nil
	}
	return n, err
}
