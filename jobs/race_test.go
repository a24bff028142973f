package jobs_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

// racer is one job of TestCancelRacesLeaseCommitTakeoverAndRequeue.
type racer struct {
	ref       jobs.Ref
	started   chan struct{}
	runs      atomic.Int32
	cancelled atomic.Bool // a cancel has committed
	doomed    atomic.Bool // before any commit of the job could
}

func TestCancelRacesLeaseCommitTakeoverAndRequeue(t *testing.T) {
	r := newRig(t)
	const callers, each = 6, 40
	racers := make([]racer, callers*each)
	job := jobs.Define("race", func(ctx context.Context, arg string) error {
		i := must(strconv.Atoi(arg))
		run := racers[i].runs.Add(1)
		if run == 1 {
			close(racers[i].started)
		}
		if err := write(ctx, arg); err != nil || (i%5 == 0 && run == 1) {
			return outbox.Permanent(errBoom)
		}
		time.Sleep(time.Duration(i%4) * time.Millisecond)
		return nil
	}, jobs.Config{Retries: jobs.Unlimited, Backoff: noWait})
	for range 2 {
		r.run(must(jobs.NewWorker(testdb.Connect(t, r.URL), []jobs.Definition{job}, jobs.WorkerConfig{PollInterval: 20 * time.Millisecond}, nil)))
	}
	r.Await(`select exists (select from outbox.subscriptions)`)

	troubles, calm := context.WithCancel(t.Context())
	var operator, all sync.WaitGroup
	defer operator.Wait()
	defer calm()
	var revoking atomic.Bool
	revoking.Store(true)
	operator.Go(func() {
		for round := 0; troubles.Err() == nil; round++ {
			r.Exec(`select outbox.requeue(id, array(select message_id from outbox.deliveries where state = 'dead')) from outbox.subscriptions`)
			if round%4 == 0 && revoking.Load() {
				r.RevokeLeases()
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	for caller := range callers {
		all.Go(func() {
			random := rand.New(rand.NewPCG(14, uint64(caller)))
			for i := caller * each; i < (caller+1)*each; i++ {
				c := &racers[i]
				c.started = make(chan struct{})
				c.ref = byUUID(r.enqueue(job, strconv.Itoa(i), jobs.Options{Key: []string{"", strconv.Itoa(caller)}[i%2]}))
				if random.IntN(2) == 0 {
					testdb.AwaitClosed(t, c.started)
				}
				commit := random.IntN(4) > 0
				_ = pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
					c.cancelled.Store(must(job.Cancel(t.Context(), r.pub.InTx(tx), c.ref)) && commit)
					time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
					return map[bool]error{false: errBoom}[commit]
				})
				c.doomed.Store(r.status(job, c.ref).State == jobs.Cancelled)
			}
		})
	}
	all.Wait()
	revoking.Store(false)
	r.Await(`select not exists (select from outbox.deliveries) and not exists (select from outbox.cancels)
		and not exists (select from outbox.subscriptions s, outbox.messages m where not outbox.admitted(s, m.id, m.xid))`)

	effects, ends := r.effects(), map[jobs.State]int{}
	for i := range racers {
		c := &racers[i]
		state := r.status(job, c.ref).State
		ends[state]++
		written := len(slices.DeleteFunc(slices.Clone(effects), func(e string) bool { return e != strconv.Itoa(i) }))
		switch state {
		case jobs.Succeeded:
			assert.Equal(t, 1, written, "job %d", i)
			assert.False(t, c.doomed.Load(), "job %d was said to be cancelled", i)
		case jobs.Cancelled:
			assert.Zero(t, written, "job %d", i)
			assert.True(t, c.cancelled.Load(), "job %d", i)
		default:
			t.Errorf("job %d is %s", i, state)
		}
	}
	for caller := range callers {
		keyed := testdb.Column[int](r.DB, `select what::int from effects where what::int % 2 = 1 and what::int / $1 = $2 order by n`, each, caller)
		assert.True(t, slices.IsSorted(keyed), keyed)
	}
	t.Log(ends, testdb.Column[string](r.DB, `select kind || ' ' || count(*) from outbox.history group by kind`))
	require.Positive(t, ends[jobs.Succeeded])
	require.Positive(t, ends[jobs.Cancelled])
	assert.Equal(t, ends[jobs.Succeeded], testdb.Value[int](r.DB, `select last_position - unsuccessful from outbox.subscriptions`))
}
