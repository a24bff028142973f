package admin

import (
	"context"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// A message that no subscription matches has no delivery to change, and yet runs once one appears.

// unsubscribed is the search for one that a filter names. It is false if the filter names no
// messages, or asks for what such a message cannot be.
func (f Filter) unsubscribed() (operator.Search, bool) {
	search := operator.Search{
		IDs: f.IDs, Topic: f.Topic, Key: f.Key, UUID: f.UUID, Tenant: f.Tenant, Forgiving: f.AsListed,
		State: string(Unsubscribed), Jobs: f.Group == store.JobGroup, Limit: 1,
	}
	named := len(f.IDs) > 0 || f.Topic+f.Key+f.UUID+f.Tenant != ""
	return search, named && f.Pattern+f.Error == "" && (f.Group == "" || f.Group == store.JobGroup)
}

func (a *Admin) find(ctx context.Context, search operator.Search) (ids []int64, err error) {
	err = a.inspect(ctx, func(in *operator.Inspection) (err error) {
		ids, err = in.Find(ctx, search)
		return err
	})
	return ids, err
}

// namesUnqueued reports whether a filter names jobs whose queue has had no worker. It refuses one
// that also selects messages in a subscription.
func (a *Admin) namesUnqueued(ctx context.Context, filter Filter, subscribed operator.Search) (bool, error) {
	search, ok := filter.unsubscribed()
	if !ok || filter.State != "" {
		return false, nil
	}
	search.Jobs = true
	if ids, err := a.find(ctx, search); err != nil || len(ids) == 0 {
		return false, err
	}
	_, others, err := a.mendAll(ctx, subscribed, nil, Options{DryRun: true})
	if err == nil && others > 0 {
		err = refuse(ErrInvalid,
			"this selects messages of a subscription, and jobs whose queue has had no worker: name the subscription, or the jobs' topic")
	}
	return true, err
}

// explainNothing returns an error if a change found nothing to do because no subscription matches
// the messages that it named.
func (a *Admin) explainNothing(ctx context.Context, filter Filter) error {
	search, ok := filter.unsubscribed()
	if !ok {
		return nil
	}
	ids, err := a.find(ctx, search)
	if len(ids) > 0 {
		return refuse(ErrConflict, "nothing was changed, as message %d has no subscription yet: create one that matches its topic, and try again", ids[0])
	}
	return err
}
