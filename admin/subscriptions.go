package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// Ref names a subscription. In a request, Pattern may be empty if the group has only one.
type Ref struct {
	// Group is the consumer group.
	Group string `json:"group"`
	// Pattern is the topic or pattern that was given to Subscribe.
	Pattern string `json:"pattern"`
}

func (r Ref) check() error {
	return errors.Join(wire.CheckText("the group", r.Group, wire.MaxGroup), wire.CheckText("the pattern", r.Pattern, wire.MaxTopic))
}

// Subscription is a consumer group's interest in a topic or pattern.
type Subscription struct {
	Ref
	// Serial and SkipDead are the modes of the same names in the subscriber's Config.
	Serial    bool      `json:"serial"`
	SkipDead  bool      `json:"skip_dead"`
	Paused    bool      `json:"paused"`
	CreatedAt time.Time `json:"created_at"`
	// Temporary is true if it ends with its worker. Its group's name has a random suffix.
	Temporary bool `json:"temporary,omitempty"`
	// Limits are those in force: the Declared ones of its workers, under an operator's overrides.
	Limits   Limits `json:"limits,omitzero"`
	Declared Limits `json:"declared_limits,omitzero"`
}

func subscriptionOf(row operator.SubscriptionRow) Subscription {
	return Subscription{
		Ref: Ref{row.Group, row.Pattern}, Serial: row.Serial, SkipDead: !row.DeadBlocks, Paused: row.Paused, CreatedAt: row.CreatedAt,
		Temporary: row.Temporary, Limits: limitsOf(row.Declared, row.Overrides), Declared: limitsOf(row.Declared, limits.Stored{}),
	}
}

// Subscriptions lists every subscription, in order of group and pattern.
func (a *Admin) Subscriptions(ctx context.Context) ([]Subscription, error) {
	subs := []Subscription{}
	err := a.inspect(ctx, func(in *operator.Inspection) error {
		rows, err := in.Subscriptions(ctx, "", "")
		for _, row := range rows {
			subs = append(subs, subscriptionOf(row))
		}
		return err
	})
	return subs, failure("list subscriptions", err)
}

// Pause stops a subscription's workers from taking messages, and returns without waiting
// for them. Each gives back what it has not started when it next calls the database,
// and running handlers finish. Publishing goes on, and its messages are kept.
func (a *Admin) Pause(ctx context.Context, ref Ref) (Subscription, error) {
	sub, err := a.setPaused(ctx, ref, true, "Paused a subscription")
	return sub, failure("pause", err)
}

// Resume ends a pause.
func (a *Admin) Resume(ctx context.Context, ref Ref) (Subscription, error) {
	sub, err := a.setPaused(ctx, ref, false, "Resumed a subscription")
	return sub, failure("resume", err)
}

func (a *Admin) setPaused(ctx context.Context, ref Ref, paused bool, event string) (Subscription, error) {
	sub, err := a.resolve(ctx, ref)
	if err != nil {
		return Subscription{}, err
	}
	changed, err := a.store.SetPaused(ctx, a.pool, sub.ID, paused)
	if err != nil {
		return Subscription{}, err
	}
	if changed {
		a.log(event, sub, nil)
	}
	sub.Paused = paused
	return subscriptionOf(sub), nil
}

// resolve returns the one subscription that ref names.
func (a *Admin) resolve(ctx context.Context, ref Ref) (sub operator.SubscriptionRow, err error) {
	if ref.Group == "" {
		return sub, refuse(ErrInvalid, "the group is empty")
	}
	if err := invalid(ref.check()); err != nil {
		return sub, err
	}
	err = a.inspect(ctx, func(in *operator.Inspection) error {
		subs, err := subscriptionsOf(ctx, in, ref)
		if err != nil {
			return err
		}
		if len(subs) > 1 {
			return refuse(ErrInvalid, "the group has %d subscriptions (%s): name one by its pattern", len(subs), names(subs))
		}
		sub = subs[0]
		return nil
	})
	return sub, err
}

// subscriptionsOf lists those that agree with the fields that ref sets. A name that fits
// none is an error, so that a slip of the keyboard does not look like good news.
func subscriptionsOf(ctx context.Context, in *operator.Inspection, ref Ref) ([]operator.SubscriptionRow, error) {
	subs, err := in.Subscriptions(ctx, ref.Group, ref.Pattern)
	switch {
	case err != nil || len(subs) > 0 || ref == Ref{}:
		return subs, err
	case ref.Pattern == "":
		return nil, refuse(ErrNotFound, "group %q has no subscription", ref.Group)
	case ref.Group == "":
		return nil, refuse(ErrNotFound, "no subscription has the pattern %q", ref.Pattern)
	default:
		return nil, refuse(ErrNotFound, "group %q has no subscription to %q", ref.Group, ref.Pattern)
	}
}

// names lists the first few subscriptions, for an error.
func names(subs []operator.SubscriptionRow) string {
	const most = 5
	var list []string
	for _, sub := range subs[:min(len(subs), most)] {
		list = append(list, fmt.Sprintf("%q to %q", sub.Group, sub.Pattern))
	}
	if len(subs) > most {
		list = append(list, "...")
	}
	return strings.Join(list, ", ")
}

func (a *Admin) log(event string, sub operator.SubscriptionRow, fields watermill.LogFields) {
	a.logger.Info(event, watermill.LogFields{"consumer_group": sub.Group, "pattern": sub.Pattern}.Add(fields))
}
