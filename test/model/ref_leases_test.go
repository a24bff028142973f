//go:build model

package model

import (
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// revokedFor is how long a takeover that met a handler's commit waits before it tries again.
const revokedFor = 250 * time.Millisecond

type lease struct {
	id, claim int64
	expires   time.Duration
	revoked   bool
}

// holding is what a delivery has while it is leased.
type holding struct {
	lease, claim int64
	// committing means that a handler's transaction has passed the fence and is still open.
	committing, committed bool
	// doomed means that a cancel is final, so that no ack counts.
	doomed bool
}

func (s *subscription) lease(id int64) *lease {
	return first(s.leases, func(l *lease) bool { return l.id == id })
}

func (s *subscription) held() []*delivery {
	return filter(s.deliveries, func(d *delivery) bool { return d.state == leased })
}

func (s *subscription) heldBy(lease int64) []*delivery {
	return filter(s.held(), func(d *delivery) bool { return d.lease == lease })
}

func (d *delivery) succeed() {
	if d.outcomes = d.withdrawnAs(nil); len(d.outcomes) == 0 {
		d.outcomes = []string{succeeded}
	}
	d.state, d.holding = done, holding{}
}

func (d *delivery) release() { d.state, d.holding = waiting, holding{} }

// exchange follows a worker's call, and judges the reply.
func (r *reference) exchange(s *subscription, x *store.Exchange, reply *store.Reply) {
	l := s.lease(x.Lease)
	stale := l != nil && l.claim >= x.Claim
	lost := stale || l != nil && (l.revoked || l.claim < x.Known) || l == nil && x.Known > 0
	// A lease's first exchange brings no results, and may be answered without a look at the leases.
	if x.Claim == 1 && (lost || s.paused) {
		insist(len(reply.Claimed) == 0, unfenced, "an exchange that was paused or overtaken has leased something")
		return
	}
	expect(reply.Lost, lost, unfenced, "whether the lease is lost")
	if lost {
		r.saw(staleRequest, stale)
		r.saw(leaseLost, !stale)
		return
	}
	expect(reply.Paused, s.paused, wrongAnswer, "whether %v is paused", s)

	var stalled []int64
	if l != nil {
		stalled = r.settle(s, x)
	}
	insist(slices.Equal(slices.Sorted(slices.Values(reply.Stalled)), stalled), wrongAnswer, "ids %v are stalled, and should be %v", reply.Stalled, stalled)
	for _, other := range r.expired(s) {
		if other != l {
			r.takeOver(s, other)
		}
	}
	r.withdraw(s)
	var taken []*delivery
	for _, c := range reply.Claimed {
		taken = append(taken, r.take(s, x, c, stalled))
	}
	r.judgeChoice(s, x, reply, taken)

	s.leases = without(s.leases, l)
	if x.Holding || len(taken)+len(stalled) > 0 {
		s.leases = append(s.leases, &lease{id: x.Lease, claim: x.Claim, expires: r.now + x.LeaseTime})
	}
}

// settle stores a worker's results, and returns the ids that must stay with it for now.
func (r *reference) settle(s *subscription, x *store.Exchange) (stalled []int64) {
	for _, d := range s.heldBy(x.Lease) {
		if d.claim > x.Known {
			r.saw(claimForgotten, true)
			d.release()
		}
	}
	for _, id := range slices.Concat(x.Acks, x.GivenBack) {
		d := s.find(id)
		switch failure, failed := x.Failures[id]; {
		case d == nil:
		case d.lease != x.Lease:
			r.saw(resultRepeated, true)
			for _, q := range d.requests {
				q.tried = false
			}
		case d.committing:
			r.saw(giveBackStalls, true)
			stalled = append(stalled, id)
		case d.committed || slices.Contains(x.Acks, id):
			d.succeed()
		case failed:
			r.fail(d, failure)
		default:
			d.release()
		}
	}
	slices.Sort(stalled)
	return stalled
}

func (r *reference) fail(d *delivery, f wire.Failure) {
	d.release()
	d.failed, d.runAt = true, r.now+f.Delay
	if f.Spend {
		d.attempts++
	}
	if f.Dead {
		d.state, d.aside = dead, f.Unblock || !d.sub.deadBlocks
	}
}

func (r *reference) expired(s *subscription) []*lease {
	return filter(s.leases, func(l *lease) bool { return l.expires <= r.now })
}

// takeOver ends a lease, but for the lanes in which a handler is committing.
func (r *reference) takeOver(s *subscription, l *lease) {
	var finished, crashed []*delivery
	for _, d := range s.heldBy(l.id) {
		lane := append(d.rivals(), d)
		switch {
		case slices.ContainsFunc(lane, func(other *delivery) bool { return other.committing }):
			r.saw(takeoverWaits, true)
		case slices.ContainsFunc(lane, func(other *delivery) bool { return other.committed && other.turn >= d.turn }):
			finished = append(finished, d)
		default:
			crashed = append(crashed, d)
		}
	}
	for _, d := range finished {
		r.saw(takeoverFinishes, true)
		d.succeed()
	}
	for _, d := range crashed {
		r.saw(takenOver, true)
		d.release()
		d.attempts, d.failed, d.crashed = d.attempts+1, true, true
	}
	l.revoked, l.expires = true, r.now+revokedFor
	if len(s.heldBy(l.id)) == 0 {
		s.leases = without(s.leases, l)
	}
}

// take judges one message of a reply.
func (r *reference) take(s *subscription, x *store.Exchange, c wire.Claimed, stalled []int64) *delivery {
	d := s.find(c.ID)
	insist(d != nil, phantom, "id %d was leased, and is no committed message of %v", c.ID, s)
	insist(!d.wasWithdrawn(), afterCancel, "%v was leased, and is %v", d, d.outcomes)
	insist(d.state != leased, heldTwice, "%v was leased, and is in lease %d", d, d.lease)
	insist(d.state == waiting, phantom, "%v was leased, and is %s", d, d.state)
	insist(d.runAt <= r.now, early, "%v was leased %v before it is due", d, d.runAt-r.now)
	for _, other := range d.rivals() {
		insist(other.state != leased || other.lease == x.Lease, heldTwice, "%v was leased, and its key is in lease %d with %v", d, other.lease, other)
		runsFirst := other.state == leased && !slices.Contains(stalled, other.id)
		insist(runsFirst || !other.precedes(d), outOfOrder, "%v was leased before %v, which is %s", d, other, other.state)
		r.saw(followerLeased, runsFirst)
	}
	hold := r.heldBack(d)
	insist(hold == "", overLimit, "%v was leased at a time when %s", d, hold)
	expect(c.Attempts, d.attempts, wrongAnswer, "the count of %v's attempts", d)

	r.saw(lateLeased, d.turn == 0 && slices.ContainsFunc(s.deliveries, func(other *delivery) bool {
		return other.id > d.id && other.turn > 0 && other.turn < d.tx.committed
	}))
	r.saw(delayedLeased, d.dueAt > d.publishedAt)
	d.state, d.holding = leased, holding{lease: x.Lease, claim: x.Claim}
	if d.turn == 0 {
		d.turn = r.nextEvent()
	}
	s.started(d.tenant, r.now)
	return d
}

func (r *reference) renew(s *subscription, n store.Renewal) bool {
	l := s.lease(n.Lease)
	if l == nil || l.revoked || l.claim < n.Known {
		return false
	}
	r.saw(leaseRenewed, true)
	l.expires = r.now + n.Time
	return true
}

// verdict is what the last statement of a handler's transaction says.
type verdict string

const (
	mayCommit    verdict = "may commit"
	lostLease    verdict = "has lost its lease"
	wasCancelled verdict = "was cancelled"
)

// fence judges a handler's commit, and returns the deliveries that it locks.
func (r *reference) fence(s *subscription, f store.Fence, ids []int64) (verdict, []*delivery) {
	batch := filter(s.heldBy(f.Lease), func(d *delivery) bool { return slices.Contains(ids, d.id) && d.claim <= f.Claim && !d.committed })
	switch {
	// After a takeover, a request that was held up can make a lease of the same id again.
	case len(batch) < len(ids) || s.lease(f.Lease).claim < f.Claim:
		r.saw(commitFenced, true)
		return lostLease, nil
	case slices.ContainsFunc(batch, func(d *delivery) bool { return d.stopping(nil) }):
		r.saw(commitCancelled, true)
		return wasCancelled, nil
	}
	for _, d := range batch {
		d.committing = true
	}
	return mayCommit, batch
}

func (r *reference) endHandler(batch []*delivery, commits bool) {
	r.saw(batchCommitted, commits && len(batch) > 1)
	for _, d := range batch {
		d.committing, d.committed = false, commits
	}
}
