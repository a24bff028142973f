package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// maxKinds and maxRunning keep the sections below them within reach.
	maxKinds   = 20
	maxRunning = 10
	// restFactor is how many times its own duration a reading of the jobs is reused, at least.
	restFactor = 10
)

var jobsPage = parsePage("jobs")

func init() { routes["jobs"] = (*Handler).showJobs }

// jobsMonitor reads the jobs for all viewers. A large backlog makes it read less often.
type jobsMonitor struct {
	outbox *monitor
	stale  atomic.Bool // an action has changed the outbox

	turn  chan struct{} // guards the rest
	last  jobsReading
	until time.Time
}

// jobsReading never changes once made.
type jobsReading struct {
	admin.JobStats
	outbox reading
}

func newJobsMonitor(outbox *monitor) *jobsMonitor {
	return &jobsMonitor{outbox: outbox, turn: make(chan struct{}, 1)}
}

func (m *jobsMonitor) read(ctx context.Context) (now jobsReading, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return now, ctx.Err()
	}
	began := time.Now()
	if !m.stale.Swap(false) && began.Before(m.until) {
		return m.last, nil
	}
	m.until = time.Time{}
	if now.outbox, err = m.outbox.read(ctx); err != nil {
		return now, err
	}
	if now.JobStats, err = m.outbox.admin.Jobs(ctx); err != nil {
		return now, err
	}
	m.last, m.until = now, time.Now().Add(max(m.outbox.maxAge, min(restFactor*time.Since(began), 10*time.Second)))
	return now, nil
}

type jobsData struct {
	frame
	Problem   *problem
	At        time.Time
	States    []count
	Queues    []queueRow
	Kinds     []kindRow
	Running   []admin.RunningJob
	Schedules []admin.Schedule
	// MoreKinds counts those left out, and MoreRunning says whether any job is.
	MoreKinds   int64
	MoreRunning bool
	// Partial is set if a count that is shown is only a lower bound.
	Partial bool
}

// jobCell is a count that may be only a lower bound.
type jobCell struct {
	count
	AtLeast bool
}

type queueRow struct {
	Name   string
	Status status
	Cells  []jobCell
	// Sub is nil if the queue has had no worker.
	Sub *subscriptionRow
}

type kindRow struct {
	admin.JobKind
	Cells []jobCell
}

// jobName is a job's topic in its parts.
type jobName struct{ Queue, Name string }

func nameOfJob(topic string) jobName {
	queue, name, _ := strings.Cut(strings.TrimPrefix(topic, wire.JobPrefix), "/")
	return jobName{queue, name}
}

// RunningButtons offers the actions on a running job.
func (d jobsData) RunningButtons(job admin.RunningJob) []button {
	ref := admin.Ref{Group: store.JobGroup, Pattern: wire.JobPrefix + nameOfJob(job.Topic).Queue + "/*"}
	return d.DeliveryButtons(job.ID, admin.Delivery{Ref: ref, State: admin.InFlight})
}

// Since is how long before the reading something began.
func (d jobsData) Since(t time.Time) string { return seconds(max(d.At.Sub(t).Seconds(), 0)) }

func (h *Handler) showJobs(w http.ResponseWriter, r *http.Request, query url.Values) error {
	data := jobsData{frame: h.frame(r, "Jobs", "jobs")}
	data.Live = true
	now, err := h.jobs.read(r.Context())
	if err != nil {
		// The page stays live, and recovers by itself.
		data.Problem = h.problem(r, err)
		return render(w, data.Problem.Status, jobsPage, data)
	}
	data.At, data.States, data.Schedules = now.At, counts(admin.Counts{}, admin.Ref{}), now.Schedules
	data.Running, data.MoreRunning = now.Running[:min(len(now.Running), maxRunning)], len(now.Running) > maxRunning
	data.Queues, data.Kinds = now.tables()
	if query.Get("kinds") != "all" && len(data.Kinds) > maxKinds {
		data.Kinds, data.MoreKinds = data.Kinds[:maxKinds], int64(len(data.Kinds)-maxKinds)
	}
	data.Partial = slices.ContainsFunc(data.Kinds, func(k kindRow) bool {
		return slices.ContainsFunc(k.Cells, func(c jobCell) bool { return c.AtLeast })
	})
	return render(w, http.StatusOK, jobsPage, data)
}

// tables lists the queues by name, and the kinds with those in trouble first.
func (r jobsReading) tables() (queues []queueRow, kinds []kindRow) {
	subs, byQueue := map[string]*subscriptionRow{}, map[string][]admin.JobKind{}
	for _, sub := range r.outbox.stats.Subscriptions {
		if name := nameOfJob(sub.Pattern).Queue; isQueue(sub.Ref) {
			subs[name], byQueue[name] = new(r.outbox.row(sub)), nil
		}
	}
	for _, kind := range r.Kinds {
		name := nameOfJob(kind.Topic).Queue
		byQueue[name] = append(byQueue[name], kind)
	}
	for name, its := range byQueue {
		queue, rows := queueOf(name, subs[name], its)
		queues, kinds = append(queues, queue), append(kinds, rows...)
	}
	slices.SortFunc(queues, func(a, b queueRow) int { return cmp.Compare(a.Name, b.Name) })
	// Only whether there are any decides, so that rows do not swap places at each update.
	has := func(n int64) int64 { return -min(n, 1) }
	slices.SortFunc(kinds, func(a, b kindRow) int {
		return cmp.Or(
			cmp.Compare(has(a.Dead), has(b.Dead)), cmp.Compare(has(a.Retrying+a.Blocked), has(b.Retrying+b.Blocked)),
			cmp.Compare(has(a.Ready+a.InFlight+a.Scheduled), has(b.Ready+b.InFlight+b.Scheduled)), cmp.Compare(a.Topic, b.Topic))
	})
	return queues, kinds
}

// queueOf makes the rows of a queue and its kinds. sub is nil if it has had no worker.
func queueOf(name string, sub *subscriptionRow, kinds []admin.JobKind) (queueRow, []kindRow) {
	cells := func(c admin.Counts, topic string, partial bool) (all []jobCell) {
		for _, cell := range counts(c, admin.Ref{}) {
			filter := admin.Filter{Topic: topic, State: cell.State, Group: store.JobGroup}
			if sub == nil {
				filter.State, filter.Group = admin.Unsubscribed, ""
			}
			cell.Link = filterLink("messages", filter)
			all = append(all, jobCell{cell, partial && (sub != nil || cell.State == admin.Ready || cell.State == admin.Scheduled)})
		}
		return all
	}
	queue := queueRow{Name: name, Sub: sub, Cells: cells(admin.Counts{}, wire.JobPrefix+name+"/*", false)}
	rows := make([]kindRow, len(kinds))
	for k, kind := range kinds {
		rows[k] = kindRow{kind, cells(kind.Counts, kind.Topic, kind.Partial)}
		for i, cell := range rows[k].Cells {
			queue.Cells[i].N += cell.N
			queue.Cells[i].AtLeast = queue.Cells[i].AtLeast || cell.AtLeast
		}
	}
	if sub == nil {
		queue.Status = status{"No worker yet", string(admin.Warning)}
		return queue, rows
	}
	queue.Status = sub.Status
	for i, exact := range sub.Cells {
		// Where the kinds add up to the queue's own count, none of them has more.
		for _, row := range rows {
			row.Cells[i].AtLeast = row.Cells[i].AtLeast && queue.Cells[i].N < exact.N
		}
		queue.Cells[i] = jobCell{count: exact}
	}
	return queue, rows
}
