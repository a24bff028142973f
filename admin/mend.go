package admin

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// mendBatch is how many deliveries change under one hold of a subscription's lock.
const mendBatch = 1000

// Requeue gives the dead letters that a filter selects a full set of attempts, and
// returns how many. One that blocks its key stays first in it. One that did not block
// joins the end of its key, and several of those keep their publish order.
//
// Like Discard and RunNow, it works in short batches. After an error the count is of
// what was done, and calling it again does the rest.
func (a *Admin) Requeue(ctx context.Context, filter Filter, options Options) (int64, error) {
	n, err := a.mend(ctx, filter, options, mending{
		past: "Requeued", states: []State{Dead},
		narrow: func(s *operator.Search) { s.State, s.Ascending = string(Dead), true },
		apply:  a.store.Requeue,
	})
	return n, failure("requeue", err)
}

// Discard drops the messages that a filter selects from one subscription, frees their
// keys, and returns how many. They stay in the log, for other subscriptions and for
// Replay. Messages in flight are left alone. If the filter selects messages in several
// subscriptions, it fails with ErrInvalid and changes nothing.
func (a *Admin) Discard(ctx context.Context, filter Filter, options Options) (int64, error) {
	apply := a.store.Discard
	if filter.State == Dead {
		apply = a.store.DiscardDead
	}
	n, err := a.mend(ctx, filter, options, mending{
		past: "Discarded", states: []State{Dead, Ready, Scheduled, Retrying, Blocked}, single: true,
		// The order stays newest first, so a key is freed only after the rest of it is gone.
		narrow: func(s *operator.Search) { s.Unleased = true },
		apply:  apply,
	})
	return n, failure("discard", err)
}

// RunNow ends the delay or backoff of the messages that a filter selects, and returns how
// many. Each still waits for the earlier messages of its key.
func (a *Admin) RunNow(ctx context.Context, filter Filter, options Options) (int64, error) {
	n, err := a.mend(ctx, filter, options, mending{
		past: "Made due", states: []State{Scheduled, Retrying, Blocked},
		narrow: func(s *operator.Search) { s.Unleased, s.NotDue = true, true },
		apply:  a.store.RunNow,
	})
	return n, failure("run now", err)
}

// mending is one kind of change to deliveries.
type mending struct {
	past   string  // the verb for the log
	states []State // those that a filter may ask for
	single bool    // it may touch only one subscription
	narrow func(*operator.Search)
	apply  operator.Mend
}

func (a *Admin) mend(ctx context.Context, filter Filter, options Options, m mending) (int64, error) {
	search, err := filter.search()
	switch {
	case err != nil:
		return 0, err
	case filter.empty() && !filter.All:
		return 0, refuse(ErrInvalid, "nothing is selected: give ids, a filter, or All (the command's --all)")
	case filter.State != "" && !slices.Contains(m.states, filter.State):
		return 0, refuse(ErrInvalid, "state %q is not one of %v, to which this applies", filter.State, m.states)
	}
	m.narrow(&search)

	subs, err := a.affected(ctx, search)
	if err != nil {
		return 0, err
	}
	if m.single && len(subs) > 1 {
		return 0, refuse(ErrInvalid, "this selects messages in %d subscriptions (%s): name one by its group and pattern", len(subs), names(subs))
	}
	var total int64
	for _, sub := range subs {
		before := total
		err := a.mendSubscription(ctx, sub, search, m.apply, options, &total)
		if total > before && !options.DryRun {
			a.log(m.past+" messages", sub, watermill.LogFields{"messages": total - before})
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// affected lists the subscriptions in which a search finds anything.
func (a *Admin) affected(ctx context.Context, search operator.Search) (affected []operator.SubscriptionRow, err error) {
	err = a.inspect(ctx, func(in *operator.Inspection) error {
		subs, err := subscriptionsOf(ctx, in, Ref{search.Group, search.Pattern})
		if err != nil {
			return err
		}
		for _, sub := range subs {
			search.Subscription, search.Limit = sub.ID, 1
			ids, err := in.Find(ctx, search)
			if err != nil {
				return err
			}
			if len(ids) > 0 {
				affected = append(affected, sub)
			}
		}
		return nil
	})
	return affected, err
}

// mendSubscription walks the ids once, so a message that dies again is not requeued again.
// It finds each batch without the lock, and apply checks it again under the lock.
func (a *Admin) mendSubscription(
	ctx context.Context, sub operator.SubscriptionRow, search operator.Search, apply operator.Mend, options Options, total *int64,
) error {
	search.Subscription, search.Limit = sub.ID, mendBatch
	for {
		var ids []int64
		err := a.inspect(ctx, func(in *operator.Inspection) (err error) {
			ids, err = in.Find(ctx, search)
			return err
		})
		if err != nil || len(ids) == 0 {
			return err
		}
		changed := int64(len(ids))
		if !options.DryRun {
			if changed, err = apply(ctx, a.pool, sub.ID, ids); err != nil {
				return err
			}
		}
		*total += changed
		options.report(*total)
		if len(ids) < mendBatch {
			return nil
		}
		if search.Ascending {
			search.After = ids[len(ids)-1]
		} else {
			search.Before = ids[len(ids)-1]
		}
	}
}
