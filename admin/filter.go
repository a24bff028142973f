package admin

import (
	"cmp"
	"errors"
	"slices"

	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// State is where a message stands in one subscription.
type State string

// The states. They exclude each other.
const (
	// Ready waits only for a worker, or for its turn in a key that is flowing.
	Ready State = "ready"
	// InFlight is leased by a worker: running, or about to.
	InFlight State = "in_flight"
	// Scheduled is delayed, and has not run yet.
	Scheduled State = "scheduled"
	// Retrying has failed or snoozed, and waits for the time of its next run.
	Retrying State = "retrying"
	// Blocked waits behind a dead, retrying or scheduled message of its key.
	Blocked State = "blocked"
	// Dead is a dead letter: it runs again only if it is requeued.
	Dead State = "dead"
	// Done has ended with some [Outcome], or is older than the start of the subscription.
	Done State = "done"
	// Unsubscribed selects, in a Filter, the messages that no subscription matches.
	Unsubscribed State = "unsubscribed"
)

// States lists every state, in the order in which they are shown.
func States() []State {
	return []State{Ready, InFlight, Scheduled, Retrying, Blocked, Dead, Done, Unsubscribed}
}

var unfinishedStates = slices.DeleteFunc(States(), func(s State) bool { return s == Done })

const maxIDs = 100_000

// Filter selects messages, and the subscriptions in which they are looked at. Every
// field that is set must hold, and for the same subscription.
//
// A search is more forgiving than a change. In [Admin.List], a Topic such as "*receipt*" also
// finds jobs, a hexadecimal UUID is found in upper and lower case, and Error ignores the case of
// letters that the database's locale does not know.
type Filter struct {
	// IDs are up to 100,000 values of [Summary.ID].
	IDs   []int64
	State State
	// Outcome selects among what is Done.
	Outcome Outcome
	// Topic is a topic, or a pattern in which * stands for any run of characters. The topics of
	// jobs begin with "$job/", and "*" alone leaves them out.
	Topic string
	// Group and Pattern are those of the subscription, letter for letter.
	Group   string
	Pattern string
	Key     string
	UUID    string
	// Tenant is a tenant's name, letter for letter.
	Tenant string
	// Error is text that the last error contains, in any case.
	Error string
	// All confirms that a change with no other field set is meant for everything.
	All bool
	// AsListed makes a change as forgiving as a search, so that it selects what List has shown.
	AsListed bool
}

func (f Filter) empty() bool {
	return len(f.IDs) == 0 && string(f.State)+string(f.Outcome)+f.Topic+f.Group+f.Pattern+f.Key+f.UUID+f.Tenant+f.Error == ""
}

// search checks the filter and translates it.
func (f Filter) search() (operator.Search, error) {
	if f.State != "" && !slices.Contains(States(), f.State) {
		return operator.Search{}, refuse(ErrInvalid, "state %q is not one of %v", f.State, States())
	}
	if f.Outcome != "" {
		if !slices.Contains(Outcomes(), f.Outcome) {
			return operator.Search{}, refuse(ErrInvalid, "outcome %q is not one of %v", f.Outcome, Outcomes())
		}
		if f.State = cmp.Or(f.State, Done); f.State != Done {
			return operator.Search{}, refuse(ErrInvalid, "a message that is %s has no outcome yet: leave out the state or the outcome", f.State)
		}
	}
	if len(f.IDs) > maxIDs {
		return operator.Search{}, refuse(ErrInvalid, "%d ids are over the limit of %d", len(f.IDs), maxIDs)
	}
	if f.State == Unsubscribed && f.Group+f.Pattern != "" {
		return operator.Search{}, refuse(ErrInvalid, "an unsubscribed message has no group or pattern: leave those out")
	}
	return operator.Search{
			IDs: f.IDs, State: string(f.State), Topic: f.Topic, Group: f.Group, Pattern: f.Pattern,
			Key: f.Key, UUID: f.UUID, Tenant: f.Tenant, Error: f.Error, Outcome: string(f.Outcome), Forgiving: f.AsListed,
		}, invalid(
			Ref{f.Group, f.Pattern}.check(),
			wire.CheckText("the topic", f.Topic, wire.MaxTopic),
			wire.CheckText("the key", f.Key, wire.MaxKey),
			wire.CheckText("the UUID", f.UUID, wire.MaxUUID),
			wire.CheckTenant(f.Tenant),
			wire.CheckText("the error text", f.Error, wire.MaxErrorText),
		)
}

// change checks and translates the filter of a change that applies to some states.
func (f Filter) change(states []State) (operator.Search, error) {
	search, err := f.search()
	switch {
	case err != nil:
	case f.empty() && !f.All:
		err = refuse(ErrInvalid, "nothing is selected: give ids, a filter, or All (the command's --all)")
	case f.Outcome != "":
		err = refuse(ErrInvalid, "a message with an outcome is done, and only a replay changes that")
	case f.State != "" && !slices.Contains(states, f.State):
		err = refuse(ErrInvalid, "state %q is not one of %v, to which this applies", f.State, states)
	}
	search.Unfinished = true
	return search, err
}

// invalid turns the failures of checks into one ErrInvalid, or nil.
func invalid(checks ...error) error {
	if err := errors.Join(checks...); err != nil {
		return refuse(ErrInvalid, "%v", err)
	}
	return nil
}
