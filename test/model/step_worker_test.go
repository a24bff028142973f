//go:build model

package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

func (w *world) restart(k *worker) {
	w.lastLease++
	k.restart(w.lastLease)
}

// chooseWorker favours those with results to report or a call to repeat, and subscriptions that have work.
func (w *world) chooseWorker(d *dice) *worker {
	k := pick(d, w.workers)
	busy := pick(d, filter(w.workers, func(k *worker) bool {
		return slices.ContainsFunc(k.sub.deliveries, func(d *delivery) bool { return d.state != done })
	}))
	reporting := pick(d, filter(w.workers, func(k *worker) bool { return len(k.acked)+len(k.givenBack) > 0 || k.claim > k.known }))
	return cmp.Or(oneOf(d, reporting, nil), oneOf(d, busy, busy, busy, busy, busy, nil), k)
}

func (w *world) prepare(d *dice, k *worker) *store.Exchange {
	// A worker reads what it has leased before it calls again.
	w.readFor(k)
	demand := wire.Demand{Room: oneOf(d, 0, 1, 1, 2, 3, 8, 8), Bytes: oneOf[int64](d, 1, 1<<20, 1<<20, 1<<20), Run: oneOf(d, 1, 3, 8, 8), Slots: oneOf(d, 2, 8, 8)}
	return k.nextExchange(demand, oneOf(d, 1, 3, 2000, 2000), oneOf(d, 0, 2, 2000))
}

// send has the database carry out an exchange, and the model judge it. remark is for the trace.
func (w *world) send(k *worker, x *store.Exchange, remark string) (reply store.Reply) {
	s := k.sub
	w.log("%v exchanges%s: lease %d, claim %d, known %d, room %d", k, remark, x.Lease, x.Claim, x.Known, x.Room)
	if k.released {
		reply = w.exchangeAsReleased(s.stored(), x)
	} else {
		reply = must(w.store.Exchange(w.ctx, w.pool, s.stored(), x))
	}
	var ids []int64
	for _, c := range reply.Claimed {
		ids = append(ids, c.ID)
	}
	line := &w.trace[len(w.trace)-1]
	for i, list := range [][]int64{x.Acks, x.GivenBack, ids} {
		if len(list) > 0 {
			*line += fmt.Sprintf(", %s %v", []string{"acks", "gives back", "gets"}[i], s.names(list))
		}
	}
	if reply.Lost {
		*line += ", is told that the lease is lost"
	}
	w.ref.exchange(s, x, &reply)
	w.ref.saw(oldLeased, k.released && len(ids) > 0)
	w.ref.saw(newLeased, !k.released && len(ids) > 0)
	return reply
}

// complete is an exchange whose reply arrives.
func (w *world) complete(k *worker, x *store.Exchange) store.Reply {
	reply := w.send(k, x, "")
	if !reply.Lost {
		k.confirm(&reply)
	}
	if reply.Read {
		for _, c := range reply.Claimed {
			checkContent(&c, k.sub.find(c.ID).message)
		}
	}
	if reply.Lost || len(k.held)+len(k.givenBack) == 0 {
		w.restart(k)
	}
	return reply
}

func (w *world) exchange(d *dice) bool {
	k := w.chooseWorker(d)
	w.complete(k, w.prepare(d, k))
	if d.oneIn(2) {
		w.readFor(k)
	}
	return true
}

func (w *world) loseReply(d *dice) bool {
	k := w.chooseWorker(d)
	w.send(k, w.prepare(d, k), " and loses the reply")
	return true
}

// lateRequest is an exchange that its worker has given up on, and that is still on its way.
type lateRequest struct {
	step int
	from *worker
	x    *store.Exchange
}

func (r *lateRequest) String() string { return fmt.Sprint(r.step) }

func (w *world) delayRequest(d *dice) bool {
	k := cmp.Or(oneOf(d, w.chooseHolder(d), nil), w.chooseWorker(d))
	w.requests = append(w.requests, &lateRequest{w.step, k, w.prepare(d, k)})
	w.log("%v sends an exchange that is held up", k)
	return true
}

