package endpoints_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func collect(outages chan<- endpoints.Outage) func(context.Context, endpoints.Outage) error {
	return func(_ context.Context, o endpoints.Outage) error {
		outages <- o
		return nil
	}
}

func (r *rig) notices() int {
	return testdb.Value[int](r.DB, `select count(*) from outbox.messages where topic like '%/gave_up'`)
}

func TestA410IsToldOnceAndItsWritesHappenOnce(t *testing.T) {
	r := newRig(t)
	r.Exec(`create table disabled (id text, status integer)`)
	r.answer("a", status(http.StatusGone))
	var calls atomic.Int32
	for range 2 {
		r.start(endpoints.Config{ProbeInterval: time.Millisecond, GaveUp: func(ctx context.Context, o endpoints.Outage) error {
			tx, err := outbox.Tx(ctx)
			if err == nil {
				_, err = tx.Exec(ctx, `insert into disabled values ($1, $2)`, o.Endpoint, o.Last.Status)
			}
			if calls.Add(1) == 1 {
				return assert.AnError
			}
			return err
		}})
	}
	r.publishMany(20, "a")
	r.awaitRequests("a", 20)
	r.Await(`select exists (select from disabled)`)
	r.passBy()
	assert.Equal(t, 1, r.notices())
	assert.Equal(t, []string{"a 410"}, testdb.Column[string](r.DB, `select id || ' ' || status from disabled`))
}

func TestFailingForTheSetTimeIsToldAndASuccessStartsAfresh(t *testing.T) {
	r := newRig(t)
	outages := make(chan endpoints.Outage, 10)
	r.start(endpoints.Config{GaveUp: collect(outages), GiveUpAfter: 72 * time.Hour})
	failFor := func(age string) {
		r.answer("a", status(http.StatusNotFound))
		r.publishMany(1, "a")
		r.await("a new delivery", func() bool { return r.states("a")[endpoints.Pending] == 1 })
		r.awaitAttempts("a", 1)
		r.Exec(`update outbox.tenants set failing_since = failing_since - $1::interval where name = 'a'`, age)
		r.endWaits()
		r.awaitAttempts("a", 2)
	}
	succeed := func() {
		r.answer("a", nil)
		r.endWaits()
		r.AwaitDrained()
	}
	for range 2 {
		failFor("71 hours")
		succeed()
	}
	assert.Zero(t, r.notices())

	for i := range 2 {
		failFor("73 hours")
		o := testdb.Receive(t, outages)
		assert.Equal(t, "a", o.Endpoint)
		assert.Equal(t, http.StatusNotFound, o.Last.Status)
		assert.WithinDuration(t, time.Now().Add(-73*time.Hour), o.Since, 2*testdb.Patience)
		succeed()
		assert.Equal(t, i+1, r.notices())
	}
	assert.Zero(t, testdb.Value[int](r.DB, `select count(*) from outbox.tenants`), "a healthy endpoint with nothing to do has no row")
}

func TestAFailureLongAgoDoesNotCount(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusNotFound))
	r.start(endpoints.Config{})
	r.publishMany(1, "a")
	r.awaitAttempts("a", 1)
	r.Exec(`update outbox.tenants set failing_since = failing_since - interval '30 days', lapses_at = lapses_at - interval '30 days'`)
	r.endWaits()
	r.awaitAttempts("a", 2)
	r.endWaits()
	r.awaitAttempts("a", 3)
	assert.Zero(t, r.notices())
}

func TestTheDefaultScheduleOutlastsGiveUpAfter(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusBadRequest))
	r.start(endpoints.Config{Retries: []time.Duration{}})
	r.publish(event("1", "k", "a"))
	var total time.Duration
	for n := 1; ; n++ {
		d := r.awaitAttempts("a", n)
		if d.State == endpoints.Failed {
			assert.Len(t, d.Attempts, 11)
			break
		}
		if !d.NextAt.IsZero() {
			total += d.NextAt.Sub(d.Attempts[n-1].At)
		}
		r.endWaits()
	}
	assert.Greater(t, total, 75*time.Hour)
	assert.Less(t, total, 84*time.Hour)

	r.answer("a", nil)
	r.publish(event("2", "k", "a"))
	r.await("the key's next event", func() bool { return r.states("a")[endpoints.Delivered] == 1 })
}

