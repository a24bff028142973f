//go:build model

package model

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

var (
	tenants    = []string{"acme", "globex"}
	uniqueKeys = []string{"u", "v"}
)

// session is an application's transaction, on a connection of its own.
type session struct {
	name string
	tx   pgx.Tx
	ref  *transaction
}

func (s *session) String() string { return s.name }

// atOnce names the session that commits within its step. The others stay open until a later step.
const atOnce = "the app"

func chooseSession(d *dice) string { return oneOf(d, atOnce, atOnce, atOnce, atOnce, "tx1", "tx2") }

func (w *world) inSession(name string, act func(*session)) {
	s := first(w.sessions, func(s *session) bool { return s.name == name })
	if s == nil {
		s = &session{name, must(w.open.Begin(w.ctx)), &transaction{uniqueKeys: map[string]uniqueKey{}}}
		w.sessions = append(w.sessions, s)
	}
	act(s)
	if name == atOnce {
		w.endSession(s, true)
	}
}

func (w *world) endSession(s *session, commits bool) {
	w.sessions = without(w.sessions, s)
	if commits {
		if s.name != atOnce {
			w.log("%v commits", s)
		}
		check(s.tx.Commit(w.ctx))
		w.ref.commit(s.ref)
		return
	}
	w.log("%v rolls back", s)
	check(s.tx.Rollback(w.ctx))
	w.ref.rollBack(s.ref)
}

func (w *world) endTransaction(d *dice) bool {
	s := pick(d, w.sessions)
	if s != nil {
		w.endSession(s, !d.oneIn(5))
	}
	return s != nil
}

// compose makes up a message, and names it after its step.
func (w *world) compose(d *dice, topic string, index int) *message {
	m := &message{name: fmt.Sprint("m", w.step), topic: topic, key: oneOf(d, w.keys...), dueAt: w.ref.now}
	if index > 0 {
		m.name += fmt.Sprint(".", index)
	}
	if d.IntN(4) < w.marked {
		m.tenant, m.priority = oneOf(d, "", tenants[0], tenants[0], tenants[1]), oneOf(d, -1, 0, 0, 1, 2)
	}
	if d.oneIn(10) {
		m.dueAt += oneOf(d, 5*stepTime, time.Second, 10*time.Second)
	}
	return m
}

func (w *world) outgoing(m *message) store.Outgoing {
	out := store.Outgoing{UUID: m.name, Key: m.key, Payload: []byte(m.name), Delay: m.dueAt - w.ref.now}
	if m.tenant != "" || m.priority != 0 {
		out.Metadata = string(must(json.Marshal(map[string]string{wire.TenantEntry: m.tenant, wire.PriorityEntry: strconv.Itoa(m.priority)})))
	}
	return out
}

func (w *world) describe(m *message) string {
	var options []string
	note := func(set bool, format string, value any) {
		if set {
			options = append(options, fmt.Sprintf(format, value))
		}
	}
	note(m.key != "", "key %.1s", m.key)
	note(m.tenant != "", "tenant %s", m.tenant)
	note(m.priority != 0, "priority %d", m.priority)
	note(m.dueAt > w.ref.now, "delay %v", m.dueAt-w.ref.now)
	if len(options) == 0 {
		return m.name
	}
	return m.name + " (" + strings.Join(options, ", ") + ")"
}

func (w *world) publish(d *dice) bool {
	topic := oneOf(d, "orders.paid", "orders.sent")
	if d.IntN(4) < w.jobs {
		topic = jobTopic
	}
	w.inSession(chooseSession(d), func(s *session) {
		var (
			batch []store.Outgoing
			texts []string
			m     *message
		)
		for i := range oneOf(d, 1, 1, 1, 2, 4) {
			m = w.compose(d, topic, i)
			batch, texts = append(batch, w.outgoing(m)), append(texts, w.describe(m))
			w.ref.publish(s.ref, m)
		}
		w.log("%v publishes to %s: %s", s, topic, strings.Join(texts, ", "))
		if len(batch) > 1 || d.oneIn(2) {
			check(w.store.Append(w.ctx, store.Pgx(s.tx), topic, batch, store.AppendOptions{}))
			return
		}
		must(s.tx.Exec(w.ctx, `select outbox.publish($1, $2::text, key => $3, delay => $4, uuid => $2, tenant => $5, priority => $6)`,
			topic, m.name, m.key, batch[0].Delay, m.tenant, m.priority))
	})
	return true
}

