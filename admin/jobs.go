package admin

import (
	"context"
	"encoding/json"
	"time"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/operator"
)

const (
	// mostCounted bounds the work of counting jobs by kind.
	mostCounted = 5000
	mostRunning = 100
	// tickGrace is how late a tick may be before its worker's promise of it no longer counts.
	tickGrace = 30 * time.Second
)

// JobStats is the jobs at one moment. A queue's own counts are in [Stats], under group "jobs".
type JobStats struct {
	// At is that moment, by the database's clock.
	At time.Time `json:"at"`
	// Kinds has each kind that has a job in the log, in order of topic.
	Kinds []JobKind `json:"kinds"`
	// Running has up to 100 of the jobs that live workers hold, the longest runs first.
	Running []RunningJob `json:"running"`
	// Schedules is in order of name.
	Schedules []Schedule `json:"schedules"`
}

// JobKind is the jobs of one name in one queue.
type JobKind struct {
	// Topic is "$job/", the queue, a slash and the name.
	Topic string `json:"topic"`
	// Counts has no lag.
	Counts
	// Partial means that counting stopped early, and there may be more in any state.
	Partial bool `json:"partial"`
}

// RunningJob is a job that is [InFlight]: running, or about to.
type RunningJob struct {
	ID    int64  `json:"id"`
	Topic string `json:"topic"`
	// Worker is "" if it gave no name.
	Worker string `json:"worker"`
	// StartedAt is known only for each worker's eight oldest runs, once they have lasted some seconds.
	StartedAt time.Time `json:"started_at,omitzero"`
	// Progress is the last that the job reported, or nil.
	Progress   json.RawMessage `json:"progress,omitempty"`
	ProgressAt time.Time       `json:"progress_at,omitzero"`
	// Cancelled means that it has been asked to stop, and its function has yet to return.
	Cancelled bool `json:"cancelled,omitempty"`
}

// Schedule is that of a periodic job. It stays listed after the last worker that had it is gone.
type Schedule struct {
	Name string `json:"name"`
	// Topic and Cron are "" if its workers are too old to report them.
	// Zone is "" for an interval.
	Topic string `json:"topic"`
	Cron  string `json:"cron"`
	Zone  string `json:"zone"`
	// LastTick is zero before the first.
	LastTick time.Time `json:"last_tick,omitzero"`
	// NextTick is zero unless a running worker has promised it. The promise ends when that worker
	// stops, or within 7 minutes of its crash. Another that keeps the schedule renews it within a minute.
	NextTick time.Time `json:"next_tick,omitzero"`
}

// Jobs reads one snapshot, and is cut off as a search is. Its cost grows with the number of kinds and
// queues, and not with the backlog: it counts some thousands of jobs in each, and marks the rest Partial.
func (a *Admin) Jobs(ctx context.Context) (JobStats, error) {
	stats := JobStats{Running: []RunningJob{}, Schedules: []Schedule{}}
	err := a.search(ctx, func(in *operator.Inspection) error {
		tallies, err := in.Kinds(ctx, mostCounted)
		if err != nil {
			return err
		}
		stats.At, stats.Kinds = in.Now, kindsOf(tallies)
		held, err := in.HeldJobs(ctx, mostRunning)
		if err != nil {
			return err
		}
		for _, job := range held {
			stats.Running = append(stats.Running, RunningJob{
				ID: job.ID, Topic: job.Topic, Worker: job.Worker,
				StartedAt: orZero(job.StartedAt), Progress: job.Progress, ProgressAt: orZero(job.ProgressAt), Cancelled: job.Cancelled,
			})
		}
		rows, err := in.Schedules(ctx)
		for _, row := range rows {
			stats.Schedules = append(stats.Schedules, scheduleOf(in.Now, row))
		}
		return err
	})
	return stats, failure("read the jobs", err)
}

func kindsOf(tallies []operator.KindTally) []JobKind {
	kinds := []JobKind{}
	for _, t := range tallies {
		if len(kinds) == 0 || kinds[len(kinds)-1].Topic != t.Topic {
			kinds = append(kinds, JobKind{Topic: t.Topic})
		}
		kind := &kinds[len(kinds)-1]
		kind.add(countsOf(time.Time{}, operator.Tally{State: t.State, Count: t.Count}))
		kind.Partial = kind.Partial || t.Partial
	}
	return kinds
}

func scheduleOf(now time.Time, row operator.ScheduleRow) Schedule {
	notice := row.Notice
	s := Schedule{Name: row.Name, Topic: notice.Topic, Cron: notice.Cron, Zone: notice.Zone}
	// Ticks are whole seconds. Before the first, the row has the moment of its creation.
	if row.DoneUntil.Nanosecond() == 0 {
		s.LastTick = row.DoneUntil
	}
	// An older worker takes ticks without a word, and so leaves the notice behind.
	next := time.Unix(notice.Next, 0)
	if now.Sub(time.Unix(notice.KeptAt, 0)) < store.NoticeLife && next.After(row.DoneUntil) && now.Sub(next) < tickGrace {
		s.NextTick = next
	}
	return s
}