func TestDropEndsOneEndpointsBacklogEvenFromGaveUp(t *testing.T) {
	r := newRig(t)
	r.answer("gone", status(http.StatusGone))
	r.change("other", func(c *customer) { c.endpoint.Disabled = true })
	r.change("gone", func(c *customer) { c.endpoint.Disabled = true })
	dropped := make(chan int64, 10)
	r.start(endpoints.Config{GaveUp: func(ctx context.Context, o endpoints.Outage) error {
		r.change(o.Endpoint, func(c *customer) { c.endpoint.Disabled = true })
		n, err := r.Drop(ctx, o.Endpoint)
		dropped <- n
		return err
	}})
	r.publishMany(2100, "gone") // more than a page
	r.publish(event("1", "k", "gone other"), event("2", "k", "gone other"))
	r.passBy()
	r.change("gone", func(c *customer) { c.endpoint.Disabled = false })
	require.NoError(t, r.Resume(t.Context(), "gone"))

	assert.EqualValues(t, 2102, testdb.Receive(t, dropped))
	assert.Equal(t, map[endpoints.State]int{endpoints.Dropped: 1000}, r.states("gone"))
	r.Await(`select not exists (select from outbox.deliveries where tenant = 'gone')`)
	assert.Equal(t, map[endpoints.State]int{endpoints.Pending: 2}, r.states("other"))
}

func TestADeletedEndpointsDeliveriesAreDropped(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusInternalServerError))
	r.start(endpoints.Config{Limits: oneAtATime, ProbeInterval: 20 * time.Millisecond, Retries: make([]time.Duration, 100_000)})
	r.publishMany(30, "a")
	r.awaitDown("a")
	r.change("a", func(c *customer) { c.loadErr = endpoints.ErrDeleted })
	r.AwaitDrained()
	assert.Equal(t, map[endpoints.State]int{endpoints.Dropped: 30}, r.states("a"))
	assert.Zero(t, testdb.Value[int](r.DB, `select count(*) from outbox.tenants`))
}

func TestResumeOvertakesARequestInProgress(t *testing.T) {
	r := newRig(t)
	resumed := make(chan struct{})
	r.answer("a", func(w http.ResponseWriter, req *http.Request) {
		select {
		case <-resumed:
		case <-req.Context().Done():
		}
		status(http.StatusGone)(w, req)
	})
	r.start(endpoints.Config{Timeout: time.Hour})
	r.publish(event("1", "k", "a"), event("2", "k", "a"))
	r.awaitRequests("a", 1)
	r.answer("a", nil)
	require.NoError(t, r.Resume(t.Context(), "a"))
	close(resumed)
	r.AwaitDrained()
	assert.Equal(t, []string{"1", "1", "2"}, r.seen("a"))
	assert.Zero(t, r.notices())
	assert.Equal(t, http.StatusGone, r.log("a")[1].Attempts[0].Status)
}

func TestResumeOvertakesALoadInProgress(t *testing.T) {
	r := newRig(t)
	var loads atomic.Int32
	r.start(endpoints.Config{Load: func(ctx context.Context, id string) (endpoints.Endpoint, error) {
		if loads.Add(1) == 1 {
			return endpoints.Endpoint{Disabled: true}, r.Resume(ctx, id)
		}
		return r.load(ctx, id)
	}})
	r.publishMany(1, "a")
	r.awaitRequests("a", 1)
}

func TestResumeEndsTheWaitsOfOneEndpointOnEveryPage(t *testing.T) {
	r := newRig(t)
	r.prepare(endpoints.Config{})
	require.NoError(t, r.Resume(t.Context(), "a"), "before any Run")
	r.answer("a", status(http.StatusTooManyRequests, "Retry-After", "600"))
	r.answer("a0", status(http.StatusBadRequest))
	stop := r.start(endpoints.Config{})
	r.publishMany(2100, "a")
	r.publishMany(1, "a0")
	r.passBy()
	r.awaitAttempts("a0", 1)
	stop()
	r.Exec(`update outbox.deliveries set due_at = now() + interval '1 hour'`)
	require.NoError(t, r.Resume(t.Context(), "a"))
	assert.Equal(t, []string{"a0"}, testdb.Column[string](r.DB, `select tenant from outbox.deliveries where due_at > now()`))
}
