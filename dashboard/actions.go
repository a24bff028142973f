package dashboard

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// action is a change to the outbox. A GET of its address asks for confirmation, and a
// POST to the same address makes the change.
type action struct {
	Name        string // its page
	Verb, Past  string
	Consequence string
	Destructive bool

	// An action on messages has noun, states and mend. Blocked comes first among the states, so
	// that a key is freed only after the rest of it is gone.
	noun     string
	states   []admin.State
	jobsOnly bool
	mend     func(*admin.Admin, context.Context, admin.Filter, admin.Options) (int64, error)
	// An action on a target has question, report and set, or else the limits that its form edits.
	question, report string
	set              setter
	limits           []limitfield.Field
	onTenant         bool
}

var (
	requeue = action{
		Name: "requeue", Verb: "Requeue", Past: "Requeued", noun: "dead letter", mend: (*admin.Admin).Requeue,
		states:      []admin.State{admin.Dead},
		Consequence: "A requeued message gets a full set of attempts. If it blocks its key, it runs first, and the rest follow in order.",
	}
	discard = action{
		Name: "discard", Verb: "Discard", Past: "Discarded", noun: "message", mend: (*admin.Admin).Discard, Destructive: true,
		states:      []admin.State{admin.Blocked, admin.Ready, admin.Scheduled, admin.Retrying, admin.Dead},
		Consequence: "The subscription never handles a discarded message, and its key moves on without it. Other subscriptions keep their copy.",
	}
	cancelJob = action{
		Name: "cancel", Verb: "Cancel", Past: "Cancelled", noun: "job", mend: (*admin.Admin).Cancel, Destructive: true, jobsOnly: true,
		states:      []admin.State{admin.Blocked, admin.Ready, admin.Scheduled, admin.Retrying, admin.Dead, admin.InFlight, admin.Unsubscribed},
		Consequence: "A cancelled job never runs again, and frees its keys. One that is running is told to stop, and succeeds only if it has already committed.",
	}
	runNow = action{
		Name: "run-now", Verb: "Run", Past: "Ended the wait of", noun: "waiting message", mend: (*admin.Admin).RunNow,
		states:      []admin.State{admin.Scheduled, admin.Retrying},
		Consequence: "The delay or backoff ends now. A message still waits for the earlier ones of its key.",
	}
	actions = byName(requeue, discard, cancelJob, runNow, pause, resume, pauseTenant, resumeTenant, limitSubscription, limitTenant, clearLimits)
)

func byName(all ...action) map[string]action {
	named := make(map[string]action, len(all))
	for _, a := range all {
		named[a.Name] = a
	}
	return named
}

func isJob(topic string) bool { return strings.HasPrefix(topic, wire.JobPrefix) }

func isQueue(ref admin.Ref) bool { return ref.Group == store.JobGroup && isJob(ref.Pattern) }

// searches splits a filter into one for each state that it allows and the action applies to.
func (a action) searches(filter admin.Filter) (all []admin.Filter) {
	if a.jobsOnly {
		filter.Topic = cmp.Or(filter.Topic, wire.JobPrefix+"*")
	}
	for _, state := range a.states {
		search := filter
		search.State = cmp.Or(filter.State, state)
		if search.State == state && (state != admin.Unsubscribed || (isJob(filter.Topic) && filter.Group+filter.Pattern == "")) {
			all = append(all, search)
		}
	}
	return all
}

