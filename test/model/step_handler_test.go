//go:build model

package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

func (w *world) startable() (items []*item) {
	for _, k := range w.workers {
		items = append(items, k.startable()...)
	}
	return items
}

func (w *world) ack(d *dice) bool {
	i := pick(d, w.startable())
	if i == nil {
		return false
	}
	w.log("%v succeeds", i)
	i.owner.ack(i)
	return true
}

func (w *world) fail(d *dice) bool {
	i := pick(d, w.startable())
	if i == nil {
		return false
	}
	f := oneOf(d,
		wire.Failure{Error: "fails", Spend: true},
		wire.Failure{Error: "fails, with a backoff of 2s", Spend: true, Delay: 2 * time.Second},
		wire.Failure{Error: "snoozes for 1s", Delay: time.Second},
		wire.Failure{Error: "fails for good", Spend: true, Dead: true},
		wire.Failure{Error: "fails for good", Spend: true, Dead: true},
		wire.Failure{Error: "fails for good, and frees its key", Spend: true, Dead: true, Unblock: true},
	)
	w.log("%v %s", i, f.Error)
	i.owner.giveBack(i, &f)
	return true
}

// giveBack may hit a message whose commit hangs, as a timeout would.
func (w *world) giveBack(d *dice) bool {
	i := pick(d, w.heldItems())
	if i == nil {
		return false
	}
	w.log("%v is let go", i)
	i.owner.giveBack(i, nil)
	return true
}

// commit is a handler's transaction between its last statement and its end. It can outlive its worker.
type commit struct {
	tx     pgx.Tx
	items  []*item
	locked []*delivery
}

func (c *commit) String() string { return c.items[0].String() }

// mostCommits leaves the pool some connections.
const mostCommits = 3

var failedCommit = wire.Failure{Error: "the commit failed", Spend: true}

func (w *world) beginCommit(d *dice) bool {
	// It favours the runs that should fail, and those that can be batches.
	head := pick(d, w.startable())
	head = cmp.Or(pick(d, filter(w.startable(), func(i *item) bool {
		return !i.stillHolds() || i.job != nil && i.job.stopping(nil) || len(i.owner.from(i)) > 1
	})), head)
	if head == nil || len(w.commits) == mostCommits {
		return false
	}
	k, items, batch := head.owner, []*item{head}, []int64(nil)
	if d.oneIn(2) && !k.released {
		items = filter(k.from(head), func(i *item) bool { return !i.unread })
		batch = idsOf(items)
	}
	last := items[len(items)-1]
	fence := store.Fence{Subscription: k.sub.id, Message: last.id, Lease: last.lease, Claim: last.claim}
	w.log("%v begins to commit %v", k, namesOf(items))
	c := &commit{tx: must(w.open.Begin(w.ctx)), items: items}
	w.commits = append(w.commits, c)

	got := mayCommit
	switch err := w.store.CommitDeliveries(w.ctx, store.Pgx(c.tx), fence, batch); {
	case store.IsLeaseLost(err):
		got = lostLease
	case store.IsJobCancelled(err):
		got = wasCancelled
	default:
		check(err)
	}
	want, locked := w.ref.fence(k.sub, fence, idsOf(items))
	broken := unfenced
	if want == wasCancelled {
		broken = afterCancel
	}
	insist(got == want, broken, "the database says that %v %s, but it %s", head, got, want)
	c.locked = locked
	for _, i := range items {
		i.inUse = true
	}
	if got != mayCommit || d.oneIn(2) {
		w.finishCommit(c, got == mayCommit, true)
	}
	return true
}

func (w *world) endCommit(d *dice) bool {
	c := pick(d, w.commits)
	if c != nil {
		w.finishCommit(c, !d.oneIn(4), !d.oneIn(4))
	}
	return c != nil
}

// finishCommit ends the transaction. A worker that gets no answer takes it for failed.
func (w *world) finishCommit(c *commit, commits, answered bool) {
	w.commits = without(w.commits, c)
	switch {
	case !commits:
		w.log("%v rolls back", c)
		check(c.tx.Rollback(w.ctx))
	case answered:
		w.log("%v commits", c)
		check(c.tx.Commit(w.ctx))
	default:
		w.log("%v commits, and the answer is lost", c)
		check(c.tx.Commit(w.ctx))
	}
	w.ref.endHandler(c.locked, commits)
	for _, i := range c.items {
		switch {
		case !slices.Contains(i.owner.held, i):
		case commits && answered:
			i.owner.ack(i)
		default:
			i.owner.giveBack(i, &failedCommit)
		}
	}
}
