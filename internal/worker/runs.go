package worker

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

const (
	// slowRun is the time from which a run is reported, so that operators can see one that hangs.
	slowRun = 5 * time.Second
	// mostSlow is how many of those are named.
	mostSlow = 8
	// cancelPoll is how often a worker that holds jobs asks whether they have been cancelled.
	cancelPoll = 250 * time.Millisecond
)

// processName stands for this process in leases and histories.
var processName = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	return wire.CleanError(fmt.Sprintf("%s:%d", host, os.Getpid()))
})

// run is what a slot is doing. The worker's mutex guards it.
type run struct {
	delivery *handling.Delivery
	items    []*scheduler.Item
	since    time.Time
}

// slowRuns describes those of the present lease. The caller holds w.mu.
func (w *Worker) slowRuns(now time.Time) store.SlowRuns {
	var runs []*run
	for r := range w.runs {
		if now.Sub(r.since) >= slowRun && r.delivery.Fence.Lease == w.lease.id {
			runs = append(runs, r)
		}
	}
	slices.SortFunc(runs, func(a, b *run) int { return a.since.Compare(b.since) })
	slow := store.SlowRuns{Count: len(runs)}
	for _, r := range runs[:min(len(runs), mostSlow)] {
		slow.IDs, slow.Ages = append(slow.IDs, r.items[0].ID), append(slow.Ages, store.Microseconds(now.Sub(r.since)))
	}
	return slow
}

// watchCancels stops the jobs that are cancelled while the worker holds them. It polls, since a
// wake-up may be left out or lost, and on the beat, so that the process's workers share a statement.
func (w *Worker) watchCancels() {
	for {
		select {
		case <-w.leased:
		case <-w.alive.Done():
			return
		}
		for sleep(w.alive, cancelPoll-time.Since(beat)%cancelPoll) {
			held := w.heldJobs()
			if len(held) == 0 {
				break
			}
			if cancelled := w.member.Cancelled(w.alive, held); len(cancelled) > 0 {
				w.update(func(l *lease) { w.stop(l, cancelled) })
			}
		}
	}
}

func (w *Worker) heldJobs() []int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	var ids []int64
	for _, item := range w.lease.held.Unstarted() {
		ids = append(ids, item.ID)
	}
	for r := range w.runs {
		for _, item := range r.items {
			ids = append(ids, item.ID)
		}
	}
	return ids
}

func (w *Worker) stop(l *lease, cancelled []int64) {
	for _, item := range l.held.Unstarted() {
		if _, found := slices.BinarySearch(cancelled, item.ID); found && !item.Withdrawn {
			item.Withdrawn, l.prompt = true, true
		}
	}
	for r := range w.runs {
		if r.delivery.Batch != nil {
			l.prompt = stopBatch(r.delivery, cancelled) || l.prompt
		} else if _, found := slices.BinarySearch(cancelled, r.delivery.Row.ID); found && r.delivery.Cancel() {
			l.prompt = true
		}
	}
}