// count finds what the action would change.
func (a action) count(ctx context.Context, adm *admin.Admin, filter admin.Filter) (s selection, err error) {
	for _, search := range a.searches(filter) {
		found := map[admin.Ref]idSet{}
		err := adm.Select(ctx, search, func(ref admin.Ref, matches []admin.Match) error {
			if a.jobsOnly && !isQueue(ref) && search.State != admin.Unsubscribed {
				return nil
			}
			for _, m := range matches {
				found[ref] = append(found[ref], m.ID)
				s.LastFailure = slices.MaxFunc([]time.Time{s.LastFailure, m.FailedAt}, time.Time.Compare)
			}
			return nil
		})
		if err != nil {
			return s, err
		}
		for ref, ids := range found {
			// A message that is admitted during the walk is met twice.
			slices.Sort(ids)
			s.Parts = append(s.Parts, part{ref, search.State, slices.Compact(ids)})
		}
	}
	slices.SortFunc(s.Parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(b.Count(), a.Count()), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Pattern, b.Pattern))
	})
	return s, nil
}

// apply changes those of the counted messages that are still as they were, and returns how many.
func (a action) apply(ctx context.Context, adm *admin.Admin, filter admin.Filter, s selection, by string) (changed int64, err error) {
	if a.jobsOnly {
		return a.applyInAnyState(ctx, adm, s, by)
	}
	for _, search := range a.searches(filter) {
		counted := s.in(search.State)
		if len(counted) == 0 {
			continue
		}
		err := adm.Select(ctx, search, func(ref admin.Ref, matches []admin.Match) error {
			ids := s.unchanged(counted[ref], matches)
			if len(ids) == 0 {
				return nil
			}
			n, err := a.mend(adm, ctx, admin.Filter{IDs: ids, State: search.State, Group: ref.Group, Pattern: ref.Pattern}, admin.Options{By: by})
			changed += n
			return err
		})
		if err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// applyInAnyState is for a cancel, from which a job must not escape by running and failing again.
func (a action) applyInAnyState(ctx context.Context, adm *admin.Admin, s selection, by string) (changed int64, err error) {
	const batch = 10_000
	for _, p := range s.Parts {
		for ids := range slices.Chunk(p.IDs, batch) {
			n, err := a.mend(adm, ctx, admin.Filter{IDs: ids}, admin.Options{By: by})
			if changed += n; err != nil {
				return changed, err
			}
		}
	}
	return changed, nil
}

// button leads to an action's confirmation.
type button struct {
	Label, Link string
	Destructive bool
}

// button keeps the filter's state in its link, so a message that has left it since the page was
// drawn is not counted.
func (f frame) button(a action, label string, filter admin.Filter, id string) button {
	return button{label, filterLink(a.Name, filter, "id", id, "back", f.Here), a.Destructive}
}

// bulkButtons offers the actions on all that a list has found.
func (f frame) bulkButtons(filter admin.Filter) (all []button) {
	switch {
	case f.ReadOnly:
		return nil
	case filter.State == admin.Dead:
		return []button{f.button(requeue, "Requeue all", filter, ""), f.button(discard, "Discard all", filter, "")}
	case slices.Contains(runNow.states, filter.State):
		all = append(all, f.button(runNow, "Run all now", filter, ""))
	}
	// Healthy events are discarded in bulk only from the command line, or by tenant.
	onlyJobs := filter.Group == store.JobGroup || (filter.Group == "" && isJob(filter.Topic))
	if onlyJobs && slices.Contains(cancelJob.states, filter.State) {
		all = append(all, f.button(cancelJob, "Cancel all", filter, ""))
	}
	return all
}

// DeliveryButtons offers the actions on one message in one subscription. For a job whose queue has
// had no worker, d has only the state Unsubscribed.
func (f frame) DeliveryButtons(id int64, d admin.Delivery) (all []button) {
	offer := func(a action, label string) {
		if !f.ReadOnly && slices.Contains(a.states, d.State) {
			all = append(all, f.button(a, label, admin.Filter{State: d.State, Group: d.Group, Pattern: d.Pattern}, strconv.FormatInt(id, 10)))
		}
	}
	offer(requeue, "Requeue")
	offer(runNow, "Run now")
	if d.State == admin.Dead || (!isQueue(d.Ref) && d.State != admin.Unsubscribed) {
		offer(discard, "Discard")
	} else {
		offer(cancelJob, "Cancel job")
	}
	return all
}
