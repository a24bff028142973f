package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	watchEvery  = 250 * time.Millisecond
	lookTimeout = 5 * time.Second
)

var (
	errImpatient = errors.New("gave up")
	errNotOwner  = errors.New("only the owner of the tables can do that, on the primary")
)

// changeIndexes makes the changes that the SQL function index_changes lists. That works
// them out from the catalog, so an interrupted run leaves no state of its own.
func (u Upgrade) changeIndexes(ctx context.Context, pool *pgxpool.Pool) error {
	status, err := StatusOf(ctx, pool, u.Store)
	if err != nil || status.IndexChanges == 0 {
		return err
	}
	err = u.inTurn(ctx, pool, func() error {
		rows, _ := pool.Query(ctx, u.Store.Render(`select summary, statement from @schema@.index_changes(true)`))
		changes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[change])
		for i := 0; err == nil && i < len(changes); i++ {
			err = u.makeChange(ctx, pool, changes[i].Statement, fmt.Sprintf("%s (%d of %d)", changes[i].Summary, i+1, len(changes)))
		}
		return err
	})
	if u.Patience > 0 && err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		u.Report(fmt.Sprintf(`Leaving the change of the log's indexes to "outbox migrate" or a later call: %v`, err))
		return nil
	}
	return err
}

type change struct{ Summary, Statement string }

// inTurn calls work while no other upgrade changes the indexes.
//
// The turn is a transaction's lock, which a pooler cannot hand to another client. A
// concurrent build waits for every older snapshot, so neither the holder nor those who wait
// may keep one: hence the polling, and the simple protocol, which leaves no portal open.
func (u Upgrade) inTurn(ctx context.Context, pool *pgxpool.Pool, work func() error) error {
	// The change of a client that was killed goes on without it, and keeps its lock on the
	// table. Autovacuum, which has no user, gives that lock up by itself.
	const query = `
		select pg_has_role(relowner, 'usage') and not current_setting('transaction_read_only')::boolean,
		       pg_try_advisory_xact_lock(hashtextextended('outbox index @name@', 0))
		           and not exists (
		               select from pg_locks l join pg_stat_activity a using (pid)
		               where l.mode = 'ShareUpdateExclusiveLock' and l.relation = c.oid and a.datname = current_database() and a.usesysid is not null)
		from pg_class c where c.oid = '@schema@.messages'::regclass`
	options := pgx.TxOptions{BeginQuery: "begin isolation level read committed; " + noTimeouts(true)}
	progress := u.track("Another session is at work on the log's indexes")
	for {
		var free bool
		err := pgx.BeginTxFunc(ctx, pool, options, func(tx pgx.Tx) error {
			// pgx's own simple mode would refuse some of the server's settings.
			results, err := tx.Conn().PgConn().Exec(ctx, u.Store.Render(query)).ReadAll()
			if err != nil {
				return err
			}
			row := results[0].Rows[0]
			owner := string(row[0]) == "t"
			switch free = string(row[1]) == "t"; {
			case !owner:
				return errNotOwner
			case !free:
				return nil
			}
			return work()
		})
		if err != nil || free {
			return err
		}
		state, _ := u.observe(ctx, pool)
		if err := progress.note(time.Now(), cmp.Or(state, "waiting for it to finish"), true); err != nil {
			return err
		}
		if !pause(ctx) {
			return ctx.Err()
		}
	}
}

// makeChange runs one statement, and reports on it meanwhile.
func (u Upgrade) makeChange(ctx context.Context, pool *pgxpool.Pool, statement, title string) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	// A pooler gives its clients process ids of its own, and its sessions are not ours to change.
	if _, err := conn.Exec(ctx, fmt.Sprintf("%s and pg_backend_pid() = %d", noTimeouts(false), conn.Conn().PgConn().PID())); err != nil {
		return err
	}

	u.Report(title)
	running, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { stop(u.watch(running, pool, u.track(title))) })
	_, err = conn.Exec(running, statement)
	if err != nil && running.Err() != nil {
		err = context.Cause(running)
	}
	stop(nil)
	watcher.Wait()
	return err
}

// watch follows a change until ctx ends, or the patience runs out.
func (u Upgrade) watch(ctx context.Context, pool *pgxpool.Pool, progress *tracker) error {
	for pause(ctx) {
		// A look is not broken off. Behind a pooler, its cancel request could reach the next change instead.
		look, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
		state, waiting := u.observe(look, pool)
		cancel()
		if err := progress.note(time.Now(), state, waiting); err != nil {
			return err
		}
	}
	return nil
}

// observe says what the change in progress is doing, in any session, or "" if that is not known.
func (u Upgrade) observe(ctx context.Context, pool *pgxpool.Pool) (state string, waiting bool) {
	// Only a vacuum and a concurrent change of an index take this lock.
	const query = `
		select coalesce((
			select phase || coalesce(', ' || coalesce(100 * blocks_done / nullif(blocks_total, 0), 100 * tuples_done / nullif(tuples_total, 0)) || '%', '')
			from pg_stat_progress_create_index where datname = current_database() and relid = '@schema@.messages'::regclass limit 1), ''),
		coalesce((
			select string_agg(distinct blocker::text, ', ') from pg_locks, unnest(pg_blocking_pids(pid)) blocker
			where mode = 'ShareUpdateExclusiveLock' and relation = '@schema@.messages'::regclass
			  and database = (select oid from pg_database where datname = current_database())), '')`
	var blockers string
	// A change does not depend on its watcher.
	if pool.QueryRow(ctx, u.Store.Render(query)).Scan(&state, &blockers) != nil || blockers == "" {
		return state, false
	}
	return "waiting for the transaction of server process " + blockers, true
}

// pause waits between two looks, and reports whether ctx is still alive.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(watchEvery):
		return true
	case <-ctx.Done():
		return false
	}
}
