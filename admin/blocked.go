package admin

import (
	"context"
	"slices"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// BlockedKey is a key whose messages wait behind a dead, retrying or scheduled one.
type BlockedKey struct {
	Ref
	// Key is "" in a serial subscription, which is blocked as a whole.
	Key string `json:"key"`
	// Waiting counts the messages behind the blocker.
	Waiting int64 `json:"waiting"`
	// Blocker is the message in their way, with only this subscription's delivery.
	Blocker Summary `json:"blocker"`
}

// BlockedKeyList is a page of blocked keys.
type BlockedKeyList struct {
	Keys []BlockedKey `json:"keys"`
	// Total counts the blocked keys on all pages.
	Total int64 `json:"total"`
	// Next is the Cursor of the next page, or 0 if this is the last.
	Next int64 `json:"next,omitempty"`
}

// BlockedKeys lists the keys that have [Blocked] messages, those with the most first. Of
// the filter, only Group, Pattern and Key may be set.
func (a *Admin) BlockedKeys(ctx context.Context, filter Filter, page Page) (BlockedKeyList, error) {
	const action = "list blocked keys"
	search, err := filter.search()
	if err == nil {
		page, err = page.resolve()
	}
	if err != nil {
		return BlockedKeyList{}, failure(action, err)
	}
	ref := Ref{filter.Group, filter.Pattern}
	if filter.Group, filter.Pattern, filter.Key = "", "", ""; !filter.empty() {
		return BlockedKeyList{}, failure(action, refuse(ErrInvalid, "blocked keys can be filtered only by group, pattern and key"))
	}
	search.Limit = page.Limit

	list := BlockedKeyList{Keys: []BlockedKey{}}
	err = a.search(ctx, func(in *operator.Inspection) error {
		if ref != (Ref{}) {
			if _, err := subscriptionsOf(ctx, in, ref); err != nil {
				return err
			}
		}
		lanes, err := in.BlockedLanes(ctx, search, page.Cursor)
		if err != nil || len(lanes) == 0 {
			return err
		}
		list.Total = lanes[0].Total
		if end := page.Cursor + int64(len(lanes)); end < list.Total {
			list.Next = end
		}
		list.Keys, err = blockedKeys(ctx, in, lanes)
		return err
	})
	return list, failure(action, err)
}

func blockedKeys(ctx context.Context, in *operator.Inspection, lanes []operator.BlockedLane) ([]BlockedKey, error) {
	ids := make([]int64, len(lanes))
	for i, lane := range lanes {
		ids[i] = lane.Head
	}
	found, err := summaries(ctx, in, ids)
	if err != nil {
		return nil, err
	}
	blockers := make(map[int64]Summary, len(found))
	for _, m := range found {
		blockers[m.ID] = m
	}
	keys := make([]BlockedKey, len(lanes))
	for i, lane := range lanes {
		ref, blocker := Ref{lane.Group, lane.Pattern}, blockers[lane.Head]
		blocker.ID = lane.Head // even if it was deleted from the log by hand
		blocker.Deliveries = slices.DeleteFunc(slices.Clone(blocker.Deliveries), func(d Delivery) bool { return d.Ref != ref })
		keys[i] = BlockedKey{Ref: ref, Key: lane.Key, Waiting: lane.Waiting, Blocker: blocker}
	}
	return keys, nil
}
