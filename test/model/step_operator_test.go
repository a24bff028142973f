//go:build model

package model

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// subscribe also starts two workers of this release, and one of the first.
func (w *world) subscribe(group, pattern string, serial, deadBlocks bool) {
	s := &subscription{group: group, pattern: pattern, serial: serial, deadBlocks: deadBlocks, rules: newRules()}
	stored := s.stored()
	must(w.store.Subscribe(w.ctx, w.pool, stored, false))
	s.id = stored.ID
	w.ref.subscribe(s)
	for _, name := range []string{"1", "2", "old"} {
		k := &worker{name: group + "/" + name, sub: s, released: name == "old"}
		w.restart(k)
		w.workers = append(w.workers, k)
	}
}

func (w *world) subscribeLate(*dice) bool {
	const group = "audit"
	if slices.ContainsFunc(w.ref.subscriptions, func(s *subscription) bool { return s.group == group }) {
		return false
	}
	w.log("%s subscribes to orders.paid", group)
	w.subscribe(group, "orders.paid", false, w.skipDead)
	return true
}

// layer is where limits are set: by workers, by an operator, or else for the tenant of that name.
type layer string

const (
	declared  layer = "declared"
	overrides layer = "overrides"
)

func (w *world) limit(d *dice) bool {
	s, where := w.chooseWorker(d).sub, oneOf(d, declared, declared, overrides, layer(oneOf(d, tenants...)))
	if d.oneIn(2) && w.liftLimits(s) {
		return true
	}
	var set limits.Stored
	for range oneOf(d, 1, 1, 2) {
		count, rate := oneOf(d, 1, 1, 2, 3), &limits.StoredRate{Count: oneOf(d, 1, 2), PerUS: oneOf(d, 20*time.Millisecond, 2*time.Second).Microseconds()}
		if where != declared && d.oneIn(5) { // lifts the limit of the layer below
			count, rate = 0, &limits.StoredRate{}
		}
		switch whole, ofRate := (w.marked == 0 || d.oneIn(3)) && (where == declared || where == overrides), d.oneIn(3); {
		case whole && ofRate:
			set.Rate = rate
		case whole:
			set.Concurrency = &count
		case ofRate:
			set.TenantRate = rate
		default:
			set.TenantConcurrency = &count
		}
	}
	w.setLimits(s, where, set)
	return true
}

func (w *world) liftLimits(s *subscription) (lifted bool) {
	layers := []layer{declared, overrides, layer(tenants[0]), layer(tenants[1])}
	for i, set := range []limits.Stored{s.declared, s.overrides, s.own[tenants[0]], s.own[tenants[1]]} {
		if set != (limits.Stored{}) {
			w.setLimits(s, layers[i], limits.Stored{})
			lifted = true
		}
	}
	return lifted
}

func (w *world) setLimits(s *subscription, where layer, set limits.Stored) {
	all := []string{"concurrency", "rate", "tenant_concurrency", "tenant_rate"}
	text := string(must(json.Marshal(set)))
	w.log("the limits of %v (%s) become %s", s, where, text)
	s.changeLimits(func() {
		switch where {
		case declared:
			stored := s.stored()
			stored.Limits, s.declared = text, set
			must(w.store.DeclareLimits(w.ctx, w.pool, stored))
		case overrides:
			s.overrides = set
			must(w.store.OverrideLimits(w.ctx, w.pool, s.id, "", text, all))
		default:
			s.own[string(where)] = set
			must(w.store.OverrideLimits(w.ctx, w.pool, s.id, string(where), text, all))
		}
	})
}

// pause ends a pause if there is one, so that most of a run goes on without.
func (w *world) pause(d *dice) bool {
	s, tenant := w.chooseWorker(d).sub, oneOf(d, "", tenants[0], tenants[0], tenants[1])
	if !w.resumeAll() {
		w.setPaused(s, tenant, true)
	}
	return true
}

func (w *world) resumeAll() (resumed bool) {
	for _, s := range w.ref.subscriptions {
		for _, tenant := range append([]string{""}, tenants...) {
			if tenant == "" && s.paused || s.pausedTenants[tenant] {
				w.setPaused(s, tenant, false)
				resumed = true
			}
		}
	}
	return resumed
}

func (w *world) setPaused(s *subscription, tenant string, paused bool) {
	verb := map[bool]string{true: "pauses", false: "resumes"}[paused]
	if tenant == "" {
		w.log("an operator %s %v", verb, s)
		s.paused = paused
		insist(must(w.store.SetPaused(w.ctx, w.pool, s.id, paused)), wrongAnswer, "that has changed nothing")
		return
	}
	w.log("an operator %s tenant %s of %v", verb, tenant, s)
	s.pausedTenants[tenant] = paused
	insist(must(w.store.PauseTenant(w.ctx, w.pool, s.id, tenant, paused)), wrongAnswer, "that has changed nothing")
}

