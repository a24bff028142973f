package worker

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	// An exchange gets a third of the lease, so that a silent connection leaves time for
	// another try, but no less than this.
	minExchangeTimeout = 5 * time.Second
	// lastFetchTime is how long payloads are still read once a shutdown has begun. To
	// break off costs the connection.
	lastFetchTime = time.Second
)

// prepare returns the exchange to make, or nil. It comes after the wait for a turn, so that the
// exchange carries all that has happened meanwhile.
func (w *Worker) prepare(now time.Time) *store.Exchange {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, due, _ := w.plan(now); !due {
		return nil
	}
	l, t := w.lease, &w.timing
	// This exchange sees whatever a wake-up that has already come would announce.
	select {
	case <-w.member.Wake():
		t.woken()
	default:
	}
	if w.member.Crowded() {
		t.slowDown()
	}
	l.claim++
	l.prompt = false
	demand, ahead := w.demand(), min(maxAdmit, t.portion.Most())
	if w.Stopping() {
		ahead = 0
	}
	return &store.Exchange{
		Lease: l.id, Claim: l.claim, Known: l.known, LeaseTime: w.config.Lease, Notify: !w.config.NoNotify,
		Admit: t.admit(now, demand.Room), Ahead: ahead, Patient: t.patient(), Results: l.held.Report(now), Demand: demand,
		Worker: processName(), Slow: w.slowRuns(now),
	}
}

func (w *Worker) exchangeTimeout() time.Duration {
	return max(w.config.Lease/renewals, minExchangeTimeout)
}

func (w *Worker) exchange() {
	sent := time.Now()
	x := w.prepare(sent)
	if x == nil {
		return
	}
	bounded, cancel := context.WithTimeout(w.alive, w.exchangeTimeout())
	reply, err := w.store.Exchange(bounded, w.member.Pool(), w.sub, x)
	cancel()

	switch {
	case store.IsMoved(err):
		w.logger.Info("The outbox has moved to another PostgreSQL cluster; adopting the cursor", nil)
		w.database.Set(errAdopting)
		if err = w.store.Adopt(w.ctx, w.member.Pool(), w.sub.ID); err == nil {
			return
		}
	case w.temporary() && (store.IsSubscriptionGone(err) || store.HasOtherModes(err)):
		if err = w.subscribeAgain(err); err == nil {
			return
		}
	case store.IsTimeout(err):
		w.timing.timedOut(x)
	case err == nil && len(reply.Claimed) > 0 && !reply.Read:
		err = w.fetch(sent, &reply)
	}
	if err != nil {
		w.failed(err)
		return
	}
	if w.timing.errors > 0 {
		w.logger.Info("Exchanges with the database succeed again", nil)
	}
	w.database.Set(nil)
	w.notePattern(reply.NewPattern)
	now := time.Now()
	w.timing.succeeded(sent, now, x, &reply)
	w.apply(sent, now, &reply)
}

// fetch reads what an exchange has leased. If it fails, so has the exchange, and the next one
// releases those messages.
func (w *Worker) fetch(sent time.Time, reply *store.Reply) error {
	w.mu.Lock()
	w.lease.fetching = true
	w.lease.extend(sent, w.config.Lease)
	w.mu.Unlock()

	ctx, cancel := context.WithTimeout(w.alive, w.exchangeTimeout()+w.link.allowance(reply.Bytes))
	defer cancel()
	defer context.AfterFunc(w.ctx, func() {
		sleep(ctx, lastFetchTime)
		cancel()
	})()
	began := time.Now()
	err := w.store.Fetch(ctx, w.member.Pool(), w.sub, reply.Claimed)
	if err == nil {
		w.link.carried(reply.Bytes, time.Since(began))
	} else if store.IsTimeout(err) {
		w.link.timedOut(reply.Bytes)
	}
	return err
}

func (w *Worker) failed(err error) {
	now := time.Now()
	w.timing.failed(now)
	w.database.Set(err)
	if w.Stopping() {
		w.timing.retryAt = now.Add(firstErrorPause)
	}
	w.mu.Lock()
	w.lease.fetching, w.lease.failing = false, w.timing.errors > toleratedErrors
	w.mu.Unlock()
	w.logger.Error("Exchange with the database failed", err, watermill.LogFields{"retry_in": w.timing.retryAt.Sub(now)})
}

func (w *Worker) apply(sent, now time.Time, reply *store.Reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.lease
	if reply.Lost {
		w.logger.Error("The lease was taken over; its messages will run again", handling.ErrLeaseLost, nil)
		w.replaceLease()
		return
	}

	l.known, l.fetching, l.failing = l.claim, false, false
	l.extend(sent, w.config.Lease)
	l.held.Confirm(now, reply.Stalled)
	startBy := w.timing.startBy(sent, now, reply)
	for i := range reply.Claimed {
		reply.Claimed[i].StartBy = startBy
		w.sub.Reached = max(w.sub.Reached, reply.Claimed[i].ID)
	}
	l.held.Add(now, l.claim, reply.Claimed)
	if reply.BackedUp {
		l.held.Hurry(now)
	}
	switch {
	case l.held.Empty():
		l.restart()
	case reply.Paused || w.Stopping():
		l.held.GiveBackAll()
	default:
		l.resume()
		w.startSlots(now)
		signal(w.leased)
	}
}
