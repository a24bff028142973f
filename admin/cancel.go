package admin

import (
	"cmp"
	"context"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// Cancel ends the unfinished jobs that a filter selects, in any state and any queue, and returns
// how many. It frees their keys and unique keys, and needs no worker. The filter selects as in List.
//
// A running job's context ends, and its transaction cannot commit. One that is committing at that
// moment may still succeed.
//
// Only jobs can be cancelled. It fails with ErrInvalid, and changes nothing, if one of the ids is
// an event's, or if the filter names only events. Use Discard for those.
func (a *Admin) Cancel(ctx context.Context, filter Filter, options Options) (int64, error) {
	const action = "cancel"
	filter.AsListed = true
	search, err := filter.change(unfinishedStates)
	if err = cmp.Or(err, options.check()); err == nil {
		err = a.inspect(ctx, func(in *operator.Inspection) error { return checkJobs(ctx, in, filter) })
	}
	if err != nil {
		return 0, failure(action, err)
	}
	n, err := a.endJobs(ctx, search, Cancelled, options)
	return n, failure(action, err)
}

// checkJobs refuses a filter that is about events, or about a queue that has no subscription.
func checkJobs(ctx context.Context, in *operator.Inspection, f Filter) error {
	const advice = "only jobs can be cancelled, so use Discard (the command's discard)"
	if f.Group != "" && f.Group != store.JobGroup {
		return refuse(ErrInvalid, "jobs run in group %q, not in %q: %s", store.JobGroup, f.Group, advice)
	}
	if f.Pattern != "" {
		if _, err := subscriptionsOf(ctx, in, Ref{store.JobGroup, f.Pattern}); err != nil {
			return err
		}
	}
	if len(f.IDs) == 0 && f.Topic+f.Key+f.UUID == "" {
		return nil
	}
	named := operator.Search{IDs: f.IDs, Topic: f.Topic, Key: f.Key, UUID: f.UUID, Forgiving: true, Limit: 1}
	events, jobs := named, named
	events.Events, jobs.Jobs = true, true
	event, err := in.Find(ctx, events)
	if err != nil || len(event) == 0 {
		return err
	}
	if len(f.IDs) == 0 {
		if job, err := in.Find(ctx, jobs); err != nil || len(job) > 0 {
			return err
		}
	}
	return refuse(ErrInvalid, "message %d is an event: %s", event[0], advice)
}

// endJobs gives an outcome to the jobs that a search selects. Those whose queue has had no worker
// come first, so that none is missed if one starts meanwhile.
func (a *Admin) endJobs(ctx context.Context, search operator.Search, outcome Outcome, options Options) (total int64, err error) {
	end := func(_ int32, ids []int64) (err error) {
		n := int64(len(ids))
		if !options.DryRun {
			if n, err = a.store.EndJobs(ctx, a.pool, ids, string(outcome), options.By); err != nil {
				return err
			}
		}
		total += n
		options.report(total)
		return nil
	}
	search.Jobs, search.Group = true, store.JobGroup
	state := State(search.State)
	if (state == "" || state == Unsubscribed) && search.Pattern == "" {
		unqueued := search
		unqueued.State = string(Unsubscribed)
		if state == Unsubscribed || outcome == Discarded {
			unqueued.Group = "" // no other group has them either
		}
		err = a.walkFound(ctx, unqueued, end)
	}
	if err == nil && state != Unsubscribed {
		err = a.walk(ctx, search, end)
	}
	if total > 0 && !options.DryRun {
		a.logger.Info("Ended jobs", watermill.LogFields{"outcome": outcome, "messages": total})
	}
	return total, err
}
