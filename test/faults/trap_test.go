//go:build faults && unix

package faults

import (
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// trap holds the operator between a request to the database and its answer. A signal at a random
// time would most often find it asleep. The file has the number of requests to let pass, and is
// renamed when the trap springs.
type trap string

func (r *rig) trap() trap { return trap(r.path("trap")) }

func (t trap) sprung() string { return string(t) + "-sprung" }

func (t trap) hasSprung() bool {
	_, err := os.Stat(t.sprung())
	return err == nil
}

func (t trap) set(requests int) {
	must(os.WriteFile(string(t)+"-new", []byte(strconv.Itoa(requests)), 0o600))
	must(os.Rename(string(t)+"-new", string(t)))
}

type trappedConn struct {
	net.Conn
	trap trap
}

var trapMu sync.Mutex

func (c trappedConn) Write(request []byte) (int, error) {
	n, err := c.Conn.Write(request)
	trapMu.Lock()
	defer trapMu.Unlock()
	if text, unset := os.ReadFile(string(c.trap)); unset == nil {
		if left := get(strconv.Atoi(string(text))); left > 0 {
			c.trap.set(left - 1)
		} else {
			must(os.Rename(string(c.trap), c.trap.sprung()))
		}
	}
	for c.trap.hasSprung() {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

// freezeInCommand also checks that the frozen operator has no lock that a worker or a cleanup
// could wait for. A transaction that has locked a row has an id.
func (r *rig) freezeInCommand() {
	if r.operator.program != get(os.Executable()) { // the first release has no trap
		r.freeze(r.operator)
		return
	}
	trap, d := r.trap(), pastTheLease(r.random)
	trap.set(r.random.IntN(40))
	require.Eventually(r.t, trap.hasSprung, patience, 10*time.Millisecond, "the operator makes no requests")
	r.operator.freeze(func() {
		time.Sleep(d)
		assert.Empty(r.t, collect(r, pgx.RowTo[string], `
			select query from pg_stat_activity a
			where application_name = $1 and state = 'idle in transaction' and (backend_xid is not null or exists (
				select from pg_locks where pid = a.pid and locktype <> 'virtualxid' and mode <> 'AccessShareLock'))`, operating),
			"a frozen operator holds a lock")
		require.NoError(r.t, os.Remove(trap.sprung()))
	})
}
