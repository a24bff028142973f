package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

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
//
// A job whose queue has had no worker is in no subscription. It is discarded all the same
// if the filter names it by id, UUID, key, tenant or topic, and sets no state.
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
	search, err := filter.change(m.states)
	if err = cmp.Or(err, options.check()); err != nil {
		return 0, err
	}
	m.narrow(&search)

	if m.single {
		switch unqueued, err := a.namesUnqueued(ctx, filter, search); {
		case err != nil:
			return 0, err
		case unqueued:
			return a.endJobs(ctx, search, Discarded, options)
		}
	}
	total, err := a.mendSubscriptions(ctx, search, options, m)
	if total == 0 && err == nil && filter.State != Dead && !slices.Equal(m.states, []State{Dead}) {
		err = a.explainNothing(ctx, filter)
	}
	return total, err
}

func (a *Admin) mendSubscriptions(ctx context.Context, search operator.Search, options Options, m mending) (int64, error) {
	var subs []operator.SubscriptionRow
	err := a.inspect(ctx, func(in *operator.Inspection) (err error) {
		subs, err = subscriptionsOf(ctx, in, Ref{search.Group, search.Pattern})
		return err
	})
	if err != nil {
		return 0, err
	}
	if m.single && len(subs) > 1 {
		if subs, err = a.affected(ctx, search, subs); err != nil || len(subs) == 0 {
			return 0, err
		}
		if len(subs) > 1 {
			return 0, refuse(ErrInvalid, "this selects messages in %d subscriptions (%s): name one by its group and pattern", len(subs), names(subs))
		}
	}
	if m.single && len(subs) == 1 {
		search.Subscription = subs[0].ID
	}

	changed, total, err := a.mendAll(ctx, search, m.apply, options)
	for _, sub := range subs {
		if changed[sub.ID] > 0 && !options.DryRun {
			a.log(m.past+" messages", sub, watermill.LogFields{"messages": changed[sub.ID]})
		}
	}
	return total, err
}

// affected narrows subscriptions to those in which a search finds anything.
func (a *Admin) affected(ctx context.Context, search operator.Search, subs []operator.SubscriptionRow) ([]operator.SubscriptionRow, error) {
	found, _, err := a.mendAll(ctx, search, nil, Options{DryRun: true})
	return slices.DeleteFunc(subs, func(sub operator.SubscriptionRow) bool { return found[sub.ID] == 0 }), err
}

// mendAll applies a change to what a search selects, and counts it by subscription and in all. It
// finds each batch without the lock, and apply checks it again under the lock.
func (a *Admin) mendAll(
	ctx context.Context, search operator.Search, apply operator.Mend, options Options,
) (changed map[int32]int64, total int64, err error) {
	changed = map[int32]int64{}
	err = a.walk(ctx, search, func(subscription int32, ids []int64) (err error) {
		n := int64(len(ids))
		if !options.DryRun {
			if n, err = apply(ctx, a.pool, subscription, ids, options.By); err != nil {
				return err
			}
		}
		changed[subscription] += n
		total += n
		options.report(total)
		return nil
	})
	return changed, total, err
}
