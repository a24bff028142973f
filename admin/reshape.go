package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// DeleteSubscription deletes a subscription, and returns the number of unfinished messages
// that it gave up. Like Replay, it first waits for the handlers that are running.
//
// If it is interrupted after that, the subscription stays unusable until it is called again.
//
// Stop its subscribers first: they fail until they restart, and then create it anew.
// Messages that no other subscription matches become [Unsubscribed].
func (a *Admin) DeleteSubscription(ctx context.Context, ref Ref, options Options) (unfinished int64, err error) {
	const action = "delete a subscription"
	sub, err := a.resolve(ctx, ref)
	if err != nil {
		return 0, failure(action, err)
	}
	err = a.inspect(ctx, func(in *operator.Inspection) error {
		tallies, _, err := in.Tally(ctx)
		unfinished = subscriptionStats(in.Now, sub, tallies[sub.ID], operator.Tenancy{}).Kept
		return err
	})
	if err != nil || options.DryRun {
		return unfinished, failure(action, err)
	}
	if err := a.whileVacant(ctx, sub, options, func() (bool, error) { return a.store.Unsubscribe(ctx, a.pool, sub.ID) }); err != nil {
		return 0, failure(action, err)
	}
	a.log("Deleted a subscription", sub, watermill.LogFields{"unfinished_messages": unfinished})
	return unfinished, nil
}

// Change is what to change in a subscription. A zero field stays as it is.
type Change struct {
	// Group is the new name of the consumer group.
	Group string
	// Pattern applies from the cursor on. What the subscription has admitted is still
	// delivered, and earlier messages of topics that are new to it need a Replay.
	Pattern string
	// Serial and SkipDead are the new modes. Setting SkipDead frees the keys that dead
	// letters block. Setting Serial alone is refused while there are such keys.
	Serial, SkipDead *bool
}

// ChangeSubscription changes a subscription's name or modes, keeps its cursor and its
// unfinished messages, and returns it as it then is. For a change of mode it first waits,
// like Replay, for the handlers that are running.
//
// A subscriber that starts with the old group or pattern creates a new subscription at
// the oldest message. One with the old modes is refused, as is one that is running with the
// old pattern.
func (a *Admin) ChangeSubscription(ctx context.Context, ref Ref, change Change, options Options) (Subscription, error) {
	sub, err := a.change(ctx, ref, change, options)
	return sub, failure("change a subscription", err)
}

func (a *Admin) change(ctx context.Context, ref Ref, change Change, options Options) (Subscription, error) {
	if change == (Change{}) {
		return Subscription{}, refuse(ErrInvalid, "nothing to change: give a new group, pattern or mode")
	}
	if err := invalid(Ref{change.Group, change.Pattern}.check()); err != nil {
		return Subscription{}, err
	}
	row, err := a.resolve(ctx, ref)
	if err != nil {
		return Subscription{}, err
	}
	old := subscriptionOf(row)
	sub := old
	sub.Ref = Ref{cmp.Or(change.Group, old.Group), cmp.Or(change.Pattern, old.Pattern)}
	sub.Serial, sub.SkipDead = *cmp.Or(change.Serial, &old.Serial), *cmp.Or(change.SkipDead, &old.SkipDead)
	if err := a.checkChange(ctx, row.ID, old, sub); err != nil {
		return Subscription{}, err
	}
	if options.DryRun {
		return sub, nil
	}

	switch err := a.applyChange(ctx, row, change, options); {
	case operator.IsNameTaken(err):
		return Subscription{}, nameTaken(sub.Ref)
	case operator.IsDeadInTheWay(err):
		return Subscription{}, errDeadInTheWay
	case err != nil:
		return Subscription{}, err
	case sub == old: // at most, an interrupted change was finished
		return sub, nil
	}
	a.log("Changed a subscription", row, watermill.LogFields{
		"new_consumer_group": sub.Group, "new_pattern": sub.Pattern, "serial": sub.Serial, "skip_dead": sub.SkipDead,
	})
	return sub, nil
}

// applyChange first finishes any change that was interrupted. It pauses only if it must.
func (a *Admin) applyChange(ctx context.Context, sub operator.SubscriptionRow, change Change, options Options) error {
	try := func() (bool, error) {
		return a.store.ChangeSubscription(ctx, a.pool, sub.ID, change.Group, change.Pattern, change.Serial, change.SkipDead)
	}
	if done, err := try(); done || err != nil {
		return err
	}
	return a.whileVacant(ctx, sub, options, try)
}

