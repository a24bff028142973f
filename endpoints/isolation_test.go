package endpoints_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

var oneAtATime = outbox.Limits{TenantConcurrency: 1}

func TestAnEndpointThatHangsTakesFourSenders(t *testing.T) {
	r := newRig(t)
	r.answer("slow", hang)
	r.start(endpoints.Config{Concurrency: 5, Timeout: time.Hour})
	ids := r.publishMany(50, "slow quick")
	r.awaitRequests("quick", 50)
	r.awaitRequests("slow", 4)
	r.passBy()
	assert.ElementsMatch(t, ids, r.seen("quick"))
	assert.Len(t, r.seen("slow"), 4)
}

func TestRetryAfterHoldsBackItsEndpointAlone(t *testing.T) {
	r := newRig(t)
	r.answer("busy", status(http.StatusTooManyRequests, "Retry-After", "600"))
	r.start(endpoints.Config{Limits: oneAtATime, Retries: []time.Duration{0}})
	r.publishMany(20, "busy quick")
	r.awaitDown("busy")
	r.awaitRequests("quick", 20)
	r.passBy()
	assert.Len(t, r.seen("busy"), 1)
	for _, d := range r.log("busy") {
		assert.WithinDuration(t, time.Now().Add(10*time.Minute), d.NextAt, 2*testdb.Patience)
	}

	r.answer("busy", nil)
	require.NoError(t, r.Resume(t.Context(), "busy"))
	r.AwaitDrained()
	assert.Equal(t, map[endpoints.State]int{endpoints.Delivered: 20}, r.states("busy"))
}

func TestARestThatAnEndpointAsksForIsBounded(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusServiceUnavailable, "Retry-After", "99999999999"))
	r.start(endpoints.Config{Retries: []time.Duration{0}})
	r.publishMany(1, "a")
	assert.WithinDuration(t, time.Now().Add(time.Hour), r.awaitAttempts("a", 1).NextAt, 2*testdb.Patience)
}

// betweenExchanges begins a change made by hand, which a running exchange could overwrite or deadlock with.
const betweenExchanges = `select from outbox.subscriptions order by id for no key update;`

func TestAnEndpointThatIsDownIsProbedWithLongerAndLongerRests(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusBadGateway))
	r.start(endpoints.Config{Limits: oneAtATime})
	r.publishMany(200, "a")
	attempts := func() (times []time.Time) {
		return testdb.Column[time.Time](r.DB, `select (detail ->> 'at')::timestamptz from outbox.history order by 1`)
	}
	r.await("two probes", func() bool { return len(attempts()) >= 5 })
	times := attempts()
	for i := 3; i < len(times); i++ {
		assert.GreaterOrEqual(t, times[i].Sub(times[i-1]), 750*time.Millisecond, "the rest before request %d", i+1)
	}

	r.Exec(betweenExchanges + `update outbox.tenants set failing_since = failing_since - interval '1 hour'`)
	r.Await(`select rests_until between now() + interval '2 minutes' and now() + interval '5 minutes' from outbox.tenants where name = 'a'`)
	failed := len(r.seen("a"))
	r.passBy()
	require.Len(t, r.seen("a"), failed)

	r.answer("a", nil)
	r.Exec(betweenExchanges + `update outbox.tenants set rests_until = now(), probe_at = now() where name = 'a'`)
	r.await("the backlog", func() bool { return r.states("a")[endpoints.Delivered] == 200-failed })
	assert.Len(t, r.seen("a"), 200, "those that failed keep to their schedules")
}