// chooseDeliveries picks one or two that meet a condition, of one subscription.
func (w *world) chooseDeliveries(d *dice, suits func(*delivery) bool) []*delivery {
	s := pick(d, filter(w.ref.subscriptions, func(s *subscription) bool { return slices.ContainsFunc(s.visible(), suits) }))
	if s == nil {
		return nil
	}
	candidates := filter(s.visible(), suits)
	return slices.Compact([]*delivery{pick(d, candidates), pick(d, candidates)})
}

// mend has the database and the model change some deliveries, and compares how many they have.
func (w *world) mend(verb string, chosen []*delivery, database operator.Mend, model func([]*delivery) int) bool {
	if len(chosen) == 0 {
		return false
	}
	var ids []int64
	for _, d := range chosen {
		ids = append(ids, d.id)
	}
	w.log("an operator %s %v in %v", verb, chosen, chosen[0].sub)
	expect(must(database(w.ctx, w.pool, chosen[0].sub.id, ids, "operator")), int64(model(chosen)), wrongAnswer, "the count")
	return true
}

// requeue also tries what is no dead letter, or no longer one.
func (w *world) requeue(d *dice) bool {
	strictly := !d.oneIn(3)
	chosen := w.chooseDeliveries(d, func(d *delivery) bool { return d.state == dead || !strictly && d.failed })
	return w.mend("requeues", chosen, w.store.Requeue, w.ref.requeue)
}

// discard cancels where it meets jobs.
func (w *world) discard(d *dice) bool {
	chosen := w.chooseDeliveries(d, func(d *delivery) bool { return d.state != done })
	if len(chosen) == 0 || chosen[0].job == nil {
		return w.mend("discards", chosen, w.store.Discard, w.ref.discard)
	}
	endJobs := func(ctx context.Context, pool *pgxpool.Pool, _ int32, ids []int64, by string) (int64, error) {
		return w.store.EndJobs(ctx, pool, ids, cancelled, by)
	}
	return w.mend("cancels", chosen, endJobs, func(jobs []*delivery) int {
		tx := &transaction{}
		found := w.ref.cancel(tx, jobs)
		w.ref.commit(tx)
		if found > 0 {
			w.ref.withdraw(w.queue())
		}
		return found
	})
}

func (w *world) runNow(d *dice) bool {
	chosen := w.chooseDeliveries(d, func(d *delivery) bool { return d.state != done && d.runAt > w.ref.now })
	return w.mend("ends the delay of", chosen, w.store.RunNow, w.ref.runNow)
}

// mostVacated is how many expired leases one call of a replay takes over. Of more, it may choose any.
const mostVacated = 4

func (w *world) replay(d *dice) bool {
	chosen := w.chooseDeliveries(d, func(*delivery) bool { return true })
	if len(chosen) == 0 || len(w.ref.expired(chosen[0].sub)) > mostVacated {
		return false
	}
	from, s := chosen[0], chosen[0].sub
	// Package admin pauses the subscription first, and its live workers then give everything back.
	if !d.oneIn(3) {
		for _, k := range filter(w.workers, func(k *worker) bool { return k.sub == s && k.claim > 0 }) {
			for len(k.held) > 0 {
				k.giveBack(k.held[0], nil)
			}
			w.complete(k, k.nextExchange(wire.Demand{}, 0, 0))
		}
	}
	w.log("an operator replays %v from %v", s, from)
	_, replayed, err := w.store.Rewind(w.ctx, w.pool, s.id, from.id, "", time.Time{})
	check(err)
	expect(replayed, w.ref.replay(s, from.id), wrongAnswer, "whether the replay took place")
	return true
}

func (w *world) cleanUp(d *dice) bool {
	if d.oneIn(3) {
		w.log("automatic retention makes a pass")
		for _, chore := range []store.Chore{"messages", "keys"} {
			_, _, err := w.store.Tidy(w.ctx, w.pool, chore)
			check(err)
		}
		w.judgeCleanUp(retention)
		return true
	}
	w.sweep(oneOf(d, 0, 0, time.Second))
	return true
}

func (w *world) sweep(olderThan time.Duration) {
	w.log("an operator cleans up what is older than %v", olderThan)
	check(w.store.SweepMessages(w.ctx, w.pool, store.Sweep{OlderThan: &olderThan, Unsubscribed: true}, func(int64) {}))
	must(w.store.PruneUniqueJobs(w.ctx, w.pool))
	w.judgeCleanUp(olderThan)
}

func (w *world) judgeCleanUp(olderThan time.Duration) {
	if gone := w.ref.cleanUp(olderThan, column[int64](w.rig, `select id from outbox.messages where topic <> $1`, floodTopic)); len(gone) > 0 {
		w.log("that deletes %v", gone)
	}
}