// flood makes cursors read by topic, and page through late commits.
func (w *world) flood(d *dice) bool {
	w.inSession(oneOf(d, atOnce, "tx1", "tx2"), func(s *session) {
		n := oneOf(d, 300, 1100)
		w.log("%v publishes %d messages to %s", s, n, floodTopic)
		check(w.store.Append(w.ctx, store.Pgx(s.tx), floodTopic, make([]store.Outgoing, n), store.AppendOptions{}))
		w.ref.lastID += int64(n)
	})
	return true
}

func (w *world) enqueueUnique(d *dice) bool {
	return w.enqueue(d, w.compose(d, jobTopic, 0), store.Unique{Key: oneOf(d, uniqueKeys...)})
}

func (w *world) debounce(d *dice) bool {
	m := w.compose(d, jobTopic, 0)
	m.key, m.dueAt = "", w.ref.now
	unique := store.Unique{Key: oneOf(d, uniqueKeys...), Debounce: oneOf(d, stepTime, stepTime, time.Second)}
	unique.MaxWait = oneOf(d, 0, unique.Debounce, 2*time.Second)
	return w.enqueue(d, m, unique)
}

func (w *world) enqueue(d *dice, m *message, unique store.Unique) bool {
	name := chooseSession(d)
	// It would wait for the transaction that has the key, so it becomes part of that one.
	for _, s := range w.sessions {
		if _, locked := s.ref.uniqueKeys[unique.Key]; locked {
			name = s.name
		}
	}
	w.inSession(name, func(s *session) {
		w.log("%v enqueues %s with %+v", s, w.describe(m), unique)
		holders := must(w.store.AppendUnique(w.ctx, store.Pgx(s.tx), jobTopic, []store.Outgoing{w.outgoing(m)}, []store.Unique{unique}, store.AppendOptions{}))
		holder := w.ref.enqueue(s.ref, m, unique.Key, unique.Debounce, unique.MaxWait)
		expect(holders[0], holder.name, wrongAnswer, "the job that has key %s", unique.Key)
	})
	return true
}

func (w *world) queue() *subscription { return first(w.ref.subscriptions, (*subscription).isQueue) }

// chooseJob favours those in workers' hands, whose cancels have the most ways to go wrong.
func (w *world) chooseJob(d *dice) *delivery {
	queue := w.queue()
	unfinished := filter(queue.deliveries, func(job *delivery) bool { return job.state != done })
	return pick(d, oneOf(d, queue.held(), queue.held(), unfinished, unfinished, queue.deliveries))
}

func (w *world) cancel(d *dice) bool {
	job, key, byKey := w.chooseJob(d), oneOf(d, uniqueKeys...), d.oneIn(4)
	if job == nil {
		return false
	}
	w.inSession(oneOf(d, atOnce, atOnce, "tx1", "tx2"), func(s *session) {
		target, jobs := store.JobRef{Topic: jobTopic, UUID: job.name}, []*delivery{job}
		if byKey {
			unique := w.ref.uniqueKey(s.ref, key)
			target, jobs = store.JobRef{Topic: jobTopic, UniqueKey: key}, append(slices.Clone(unique.earlier), unique.latest)
		}
		w.log("%v cancels %s", s, target.UUID+target.UniqueKey)
		found := must(w.store.CancelJob(w.ctx, store.Pgx(s.tx), target, store.AppendOptions{}))
		expect(found, w.ref.cancel(s.ref, jobs) > 0, wrongAnswer, "whether the cancel found a job")
	})
	return true
}
