//go:build model

package model

import (
	"fmt"
	"slices"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// worker is what a process believes that it holds. It keeps to the protocol of an exchange, but never
// notices by itself that its lease has run out, as if it had been frozen.
type worker struct {
	name string
	sub  *subscription
	// released makes it one of the first release.
	released bool

	lease, claim, known int64
	held                []*item // each lane in order
	acked, givenBack    []*item
}

func (k *worker) String() string { return k.name }

// item is a message in a worker's hands.
type item struct {
	*message
	owner         *worker
	lane          string
	lease, claim  int64
	suspect       bool
	unread, inUse bool // inUse: its handler is committing
	failure       *wire.Failure
}

func (i *item) String() string { return i.name + " in " + i.owner.name }

func idsOf(items []*item) (ids []int64) {
	for _, i := range items {
		ids = append(ids, i.id)
	}
	return ids
}

func namesOf(items []*item) (names []string) {
	for _, i := range items {
		names = append(names, i.name)
	}
	return names
}

func (k *worker) restart(lease int64) {
	*k = worker{name: k.name, sub: k.sub, released: k.released, lease: lease}
}

// from returns a held item and those behind it in its lane.
func (k *worker) from(head *item) []*item {
	return filter(k.held[slices.Index(k.held, head):], func(i *item) bool { return i == head || i.lane != "" && i.lane == head.lane })
}

// startable lists the first item of each lane, if it can run.
func (k *worker) startable() []*item {
	return filter(k.held, func(i *item) bool {
		return !i.unread && !i.inUse && (i.lane == "" || i == first(k.held, func(other *item) bool { return other.lane == i.lane }))
	})
}

func (k *worker) ack(i *item) { k.held, k.acked = without(k.held, i), append(k.acked, i) }

// giveBack takes the rest of the lane along. A nil failure spends no attempt.
func (k *worker) giveBack(head *item, failure *wire.Failure) {
	head.failure = failure
	for _, i := range k.from(head) {
		k.held, k.givenBack = without(k.held, i), append(k.givenBack, i)
	}
}

// nextExchange reports all the results that no reply has confirmed.
func (k *worker) nextExchange(demand wire.Demand, admit, ahead int) *store.Exchange {
	k.claim++
	demand.Suspect = !slices.ContainsFunc(k.held, func(i *item) bool { return i.suspect })
	x := &store.Exchange{
		Lease: k.lease, Claim: k.claim, Known: k.known, LeaseTime: leaseTime, Admit: admit, Ahead: ahead, Worker: k.name, Demand: demand,
		Results: wire.Results{Acks: idsOf(k.acked), GivenBack: idsOf(k.givenBack), Failures: map[int64]wire.Failure{}, Holding: len(k.held) > 0},
	}
	for _, i := range k.givenBack {
		if i.failure != nil {
			x.Failures[i.id] = *i.failure
		}
	}
	for _, i := range k.held {
		if i.lane == "" || slices.Contains(x.Lanes, i.lane) {
			continue
		}
		x.Lanes = append(x.Lanes, i.lane)
		if len(k.from(i)) >= demand.Run || slices.ContainsFunc(k.givenBack, func(back *item) bool { return back.lane == i.lane }) {
			x.FullLanes = append(x.FullLanes, i.lane)
		}
	}
	return x
}

// confirm takes in a reply, which the model has already accepted.
func (k *worker) confirm(reply *store.Reply) {
	k.known, k.acked = k.claim, nil
	k.givenBack = filter(k.givenBack, func(i *item) bool { return slices.Contains(reply.Stalled, i.id) })
	for _, c := range reply.Claimed {
		d := k.sub.find(c.ID)
		k.held = append(k.held, &item{message: d.message, owner: k, lane: d.lane(), lease: k.lease, claim: k.claim, suspect: c.Suspect(), unread: !reply.Read})
	}
}

// stillHolds is the model's view, which the worker itself does not have.
func (i *item) stillHolds() bool {
	d := i.owner.sub.find(i.id)
	return d != nil && d.lease == i.lease && d.claim == i.claim
}

func (s *subscription) stored() *store.Subscription {
	return &store.Subscription{ID: s.id, Group: s.group, Pattern: s.pattern, Serial: s.serial, DeadBlocks: s.deadBlocks}
}

func (s *subscription) names(ids []int64) (names []string) {
	for _, id := range ids {
		if d := s.find(id); d != nil {
			names = append(names, d.name)
		} else {
			names = append(names, fmt.Sprint("id ", id))
		}
	}
	return names
}