var errDeadInTheWay = refuse(ErrConflict, "dead letters block some keys, which cannot be merged into one order: requeue or discard them first")

func nameTaken(ref Ref) error {
	return refuse(ErrConflict, "group %q already has a subscription to %q: delete that first", ref.Group, ref.Pattern)
}

// checkChange foresees the conflicts, for a dry run and to spare a needless pause.
func (a *Admin) checkChange(ctx context.Context, id int32, old, sub Subscription) error {
	return a.inspect(ctx, func(in *operator.Inspection) error {
		others, err := in.Subscriptions(ctx, sub.Group, sub.Pattern)
		if err != nil {
			return err
		}
		if len(others) > 0 && others[0].ID != id {
			return nameTaken(sub.Ref)
		}
		if old.Serial || !sub.Serial || sub.SkipDead {
			return nil
		}
		blocking, err := in.HasBlockingDead(ctx, id)
		if blocking {
			return errDeadInTheWay
		}
		return err
	})
}

// Replay says from when a subscription receives its messages again.
type Replay struct {
	// From is the time of the earliest publish to repeat. It must be set.
	From time.Time
	// ClearInbox names an inbox consumer whose records from that time on are deleted.
	// Without it, a handler behind an inbox skips every message that it has handled.
	ClearInbox string
}

// Replayed is the outcome of a Replay.
type Replayed struct {
	// Messages counts those that the cursor was moved back over, as of just before the move.
	Messages int64 `json:"messages"`
	// InboxRecords counts those that were deleted.
	InboxRecords int64 `json:"inbox_records"`
	// InboxConsumers names everyone who had records in the inbox, for any subscription.
	InboxConsumers []string `json:"inbox_consumers"`
}

// Replay moves a subscription's cursor back, so that it receives the retained messages
// from a time on again, in key order and with fresh attempts, dead letters included.
//
// It pauses the subscription, waits until no handler is running, makes the change in
// short batches, and resumes it unless an operator has paused it. If ctx ends during the wait,
// nothing has changed. If it ends later, the subscription's workers finish the change before
// they run anything, so no handler sees half of it.
func (a *Admin) Replay(ctx context.Context, ref Ref, replay Replay, options Options) (Replayed, error) {
	replayed, err := a.replay(ctx, ref, replay, options)
	return replayed, failure("replay", err)
}

func (a *Admin) replay(ctx context.Context, ref Ref, replay Replay, options Options) (Replayed, error) {
	if replay.From.IsZero() {
		return Replayed{}, refuse(ErrInvalid, "the time to replay from is not set")
	}
	if err := invalid(wire.CheckText("the inbox consumer", replay.ClearInbox, wire.MaxKey)); err != nil {
		return Replayed{}, err
	}
	sub, err := a.resolve(ctx, ref)
	if err != nil {
		return Replayed{}, err
	}
	var extent operator.ReplayExtent
	err = a.inspect(ctx, func(in *operator.Inspection) (err error) {
		if replay.From.After(in.Now) {
			return refuse(ErrInvalid, "%s is in the future, and a replay only goes back", replay.From.Format(time.RFC3339))
		}
		extent, err = in.ReplayExtent(ctx, sub.ID, replay.From, replay.ClearInbox)
		return err
	})
	if err != nil {
		return Replayed{}, err
	}
	if replay.ClearInbox != "" && !slices.Contains(extent.Consumers, replay.ClearInbox) {
		return Replayed{}, refuse(ErrNotFound, "the inbox has no records of consumer %q, only of %q", replay.ClearInbox, extent.Consumers)
	}
	replayed := Replayed{InboxConsumers: extent.Consumers}
	if extent.First != 0 {
		replayed.Messages, replayed.InboxRecords = extent.Messages, extent.Records
	}
	switch {
	case options.DryRun:
		return replayed, nil
	case extent.First == 0: // an interrupted replay may have moved the cursor already
		return replayed, a.applyChange(ctx, sub, Change{}, options)
	}
	err = a.whileVacant(ctx, sub, options, func() (done bool, err error) {
		replayed.InboxRecords, done, err = a.store.Rewind(ctx, a.pool, sub.ID, extent.First, replay.ClearInbox, replay.From)
		return done, err
	})
	if err != nil {
		return Replayed{}, err
	}
	a.log("Replaying a subscription", sub, watermill.LogFields{"from": replay.From, "messages": replayed.Messages, "inbox_records": replayed.InboxRecords})
	return replayed, nil
}