func (w *world) deliverRequest(d *dice) bool {
	r := pick(d, w.requests)
	if r != nil {
		w.requests = without(w.requests, r)
		w.send(r.from, r.x, fmt.Sprintf(" as sent in step %d", r.step))
	}
	return r != nil
}

func (w *world) read(d *dice) bool {
	i := pick(d, filter(w.heldItems(), func(i *item) bool { return i.unread }))
	if i != nil {
		w.readFor(i.owner)
	}
	return i != nil
}

// readFor fetches payloads. A worker of this release gives back the jobs that turn out to be withdrawn.
func (w *world) readFor(k *worker) {
	var (
		items   []*item
		claimed []wire.Claimed
	)
	for _, i := range k.held {
		if i.unread && i.stillHolds() {
			items, claimed = append(items, i), append(claimed, wire.Claimed{ID: i.id})
		}
		i.unread = false
	}
	if len(items) == 0 {
		return
	}
	w.log("%v reads %v", k, namesOf(items))
	if k.released {
		w.fetchAsReleased(claimed)
	} else {
		check(w.store.Fetch(w.ctx, w.pool, k.sub.stored(), claimed))
	}
	for n, i := range items {
		checkContent(&claimed[n], i.message)
		expect(claimed[n].Withdrawn, !k.released && k.sub.find(i.id).mustNotStart(), afterCancel, "whether %s is withdrawn", i.name)
		if claimed[n].Withdrawn && slices.Contains(k.held, i) {
			w.ref.saw(withdrawnOnRead, true)
			k.giveBack(i, nil)
		}
	}
}

func checkContent(c *wire.Claimed, m *message) {
	expect([4]string{c.UUID, c.Topic, c.Key, string(c.Payload)}, [4]string{m.name, m.topic, m.key, m.name}, phantom, "the content of id %d", c.ID)
}

func (w *world) heldItems() (items []*item) {
	for _, k := range w.workers {
		items = append(items, k.held...)
	}
	return items
}

func (w *world) chooseHolder(d *dice) *worker {
	return pick(d, filter(w.workers, func(k *worker) bool { return k.known > 0 }))
}

func (w *world) renew(d *dice) bool {
	k := w.chooseHolder(d)
	if k == nil || k.released {
		return false
	}
	w.log("%v renews lease %d", k, k.lease)
	renewal := store.Renewal{Subscription: k.sub.id, Lease: k.lease, Known: k.known, Time: leaseTime}
	renewed := must(w.store.Renew(w.ctx, w.pool, []store.Renewal{renewal}))
	expect(len(renewed) > 0, w.ref.renew(k.sub, renewal), unfenced, "whether the lease is renewed")
	return true
}

func (w *world) crash(d *dice) bool {
	k := w.chooseHolder(d)
	if k != nil {
		w.log("%v crashes and starts again", k)
		w.restart(k)
	}
	return k != nil
}

// freeze lets leases run out, and has another worker take over from one that goes on afterwards.
func (w *world) freeze(d *dice) bool {
	frozen := w.chooseHolder(d)
	if frozen == nil {
		return false
	}
	w.pass(leaseTime)
	k := pick(d, filter(w.workers, func(k *worker) bool { return k.sub == frozen.sub && k != frozen }))
	w.complete(k, w.prepare(d, k))
	return true
}

func (w *world) survey(*dice) bool {
	var ids []int32
	for _, s := range w.ref.subscriptions {
		ids = append(ids, s.id)
	}
	w.log("an idle poll surveys all subscriptions")
	found := must(w.store.Survey(w.ctx, w.pool, ids))
	for _, s := range w.ref.subscriptions {
		if sleep, quiet := found.Quiet[s.id]; quiet && !found.More {
			w.ref.judgeQuiet(s, sleep)
		}
	}
	return true
}

func (w *world) pollCancels(*dice) bool {
	items := filter(w.heldItems(), func(i *item) bool { return i.job != nil && !i.owner.released && i.stillHolds() })
	if len(items) == 0 {
		return false
	}
	w.log("workers ask whether %v are cancelled", namesOf(items))
	stop := must(w.store.CancelledAmong(w.ctx, w.pool, idsOf(items)))
	for _, i := range items {
		expect(slices.Contains(stop, i.id), i.job.stopping(nil), afterCancel, "whether %s must stop", i.name)
	}
	return true
}
