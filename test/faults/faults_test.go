//go:build faults && unix

package faults

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
)

// fault is something that goes wrong. One that lasts goes on in rig.lasting, so that the
// next may overlap it.
type fault struct {
	name   string
	strike func(*rig)
}

var faults = append([]fault{
	{"kill a worker", func(r *rig) { r.pick(r.workers).end(syscall.SIGKILL) }},
	{"kill a publisher and the operator", func(r *rig) {
		r.pick(r.publishers).end(syscall.SIGKILL)
		r.operator.end(syscall.SIGKILL)
	}},
	{"freeze a worker", func(r *rig) { r.freeze(r.pick(r.workers)) }},
	{"freeze a publisher and the operator", func(r *rig) {
		r.freeze(r.pick(r.publishers))
		r.freeze(r.operator)
	}},
	{"terminate a worker", func(r *rig) {
		s := r.pick(r.workers)
		r.lasting.Go(func() { s.end(syscall.SIGTERM) })
	}},
	{"terminate backends", (*rig).terminateBackends},
	{"crash PostgreSQL", (*rig).crash},
	{"drop traffic", (*rig).dropTraffic},
	{"cut before commits", func(r *rig) { r.cutCommits((*testproxy.Proxy).CutBeforeCommit) }},
	{"cut after commits", func(r *rig) { r.cutCommits((*testproxy.Proxy).CutAfterCommit) }},
	{"promote a standby", (*rig).promoteStandby},
	{"expire leases early", (*rig).expireLeases},
	{"make the server read-only", (*rig).makeReadOnly},
	{"slow the link", (*rig).slowLink},
	{"freeze the operator in a command", (*rig).freezeInCommand},
	{"fill the tables' disk", (*rig).fillTables},
}, walFaults()...)

// inject strikes n times, about gap apart. Each round has every fault once, in a seeded order.
func (r *rig) inject(n int, gap time.Duration) {
	for range n {
		if len(r.round) == 0 {
			r.round = r.random.Perm(len(faults))
		}
		f := faults[r.round[0]]
		r.round = r.round[1:]
		r.injected++
		time.Sleep(upTo(r.random, 2*gap))
		fmt.Fprintf(r.log, "harness %s fault %d: %s\n", Now(), r.injected, f.name)
		f.strike(r)
		if r.t.Failed() {
			r.t.FailNow()
		}
	}
}

func (r *rig) pick(from []*supervisor) *supervisor { return from[r.random.IntN(len(from))] }

func pastTheLease(r *rand.Rand) time.Duration { return lease + upTo(r, 2*lease) }

func (r *rig) freeze(s *supervisor) {
	d := pastTheLease(r.random)
	r.lasting.Go(func() { s.freeze(func() { time.Sleep(d) }) })
}

func (r *rig) terminateBackends() {
	for range 3 {
		r.exec(`
			select pg_terminate_backend(pid) from pg_stat_activity
			where application_name in ($1, $2, $3) and (state <> 'idle' or pid % 2 = 0)`, publishing, working, operating)
		time.Sleep(upTo(r.random, 100*time.Millisecond))
	}
}

func (r *rig) crash() {
	r.server.Crash()
	time.Sleep(upTo(r.random, 2*lease))
	require.NoError(r.t, r.server.Start())
	r.pool.Reset()
}

// dropTraffic silences the proxy. Connections that it has silenced are closed only later,
// as by TCP keepalives.
func (r *rig) dropTraffic() {
	proxy, dark, silent := r.proxy, pastTheLease(r.random), pastTheLease(r.random)
	proxy.Drop()
	r.lasting.Go(func() {
		time.Sleep(dark)
		proxy.Resume()
		time.Sleep(silent)
		proxy.Cut()
	})
}

// slowLink lets the round trips of the proxy take up to half a lease, and narrows it.
func (r *rig) slowLink() {
	proxy, d := r.proxy, pastTheLease(r.random)
	proxy.Delay(lease/50 + upTo(r.random, lease/4))
	proxy.Throttle(10_000 + r.random.IntN(100_000))
	r.lasting.Go(func() {
		time.Sleep(d)
		proxy.Delay(0)
		proxy.Throttle(0)
	})
}

// makeReadOnly binds open connections too, from their next transaction on.
func (r *rig) makeReadOnly() {
	r.exec(`alter system set default_transaction_read_only = on`)
	r.exec(`select pg_reload_conf()`)
	time.Sleep(lease/2 + upTo(r.random, 3*lease/2))
	r.exec(`alter system reset default_transaction_read_only`)
	r.exec(`select pg_reload_conf()`)
}

// cutCommits strikes many times, to hit publishers, exchanges and handlers alike.
func (r *rig) cutCommits(arm func(*testproxy.Proxy) <-chan struct{}) {
	for range 12 {
		select {
		case <-arm(r.proxy):
			time.Sleep(upTo(r.random, 40*time.Millisecond))
		case <-time.After(2 * lease):
			return // another fault keeps the proxy quiet, and this strikes when that is over
		}
	}
}

// promoteStandby sets up a synchronous standby, crashes the primary under load, and fails over.
func (r *rig) promoteStandby() {
	primary, primaryPool := r.server, r.pool
	standby, err := primary.StartStandby(settings...)
	require.NoError(r.t, err)
	r.own(standby)

	r.exec(`alter system set synchronous_standby_names = '*'`)
	r.exec(`select pg_reload_conf()`)
	r.await(r.pool, `select count(*) = 1 from pg_stat_replication where sync_state = 'sync'`)
	// Commits wait only once the checkpointer has read the setting. Those before must arrive too.
	r.exec(`checkpoint`)
	r.await(r.pool, `select flush_lsn >= $1::text::pg_lsn from pg_stat_replication`,
		collect(r, pgx.RowTo[string], `select pg_current_wal_lsn()::text`)[0])
	time.Sleep(upTo(r.random, lease))

	primary.Crash()
	r.use(standby) // for a moment, the processes find a server that is read-only
	time.Sleep(upTo(r.random, lease/2))
	r.await(r.pool, `select pg_promote(wait => false)`) // a statement that waits can hold up the replay
	r.await(r.pool, `select not pg_is_in_recovery()`)
	primaryPool.Close()
	require.NoError(r.t, primary.Close())
}

// expireLeases does what a forward step of the database's clock would. The holders believe
// that their leases are valid, so only the fence can stop them.
func (r *rig) expireLeases() {
	for range 5 {
		err := pgx.BeginFunc(r.t.Context(), r.pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(r.t.Context(), `
				select from outbox.subscriptions order by id for no key update;
				update outbox.leases set expires_at = least(expires_at, clock_timestamp())`)
			return err
		})
		require.NoError(r.t, err)
		time.Sleep(upTo(r.random, 200*time.Millisecond))
	}
}
