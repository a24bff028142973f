//go:build faults && unix

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

// fillTables makes some or all inserts fail for a while: see testdata/tables.sql.
func (r *rig) fillTables() {
	d := pastTheLease(r.random)
	r.exec(`update full_disk set until = clock_timestamp() + $1, share = $2`, d, []float64{0.1, 0.5, 1}[r.random.IntN(3)])
	r.lasting.Go(func() { time.Sleep(d) })
}

// walFaults is empty but on Linux, the only system that can limit a process that is running.
func walFaults() []fault {
	if runtime.GOOS != "linux" {
		return nil
	}
	return []fault{{"fill the WAL's disk", (*rig).fillWAL}}
}

// fillWAL limits the size of the server's files, so that the kernel fails its writes from a little
// past the end of the WAL on. PostgreSQL panics, as on a full disk, and is started again without the limit.
func (r *rig) fillWAL() {
	const page, segment, megabyte = 8 << 10, 16 << 20, 1 << 20
	limit := r.count(fmt.Sprintf(`select ((pg_current_wal_insert_lsn() - '0/0') %% %d)::integer`, segment)) + r.random.IntN(megabyte/4)
	limit = max(limit, int(get(os.Stat(filepath.Join(r.server.Dir, "log"))).Size())+megabyte) // its log goes on
	limit = min(limit, segment-page) / page * page                                            // and no page is torn

	// The postmaster comes first, so that later backends inherit the limit. Others may have ended by their turn.
	const script = `prlimit --core=0 --fsize=$0 --pid $1 && shift && for pid; do prlimit --core=0 --fsize=$0 --pid $pid & done && wait`
	pids := collect(r, pgx.RowTo[string], `select split_part(pg_read_file('postmaster.pid'), E'\n', 1)`)
	pids = append(pids, collect(r, pgx.RowTo[string], `select pid::text from pg_stat_activity`)...)
	output, err := localserver.Command(r.server.Dir, "sh", append([]string{"-c", script, fmt.Sprint(limit)}, pids...)...).CombinedOutput()
	require.NoError(r.t, err, "%s", output)

	// If the processes have not reached the limit by then, another application does.
	time.Sleep(lease / 2)
	for written := 0; err == nil; written += megabyte {
		require.Less(r.t, written, 2*segment, "the server's writes do not fail")
		_, err = r.pool.Exec(r.t.Context(), `select pg_logical_emit_message(true, 'filler', repeat('x', $1))`, megabyte)
	}
	time.Sleep(upTo(r.random, lease/2))
	r.crash()
}