func TestOldMessagesThatAnEndpointCannotTakeDoNotKeepItDown(t *testing.T) {
	r := newRig(t)
	r.answer("a", func(w http.ResponseWriter, req *http.Request) {
		if strings.HasPrefix(req.Header.Get("Webhook-Id"), "poison") {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	r.start(endpoints.Config{Limits: oneAtATime})
	var poison []*message.Message
	for i := range 500 {
		poison = append(poison, event(fmt.Sprint("poison", i), "", "a"))
	}
	r.publish(poison...)
	// Batches are fanned out side by side, and the good one must be the newest.
	r.Await(`select count(*) = 500 from outbox.deliveries where tenant = 'a'`)
	r.awaitDown("a")
	r.publish(event("good", "", "a"))
	r.await("the good one", func() bool { return r.states("a")[endpoints.Delivered] == 1 })
}

func TestAnEndpointThatRefusesSomeBodiesIsNotDown(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusUnprocessableEntity))
	r.start(endpoints.Config{})
	r.publishMany(200, "a")
	r.awaitRequests("a", 200)
	assert.Zero(t, testdb.Value[int](r.DB, `select count(rests_until) from outbox.tenants`))
}

func TestEndpointsThatTimeOutShareAQuarterOfTheSenders(t *testing.T) {
	r := newRig(t)
	var all []string
	for i := range 12 {
		all = append(all, fmt.Sprint("slow", i))
		r.answer(all[i], hang)
	}
	stop := r.start(endpoints.Config{Concurrency: 8, Limits: oneAtATime, Timeout: 50 * time.Millisecond})
	r.publishMany(100, strings.Join(all, " "))
	r.Await(`select count(*) = 12 from outbox.tenants where slow`)
	stop()

	r.start(endpoints.Config{Concurrency: 8, Limits: oneAtATime, Timeout: time.Hour})
	r.Await(`select sum(running) >= 2 and bool_and(rests_until < now()) from outbox.tenants`)
	r.publishMany(30, "quick")
	r.awaitRequests("quick", 30)
	assert.Equal(t, 2, testdb.Value[int](r.DB, `select sum(running) from outbox.tenants where slow`))
}

func TestADisabledEndpointsDeliveriesWaitAndSpendNothing(t *testing.T) {
	r := newRig(t)
	r.change("a", func(c *customer) { c.endpoint.Disabled = true })
	r.start(endpoints.Config{})
	r.publish(event("1", "k", "a"), event("2", "k", "a"), event("3", "k", "a"))
	r.awaitDown("a")
	r.passBy()
	assert.Empty(t, r.seen("a"))

	r.change("a", func(c *customer) { c.endpoint.Disabled = false })
	require.NoError(t, r.Resume(t.Context(), "a"))
	r.AwaitDrained()
	assert.Equal(t, []string{"1", "2", "3"}, r.seen("a"))
	assert.Len(t, r.log("a")[2].Attempts, 1)
}

func TestAnEndpointThatIsEnabledWithoutAResumeIsFoundByItsProbe(t *testing.T) {
	r := newRig(t)
	r.change("a", func(c *customer) { c.endpoint.Disabled = true })
	r.start(endpoints.Config{ProbeInterval: 50 * time.Millisecond})
	r.publishMany(10, "a")
	r.awaitDown("a")
	r.change("a", func(c *customer) { c.endpoint.Disabled = false })
	r.awaitRequests("a", 10)
}

func TestCustomersFailuresAreNoProblemOfTheOperators(t *testing.T) {
	r := newRig(t)
	r.answer("down", status(http.StatusTooManyRequests, "Retry-After", "600"))
	r.answer("picky", status(http.StatusBadRequest))
	r.start(endpoints.Config{Limits: oneAtATime, Retries: []time.Duration{0}})
	r.publish(event("1", "k", "down picky"), event("2", "k", "down"))
	r.publishMany(5, "down")
	r.awaitDown("down")
	r.await("a failure", func() bool { return r.states("picky")[endpoints.Failed] == 1 })
	r.passBy()
	r.Exec(betweenExchanges + `
		update outbox.messages set published_at = published_at - interval '5 minutes';
		update outbox.deliveries set failed_at = failed_at - interval '5 minutes', due_at = due_at - interval '5 minutes';
		update outbox.history set at = at - interval '5 minutes';
		update outbox.subscriptions set failing_since = now() - interval '5 minutes', failed_runs = 9`)

	operator, err := admin.New(r.Pool, admin.Config{}, nil)
	require.NoError(t, err)
	stats, err := operator.Stats(t.Context())
	require.NoError(t, err)
	require.Len(t, stats.Problems, 1)
	assert.Equal(t, admin.Notice, stats.Problems[0].Severity)
	assert.Equal(t, "has 1 dead letter that customers' endpoints did not take", stats.Problems[0].Text)
	var held int64
	for _, sub := range stats.Subscriptions {
		held += sub.Held.TenantDown
	}
	assert.GreaterOrEqual(t, held, int64(5))
	assert.Empty(t, r.errorsLogged())
	require.NoError(t, r.Health())

	r.change("ours", func(c *customer) { c.loadErr = assert.AnError })
	r.publishMany(1, "ours")
	r.await("a failure", func() bool { return r.states("ours")[endpoints.Failed] == 1 })
	stats, err = operator.Stats(t.Context())
	require.NoError(t, err)
	assert.Equal(t, admin.Critical, stats.Problems[0].Severity, "but Load's are")
	assert.NotEmpty(t, r.errorsLogged())
	assert.Empty(t, r.log("ours")[0].Attempts, "and the customer does not see them")
}

func TestProbesLeaveTheOthersHalfTheRoom(t *testing.T) {
	r := newRig(t)
	var all []string
	for i := range 20 {
		all = append(all, fmt.Sprint("off", i))
		r.change(all[i], func(c *customer) { c.endpoint.Disabled = true })
	}
	r.start(endpoints.Config{Concurrency: 1, ProbeInterval: time.Microsecond})
	r.publishMany(1, strings.Join(all, " "))
	r.Await(`select count(asked_until) = 20 from outbox.tenants`)
	r.publishMany(20, "quick")
	r.awaitRequests("quick", 20)
}

func TestAfterTwoCrashesNobodyWaitsForAnEndpointThatHangs(t *testing.T) {
	r := newRig(t)
	r.answer("slow", hang)
	r.answer("quick", hang)
	r.start(endpoints.Config{Timeout: time.Hour})
	r.publishMany(1, "slow")
	r.awaitRequests("slow", 1)
	r.publishMany(1, "quick")
	r.awaitRequests("quick", 1)
	r.RevokeLeases()
	r.awaitRequests("slow", 2)
	r.awaitRequests("quick", 2)
	r.RevokeLeases()
	r.awaitRequests("slow", 3)
	r.awaitRequests("quick", 3)
}
