package admin

import (
	"context"
	"slices"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// mendBatch is how many deliveries change under one hold of a subscription's lock.
const mendBatch = 1000

// visitor takes up to mendBatch messages of a subscription.
type visitor func(subscription int32, ids []int64) error

// walk passes once over the unfinished messages that a search selects, so one that dies again is
// not requeued again. Those that have yet to be admitted come first, as they are the newest.
func (a *Admin) walk(ctx context.Context, search operator.Search, visit visitor) error {
	newest, err := a.store.NewestMessage(ctx, a.pool)
	if err != nil {
		return err
	}
	search.Before = newest + 1

	var behind []int32
	err = a.inspect(ctx, func(in *operator.Inspection) (err error) {
		behind, err = in.WithUnread(ctx, search)
		return err
	})
	if err != nil {
		return err
	}
	for _, subscription := range behind {
		if err := a.walkUnread(ctx, search, subscription, visit); err != nil {
			return err
		}
	}
	return a.walkDeliveries(ctx, search, visit)
}

func (a *Admin) walkUnread(ctx context.Context, search operator.Search, subscription int32, visit visitor) error {
	search.Subscription, search.Unread = subscription, true
	return a.walkFound(ctx, search, visit)
}

// walkFound visits all that a search finds, newest first.
func (a *Admin) walkFound(ctx context.Context, search operator.Search, visit visitor) error {
	search.Limit = mendBatch
	for rest := &search; rest != nil; {
		var found []int64
		err := a.inspect(ctx, func(in *operator.Inspection) (err error) {
			found, rest, err = in.WalkLog(ctx, *rest)
			return err
		})
		if err != nil {
			return err
		}
		for ids := range slices.Chunk(found, mendBatch) {
			if err := visit(search.Subscription, ids); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Admin) walkDeliveries(ctx context.Context, search operator.Search, visit visitor) error {
	for rest := &search; rest != nil; {
		var found []operator.Batch
		err := a.inspect(ctx, func(in *operator.Inspection) (err error) {
			found, rest, err = in.Walk(ctx, *rest)
			return err
		})
		if err != nil {
			return err
		}
		for _, batch := range found {
			for ids := range slices.Chunk(batch.IDs, mendBatch) {
				if err := visit(batch.Subscription, ids); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
