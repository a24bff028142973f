//go:build model

package model

import (
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	leaseTime = 30 * time.Second
	retention = 10 * time.Second
	stepTime  = time.Millisecond

	jobName  = "work"
	jobTopic = "$job/default/" + jobName
	// Floods go to a topic that has no subscriber, and that the model knows only by the ids it uses.
	floodTopic = "noise"
)

// world is one run: the database, the model, and the parties that use both.
type world struct {
	*rig
	setting
	ref *reference

	step      int
	trace     []string
	sessions  []*session
	workers   []*worker
	commits   []*commit
	requests  []*lateRequest
	lastLease int64
}

// result is what came of playing a plan.
type result struct {
	objection *objection
	// played has the steps that found something to act on, up to the objection.
	played []step
	trace  []string
	coverage
}

func (g *rig) play(p plan) (r result) {
	w := &world{rig: g, setting: p.setting, ref: &reference{coverage: coverage{}, uniqueKeys: map[string]uniqueKey{}}}
	defer func() {
		w.rollBackAll()
		r.trace, r.coverage = w.trace, w.ref.coverage
		switch stopped := recover().(type) {
		case nil:
		case *objection:
			r.objection = stopped
		default:
			panic(fmt.Sprintf("seed %d, step %d: %v", p.seed, w.step, stopped))
		}
	}()
	g.exec(emptyTables)
	w.advance(stepTime)
	w.subscribe("billing", "orders.*", p.serial, !p.skipDead)
	w.subscribe(store.JobGroup, "$job/default/*", false, !p.skipDead)
	for _, s := range p.steps {
		w.step, r.played = s.number, append(r.played, s)
		if !s.do(w, newDice(s.seed)) {
			r.played = r.played[:len(r.played)-1]
			continue
		}
		w.ref.saw(effect(s.name), true)
		if s.traits&local == 0 {
			w.compare()
			w.advance(stepTime)
		}
	}
	// What only the drain reaches is not covered by the steps.
	stepsCovered := w.ref.coverage
	defer func() { w.ref.coverage = stepsCovered }()
	w.step, w.ref.coverage = 0, coverage{}
	w.drain()
	return r
}

// log adds a line to the trace. A step logs before it asks the model, so that the trace has what was objected to.
func (w *world) log(format string, args ...any) {
	label := "end"
	if w.step > 0 {
		label = fmt.Sprint(w.step)
	}
	w.trace = append(w.trace, fmt.Sprintf("%4s  ", label)+fmt.Sprintf(format, args...))
}

func (w *world) advance(d time.Duration) {
	w.ref.now += d
	w.setClock(w.ref.now)
}

func (w *world) wait(d *dice) bool {
	w.pass(oneOf(d, 300*time.Millisecond, time.Second, time.Second, 3*time.Second, leaseTime/2, leaseTime))
	return true
}

func (w *world) pass(d time.Duration) {
	w.log("%v pass", d)
	w.advance(d)
}

func (w *world) rollBackAll() {
	for _, s := range w.sessions {
		_ = s.tx.Rollback(w.ctx)
	}
	for _, c := range w.commits {
		_ = c.tx.Rollback(w.ctx)
	}
}
