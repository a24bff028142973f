package dashboard

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// maxKinds and maxRunning keep the sections below them within reach.
	maxKinds   = 20
	maxRunning = 10
)

var jobsPage = parsePage("jobs")

func init() { routes["jobs"] = (*Handler).showJobs }

type jobsData struct {
	frame
	Problem *problem
	At      time.Time
	// CountedAt is when the queues were counted, if that lags behind At.
	CountedAt time.Time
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
	// Sub is nil if the queue has had no worker, and Exact until it has been counted.
	Sub   *admin.Subscription
	Exact *subscriptionRow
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
	ref := admin.Ref{Group: store.JobGroup, Pattern: wire.QueuePattern(nameOfJob(job.Topic).Queue)}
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
	if counted := now.totals.stats.At; now.At.Sub(counted) > 2*h.config.RefreshInterval {
		data.CountedAt = counted
	}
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
	known, byQueue := map[string]queueRow{}, map[string][]admin.JobKind{}
	for _, sub := range r.subscriptions {
		if name := nameOfJob(sub.Pattern).Queue; isQueue(sub.Ref) {
			known[name], byQueue[name] = queueRow{Sub: &sub}, nil
		}
	}
	for _, stats := range r.totals.stats.Subscriptions {
		// Totals from before a pause, or its end, would give the wrong status.
		name := nameOfJob(stats.Pattern).Queue
		if sub := known[name].Sub; sub != nil && sub.Ref == stats.Ref && sub.Paused == stats.Paused {
			known[name] = queueRow{Sub: sub, Exact: new(r.totals.row(stats))}
		}
	}
	for _, kind := range r.Kinds {
		name := nameOfJob(kind.Topic).Queue
		byQueue[name] = append(byQueue[name], kind)
	}
	for name, its := range byQueue {
		queue := known[name]
		queue.Name = name
		kinds = append(kinds, queue.fill(its)...)
		queues = append(queues, queue)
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

// fill gives a queue its counts and status, and returns the rows of its kinds.
func (q *queueRow) fill(kinds []admin.JobKind) []kindRow {
	q.Cells = q.cells(admin.JobKind{Topic: wire.QueuePattern(q.Name)})
	rows := make([]kindRow, len(kinds))
	for k, kind := range kinds {
		rows[k] = kindRow{kind, q.cells(kind)}
		for i, cell := range rows[k].Cells {
			q.Cells[i].N += cell.N
			q.Cells[i].AtLeast = q.Cells[i].AtLeast || cell.AtLeast
		}
	}
	switch {
	case q.Sub == nil:
		q.Status = status{"No worker yet", string(admin.Warning)}
	case q.Exact == nil && q.Sub.Paused:
		q.Status = status{"Paused", string(admin.Warning)}
	case q.Exact == nil:
		q.Status = status{Text: "Counting"}
	default:
		q.Status = q.Exact.Status
		for i, exact := range q.Exact.Cells {
			// Where the kinds add up to the queue's own count, none of them has more.
			for _, row := range rows {
				row.Cells[i].AtLeast = row.Cells[i].AtLeast && q.Cells[i].N != exact.N
			}
			q.Cells[i] = jobCell{count: exact}
		}
	}
	return rows
}

func (q *queueRow) cells(kind admin.JobKind) (all []jobCell) {
	for _, cell := range counts(kind.Counts, admin.Ref{}) {
		filter, possible := admin.Filter{Topic: kind.Topic, State: cell.State, Group: store.JobGroup}, true
		if q.Sub == nil {
			filter.State, filter.Group, possible = admin.Unsubscribed, "", cell.State == admin.Ready || cell.State == admin.Scheduled
		}
		cell.Link = filterLink("messages", filter)
		all = append(all, jobCell{cell, kind.Partial && possible})
	}
	return all
}
