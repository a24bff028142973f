package admin

import (
	"context"
	"time"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// Match is an unfinished message that [Admin.Select] has found.
type Match struct {
	ID int64
	// FailedAt is as in [Delivery]. If it is later at a second look, the message has run meanwhile.
	FailedAt time.Time
}

// Select calls visit with all the unfinished messages that a filter selects, up to 1,000 of one
// subscription at a time. It is for a tool that asks before it makes a change, and must then keep
// to what it showed. The Ref of [Unsubscribed] messages is zero, and only that state finds them.
//
// visit may change the messages that it is given. They come in the order that keeps their keys
// in order: dead letters oldest first, and otherwise newest first. An error from visit ends the
// walk, and is returned as it is.
func (a *Admin) Select(ctx context.Context, filter Filter, visit func(Ref, []Match) error) error {
	var visitErr error
	err := a.selectAll(ctx, filter, func(ref Ref, matches []Match) error {
		visitErr = visit(ref, matches)
		return visitErr
	})
	if visitErr != nil {
		return visitErr
	}
	return failure("select", err)
}

func (a *Admin) selectAll(ctx context.Context, filter Filter, visit func(Ref, []Match) error) error {
	search, err := filter.change(unfinishedStates)
	if err != nil {
		return err
	}
	search.Ascending = filter.State == Dead

	refs := map[int32]Ref{0: {}}
	err = a.inspect(ctx, func(in *operator.Inspection) error {
		subs, err := subscriptionsOf(ctx, in, Ref{filter.Group, filter.Pattern})
		for _, sub := range subs {
			refs[sub.ID] = Ref{sub.Group, sub.Pattern}
		}
		return err
	})
	if err != nil {
		return err
	}
	walk := a.walk
	if filter.State == Unsubscribed {
		walk = a.walkFound
	}
	return walk(ctx, search, func(subscription int32, ids []int64) error {
		ref, known := refs[subscription]
		if !known {
			return nil // it is newer than the walk
		}
		failedAt, err := a.store.FailedAt(ctx, a.pool, subscription, ids)
		if err != nil {
			return err
		}
		matches := make([]Match, len(ids))
		for i, id := range ids {
			matches[i] = Match{ID: id, FailedAt: failedAt[i]}
		}
		return visit(ref, matches)
	})
}
