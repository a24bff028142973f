package jobs_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

var (
	inAnHour = jobs.Options{UniqueKey: "doc", Debounce: time.Hour}
	atOnce   = jobs.Options{UniqueKey: "doc", Debounce: time.Microsecond}
	theDoc   = jobs.Ref{UniqueKey: "doc"}
)

func TestDebounceRunsOnceWithTheLastArguments(t *testing.T) {
	r := newRig(t)
	admitted := r.enqueue(moody, "admitted", inAnHour)
	r.burst(moody)
	batch := must(moody.EnqueueBatch(t.Context(), r.pub, []jobs.Item[string]{
		{Args: "unread", Options: inAnHour}, {Args: "last", Options: inAnHour},
		{Args: "another", Options: jobs.Options{UniqueKey: strings.Repeat("k", 1024), Debounce: time.Hour}},
	}))
	rolledBack := r.Begin()
	must(moody.Enqueue(t.Context(), r.pub.InTx(rolledBack), "rolled back", inAnHour))
	require.NoError(t, rolledBack.Rollback(t.Context()))
	r.burst(moody)
	assert.Empty(t, r.effects())
	assert.False(t, batch[1].Duplicate)
	assert.Equal(t, batch[1].UUID, r.status(moody, theDoc).UUID)

	r.fastForward()
	r.burst(moody)
	assert.ElementsMatch(t, []string{"last", "another"}, r.effects())
	assert.Equal(t, jobs.Superseded, r.status(moody, byUUID(admitted)).State)
	assert.Equal(t, jobs.Superseded, r.status(moody, byUUID(batch[0])).State)
	assert.Equal(t, jobs.Succeeded, r.status(moody, theDoc).State)
}

func TestDebounceLetsARunEndAndThenRunsAgain(t *testing.T) {
	t.Parallel()
	for want, end := range map[jobs.State]error{jobs.Succeeded: nil, jobs.Superseded: outbox.Permanent(errBoom)} {
		t.Run(string(want), func(t *testing.T) {
			r := newRig(t)
			held, runs := r.heldJob(jobs.Config{})
			r.run(r.worker(jobs.WorkerConfig{}, held))
			first := byUUID(r.enqueue(held, "first", atOnce))
			run := testdb.Receive(t, runs)
			r.enqueue(held, "second", atOnce)
			r.enqueue(held, "third", atOnce)
			r.Await(`select exists (select from outbox.deliveries where message_id = 3 and state = 'waiting')`)
			assert.Empty(t, runs, "runs do not overlap")
			assert.Equal(t, jobs.Running, r.status(held, first).State)
			require.NoError(t, run.ctx.Err())

			run.end <- end
			run = testdb.Receive(t, runs)
			assert.Equal(t, "third", run.args)
			run.end <- nil
			assert.Equal(t, jobs.Succeeded, r.wait(held, theDoc).State)
			assert.Equal(t, want, r.status(held, first).State)
			r.Await(`select not exists (select from outbox.cancels)`)
		})
	}
}

func TestDebounceSupersedesAJobThatIsRetryingOrDead(t *testing.T) {
	r := newRig(t)
	for _, args := range []string{"retry", "die", "last"} {
		r.enqueue(moody, args, atOnce)
		r.burst(moody)
	}
	assert.Equal(t, []string{"last"}, r.effects())
	assert.Zero(t, r.count("outbox.deliveries"))
}

func TestAPlainUniqueJobLeavesNoDeadLetterInTheWayOfDebouncedOnes(t *testing.T) {
	r := newRig(t)
	r.enqueue(moody, "die", atOnce)
	r.burst(moody)
	r.enqueue(moody, "plain", jobs.Options{UniqueKey: "doc"})
	r.burst(moody)
	r.enqueue(moody, "last", atOnce)
	r.burst(moody)
	assert.Equal(t, []string{"plain", "last"}, r.effects())
}

func TestMaxWaitBoundsHowLongEnqueuesPutOffARun(t *testing.T) {
	r := newRig(t)
	options := jobs.Options{UniqueKey: "doc", Debounce: time.Hour, MaxWait: time.Hour}
	r.enqueue(moody, "first", options)
	deadline := r.status(moody, theDoc).RunAt
	r.enqueue(moody, "second", options)
	assert.Equal(t, deadline, r.status(moody, theDoc).RunAt)

	// However long no worker comes, one job that is overdue waits for it, and the latest.
	for i := range 5 {
		r.Exec(`update outbox.unique_jobs set deadline = now()`)
		r.fastForward()
		r.enqueue(moody, "late "+strconv.Itoa(i), options)
	}
	r.burst(moody)
	assert.Equal(t, []string{"second", "late 4"}, r.effects())

	r.enqueue(moody, "next window", options)
	assert.Equal(t, jobs.Scheduled, r.status(moody, theDoc).State)
}

func TestAnOverdueJobThatFailsGivesWay(t *testing.T) {
	r := newRig(t)
	options := jobs.Options{UniqueKey: "doc", Debounce: time.Microsecond, MaxWait: time.Microsecond}
	overdue := byUUID(r.enqueue(moody, "die", options))
	r.enqueue(moody, "last", options)
	assert.Equal(t, jobs.Waiting, r.status(moody, overdue).State)
	r.burst(moody)
	assert.Equal(t, []string{"last"}, r.effects())
	status := r.status(moody, overdue)
	assert.Equal(t, jobs.Superseded, status.State)
	assert.Len(t, status.Failures, 1)
}

func TestCancelByUniqueKeyAlsoStopsTheRunThatWasSuperseded(t *testing.T) {
	r := newRig(t)
	held, runs := r.heldJob(jobs.Config{})
	r.run(r.worker(jobs.WorkerConfig{}, held))
	first := byUUID(r.enqueue(held, "first", atOnce))
	run := testdb.Receive(t, runs)
	r.enqueue(held, "second", atOnce)
	assert.True(t, r.cancel(held, theDoc))
	testdb.AwaitClosed(t, run.ctx.Done())
	run.end <- run.ctx.Err()
	r.Await(`select not exists (select from outbox.deliveries) and not exists (select from outbox.cancels)`)
	assert.Equal(t, jobs.Cancelled, r.status(held, first).State)
	assert.Equal(t, jobs.Cancelled, r.status(held, theDoc).State)
	assert.Empty(t, runs)
}

func TestDebounceRefusesBadOptions(t *testing.T) {
	r := newRig(t)
	for options, want := range map[jobs.Options]string{
		{Debounce: time.Second}:                                     "set a UniqueKey",
		{UniqueKey: "u", Debounce: -1}:                              "negative",
		{UniqueKey: "u", Debounce: time.Second, Delay: time.Second}: "not both",
		{UniqueKey: "u", MaxWait: time.Second}:                      "needs a Debounce",
		{UniqueKey: "u", Debounce: time.Hour, MaxWait: time.Second}: "at least as long",
	} {
		_, err := moody.Enqueue(t.Context(), r.pub, "", options)
		assert.ErrorContains(t, err, want)
	}
}
