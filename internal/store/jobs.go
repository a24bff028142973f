package store

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// JobGroup is the consumer group of every job queue.
const JobGroup = "jobs"

// IsQueue reports whether the subscription is the one that runs its jobs.
func (sub *Subscription) IsQueue() bool {
	return sub.storedGroup() == JobGroup && strings.HasPrefix(sub.Pattern, wire.JobPrefix)
}

// Unique is a job's unique key, or "", and how it is debounced.
type Unique struct {
	Key               string
	Debounce, MaxWait time.Duration
}

// AppendUnique is Append for jobs that may have unique keys. It returns for each its own UUID, or if
// it was left out, that of the unfinished job that has its key.
func (s *Store) AppendUnique(ctx context.Context, conn Conn, topic string, jobs []Outgoing, uniques []Unique, options AppendOptions) ([]string, error) {
	const (
		common = `$1::text, $2::text[], $3::text[], $4::text[], $5::bytea[], $6::text[], $7::bigint[], $8::bigint[], $9::boolean, $10::text[]`
		// Version 1 has this one too, so a process that only enqueues can be deployed before the migration.
		plain     = `select to_json(@schema@.append_unique(` + common + `))::text`
		debounced = `select to_json(@schema@.append_jobs(` + common + `, $11::bigint[], $12::bigint[]))::text`
	)
	var (
		keys                []string
		debounces, maxWaits []int64
		encoded             string
		holders             []string
	)
	for _, u := range uniques {
		keys, debounces, maxWaits = append(keys, u.Key), append(debounces, Microseconds(u.Debounce)), append(maxWaits, Microseconds(u.MaxWait))
	}
	query, args := plain, append(append([]any{topic}, columnsOf(jobs)...), options.Notify, keys)
	if slices.Max(debounces) > 0 {
		query, args = debounced, append(args, debounces, maxWaits)
	}
	if err := s.scanGuarded(ctx, conn, options.Database, query, args, &encoded); err != nil {
		return nil, err
	}
	err := json.Unmarshal([]byte(encoded), &holders)
	return holders, err
}

// PruneUniqueJobs deletes the unique keys of jobs that have left the log, in short transactions that
// wait for nobody, and returns their number.
func (s *Store) PruneUniqueJobs(ctx context.Context, pool *pgxpool.Pool) (deleted int64, err error) {
	const query = `select p_job, p_key, deleted from @schema@.prune_unique_jobs($1::text, $2::text, 1000)`
	for job, key := new(""), new(""); job != nil; {
		var n int64
		if err := s.ReadCommitted(ctx, pool, query, []any{*job, *key}, &job, &key, &n); err != nil {
			return deleted, err
		}
		deleted += n
	}
	return deleted, nil
}
