//go:build model

package model

import (
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/wire"
)

const remainsQuery = `
	select name from (values
		('messages', exists (table outbox.messages)), ('deliveries', exists (table outbox.deliveries)),
		('leases', exists (table outbox.leases)), ('holds', exists (table outbox.holds)), ('history', exists (table outbox.history)),
		('cancels', exists (table outbox.cancels)), ('unique_jobs', exists (table outbox.unique_jobs))) t (name, used)
	where used`

// drain ends a run. Once nothing more goes wrong, every message must finish, and retention must
// then leave nothing behind.
func (w *world) drain() {
	for len(w.sessions) > 0 {
		w.endSession(w.sessions[0], true)
	}
	for len(w.commits) > 0 {
		w.finishCommit(w.commits[0], true, true)
	}
	w.resumeAll()
	w.pass(time.Minute)
	for _, s := range w.ref.subscriptions {
		w.drainSubscription(s)
	}
	w.compare()
	w.advance(stepTime)
	w.sweep(0)
	remains := column[string](w.rig, remainsQuery)
	insist(len(remains) == 0, leftOver, "the tables %v still have rows", remains)
}

func (w *world) drainSubscription(s *subscription) {
	k := &worker{name: s.group + "/last", sub: s}
	w.restart(k)
	// The limits stay in force at first: lifting them counts the runs anew, which would hide a place that has leaked.
	w.work(k)
	w.liftLimits(s)
	w.mend("requeues", filter(s.deliveries, func(d *delivery) bool { return d.state == dead }), w.store.Requeue, w.ref.requeue)
	unfinished := func(d *delivery) bool { return d.state != done }
	if slices.ContainsFunc(s.deliveries, unfinished) {
		w.work(k)
	}
	left := filter(s.deliveries, unfinished)
	insist(len(left) == 0, stuck, "%v never finish in %v", left, s)
}

// work acks whatever it gets, until it gets nothing.
func (w *world) work(k *worker) {
	const mostCalls = 1000
	for range mostCalls {
		reply := w.complete(k, k.nextExchange(wire.Demand{Room: 100, Bytes: 1 << 20, Run: 100, Slots: 100}, 5000, 5000))
		if len(k.held) == 0 && !reply.More && !reply.Behind {
			return
		}
		for len(k.held) > 0 {
			k.ack(k.held[0])
		}
	}
	insist(false, stuck, "%v is still told to call again after %d exchanges", k, mostCalls)
}
