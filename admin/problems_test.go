package admin_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// pass makes all that has happened so much older.
func (f *fixture) pass(d time.Duration) {
	f.t.Helper()
	f.Exec(strings.ReplaceAll(`
		update outbox.subscriptions set moved_at = moved_at - @d, resumed_at = resumed_at - @d, failing_since = failing_since - @d;
		update outbox.messages set published_at = published_at - @d, due_at = due_at - @d;
		update outbox.deliveries set due_at = due_at - @d, failed_at = failed_at - @d;
		update outbox.tenants set heads = (select array_agg(row(h.rank, h.due_at - @d, h.message_id)::outbox.place) from unnest(heads) h);
		update outbox.history set at = at - @d`, "@d", fmt.Sprintf("interval '%f seconds'", d.Seconds())))
}

// problems has a line for each: its severity, kind, group, subject and count.
func (f *fixture) problems() []string {
	f.t.Helper()
	var lines []string
	for _, p := range f.stats().Problems {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(p.Severity, p.Kind, p.Group, p.Subject, p.Count)), " "))
	}
	return lines
}

func (f *fixture) awaitProblems(want ...string) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) { assert.Equal(t, want, f.problems()) }, testdb.Patience, 20*time.Millisecond)
}

// failing makes each of these messages wait an hour for its retry.
func failing(uuids ...string) map[string]error {
	outcomes := map[string]error{}
	for _, uuid := range uuids {
		outcomes[uuid] = errLater
	}
	return outcomes
}

func (f *fixture) retry(outcomes map[string]error) {
	f.t.Helper()
	_, err := f.RunNow(f.ctx, admin.Filter{State: admin.Retrying}, now)
	require.NoError(f.t, err)
	f.consume("*", group("g"), outcomes)
}

func TestEveryRunFailing(t *testing.T) {
	f := setup(t)
	f.publish("a", "", "1")
	f.consume("*", group("g"), failing("1"))
	f.pass(time.Minute)
	assert.Empty(t, f.problems(), "one failure is a blip")

	f.publish("b", "k", "2", "3")
	f.consume("*", group("g"), failing("2"))
	require.Equal(t, []string{"critical failing g 2"}, f.problems())
	p := f.stats().Problems[0]
	assert.Contains(t, p.Error, "the Bank is down")
	assert.InDelta(t, 60, p.AgeSeconds, 50)
	assert.Regexp(t, `^has failed every run for .*, with 2 messages to retry and 1 blocked message$`, p.Text)

	f.retry(nil)
	assert.Empty(t, f.problems())
}

func TestFailuresOfMessagesThatAreGoneCountNoMore(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1", "2")
	f.consume("*", group("g"), failing("1", "2"))
	assert.Empty(t, f.problems(), "it has only just begun")
	f.pass(time.Minute)
	assert.Equal(t, []string{"critical failing g 2"}, f.problems())

	f.changed(2)(f.Discard(f.ctx, admin.Filter{State: admin.Retrying}, now))
	assert.Empty(t, f.problems())
	f.publish("t", "", "3")
	f.consume("*", group("g"), failing("3"))
	assert.Empty(t, f.problems(), "a new failure does not inherit their age")
}

func TestLongRetriesAfterOneBlipAreNotFailing(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1", "2")
	f.consume("*", group("g"), failing("1", "2"))
	f.changed(2)(f.RunNow(f.ctx, admin.Filter{State: admin.Retrying}, now))
	running := f.subscribe("*", group("g"))
	testdb.Receive(t, running)
	testdb.Receive(t, running)
	f.pass(time.Minute)
	assert.Empty(t, f.problems())

	f.Exec(`update outbox.deliveries set attempts = 2`)
	assert.Equal(t, []string{"critical failing g 2"}, f.problems(), "a handler that is slow to fail is still failing")
	f.Exec(`insert into outbox.reports (message_id, kind, value) select id, 'progress', '1' from outbox.messages`)
	assert.Empty(t, f.problems())
}

func TestOneTopicFailingAmongOthers(t *testing.T) {
	f := setup(t)
	f.publish("mail", "", "sent", "m1", "m2", "discarded")
	f.publish("order", "", "poison", "poison-2", "o1")
	outcomes := failing("m1", "m2", "discarded", "poison", "poison-2")
	f.consume("*", group("g"), outcomes)
	f.changed(1)(f.Discard(f.ctx, admin.Filter{UUID: "discarded"}, now))
	assert.Empty(t, f.problems())

	f.pass(time.Minute)
	f.publish("order", "", "o2")
	f.consume("*", group("g"), outcomes)
	require.Equal(t, []string{"critical failing g mail 2"}, f.problems())
	assert.Contains(t, f.stats().Problems[0].Error, "the Bank is down")

	f.publish("mail", "", "m3")
	f.consume("*", group("g"), outcomes)
	assert.Empty(t, f.problems(), "it works again, and the old ones wait for their retries")
}

func TestKeysBlockedForLong(t *testing.T) {
	f := setup(t)
	f.publishLater("t", "delayed", "later")
	f.publish("t", "delayed", "behind-later")
	f.publish("t", "snoozed", "snoozes", "behind-snooze")
	f.publish("t", "failed", "fails", "behind-1", "behind-2")
	f.publish("t", "alone", "lone")
	f.pass(10 * time.Minute) // a backlog, which blocks nothing
	outcomes := failing("fails", "lone")
	outcomes["snoozes"] = outbox.Snooze(time.Hour)
	f.consume("*", group("g"), outcomes)
	f.publish("t", "", "fine")
	f.consume("*", group("g"), outcomes)
	assert.Equal(t, []string{"warning blocked g snoozed 1"}, f.problems())

	f.pass(time.Minute)
	f.retry(outcomes)
	require.Equal(t, []string{"critical blocked g failed 2", "warning blocked g snoozed 1"}, f.problems(), "a retry does not make it young")
	p := f.stats().Problems[0]
	assert.Equal(t, f.id("fails"), p.MessageID)
	assert.Contains(t, p.Error, "the Bank is down")

	f.retry(nil)
	assert.Empty(t, f.problems())
}

func TestAHandlerThatHangs(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1", "2")
	f.consume("t", group("g"), nil)
	// What a worker would report. The tests in a browser wait for a real one to.
	f.Exec(`insert into outbox.leases (subscription_id, id, claim, expires_at, lanes, worker) values (1, 1, 1, now() + '1 hour', '{}', 'host:1')`)
	ranFor := func(age string, slow int) {
		f.Exec(`update outbox.leases set slow_count = $2, slow_ids = '{1,2}', slow_since = array_fill(now() - $1::text::interval, '{2}')`, age, slow)
	}
	ranFor("10 seconds", 2)
	assert.Empty(t, f.problems())
	ranFor("13 minutes", 30)
	assert.Equal(t, []string{"critical hanging g 30"}, f.problems())
	patient, err := admin.New(f.Pool, admin.Config{HangAfter: time.Hour}, nil)
	require.NoError(t, err)
	stats, err := patient.Stats(f.ctx)
	require.NoError(t, err)
	assert.Empty(t, stats.Problems)
	_, err = admin.New(f.Pool, admin.Config{HangAfter: 60}, nil)
	require.ErrorContains(t, err, "HangAfter 60ns is below the minimum of 5s")

	f.Exec(`insert into outbox.reports (message_id, kind, value, at) values (1, 'progress', '1', now()), (2, 'progress', '1', now() - interval '5 minutes')`)
	require.Equal(t, []string{"critical hanging g 1"}, f.problems())
	assert.EqualValues(t, 2, f.stats().Problems[0].MessageID)
	assert.InDelta(t, 300, f.stats().Problems[0].AgeSeconds, 100)
	workers, err := f.Workers(f.ctx, admin.Ref{Group: "g"})
	require.NoError(t, err)
	require.Len(t, workers, 1)
	assert.Equal(t, "host:1", workers[0].Name)
	assert.True(t, workers[0].SlowRuns[0].ProgressAt.After(workers[0].SlowRuns[1].ProgressAt))
	_, err = f.Workers(f.ctx, admin.Ref{Group: "typo"})
	require.ErrorIs(t, err, admin.ErrNotFound)

	f.Exec(`update outbox.leases set expires_at = now()`)
	assert.Empty(t, f.problems(), "a worker that has died hangs no more")
}

type publisherFunc func() error

func (p publisherFunc) Publish(string, ...*message.Message) error { return p() }
func (publisherFunc) Close() error                                { return nil }

func TestADestinationThatIsDown(t *testing.T) {
	for _, n := range []int{1, 200} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			f := setup(t)
			var up atomic.Bool
			forwardtest.Run(t, f.DB, forwardtest.AllTo(forwarder.Destination{Name: `the "bank"`, Publisher: publisherFunc(func() error {
				if up.Load() {
					return nil
				}
				return errors.New("status 503")
			})}), forwarder.Config{})
			f.publishMany(n, n)
			f.awaitProblems(fmt.Sprint(`critical destination_down forwarder the "bank" `, n))
			assert.Contains(t, f.stats().Problems[0].Error, "status 503")
			up.Store(true)
			f.awaitProblems()
		})
	}
}

func TestParkedMessagesThatAreNoOutage(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1", "2", "3")
	f.consume("*", group("g"), map[string]error{"1": outbox.Snooze(time.Hour), "2": outbox.Snooze(time.Hour), "3": outbox.Snooze(time.Hour)})
	park := func(mark string) {
		f.Exec(`update outbox.deliveries set waits_for = 'parked until destination "d" recovers' || $1::text, failed_at = now()`, mark)
	}
	park(" (busy)")
	f.pass(40 * time.Second)
	assert.Empty(t, f.problems())
	f.pass(time.Minute)
	assert.Equal(t, []string{"warning lagging g 3"}, f.problems())

	park("")
	assert.Empty(t, f.problems(), "a blip")
	f.pass(40 * time.Second)
	assert.Equal(t, []string{"critical destination_down g d 3"}, f.problems(), "it asked for a long wait, or the forwarder has stopped")

	park(" (lasting)")
	f.pass(40 * time.Second)
	f.Exec(`update outbox.deliveries set due_at = now() where message_id < 3`)
	assert.Empty(t, f.problems(), "it has recovered, and is slow to take its backlog")
}

func TestABusyDestinationIsNotDown(t *testing.T) {
	f := setup(t)
	release := make(chan struct{})
	defer close(release)
	slow := &forwarder.Destination{Name: "slow", Publisher: publisherFunc(func() error { <-release; return nil })}
	other := &forwarder.Destination{Name: "other", Publisher: publisherFunc(func() error { return nil })}
	forwardtest.Run(t, f.DB, []forwarder.Route{{Match: "t", To: slow}, {Match: "*", To: other}}, forwarder.Config{Subscriber: subscriber.Config{Concurrency: 2}})
	f.publishMany(20, 20)
	forwardtest.AwaitError(f.DB, 18, "parked until")
	f.pass(40 * time.Second)
	for _, p := range f.stats().Problems {
		assert.NotEqual(t, admin.ProblemDestinationDown, p.Kind)
	}
}

func TestAWorkerGetsTimeToNoticeAResume(t *testing.T) {
	f := setup(t)
	f.declare("g", "t")
	ref := admin.Ref{Group: "g"}
	_, err := f.Pause(f.ctx, ref)
	require.NoError(t, err)
	f.publish("t", "", "1")
	f.pass(time.Hour)
	assert.Equal(t, []string{"warning paused g 1"}, f.problems())

	_, err = f.Resume(f.ctx, ref)
	require.NoError(t, err)
	assert.Equal(t, []string{"warning lagging g 1"}, f.problems())
	f.pass(time.Minute)
	assert.Equal(t, []string{"critical no_consumer g 1"}, f.problems())
}

func TestAWorkerGetsTimeToNoticeARequeue(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2")
	f.consume("t", group("g"), dying("1"))
	f.pass(time.Hour)
	f.changed(1)(f.Requeue(f.ctx, all, now))
	assert.False(t, f.stats().Subscriptions[0].Unattended)
}

func TestAWorkerGetsTimeToNoticeAKeyThatADiscardHasFreed(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2")
	f.consume("t", group("g"), dying("1"))
	f.pass(time.Hour)
	f.changed(1)(f.Discard(f.ctx, admin.Filter{State: admin.Dead}, now))
	assert.False(t, f.stats().Subscriptions[0].Unattended)
}

func TestTheWorstProblemsComeFirst(t *testing.T) {
	f := setup(t)
	assert.NotNil(t, f.stats().Problems, "an empty list in JSON")
	f.publish("small", "", "1")
	f.consume("small", group("a"), dying("1"))
	f.publish("jammed", "k", "3", "4", "5")
	f.consume("jammed", group("c"), dying("3"))
	f.declare("b", "t")
	f.declare("z", "t")
	_, err := f.Pause(f.ctx, admin.Ref{Group: "b"})
	require.NoError(t, err)
	f.publishMany(50, 5)
	f.publish("nobody", "", "2")
	f.pass(time.Hour)
	assert.Equal(t, []string{"critical no_consumer z 50", "critical dead c 1", "critical dead a 1", "warning paused b 50", "notice unsubscribed 1"}, f.problems())
}

func TestADeadLetterIsNotBlamedForAllThatIsBlocked(t *testing.T) {
	f := setup(t)
	f.everyState()
	assert.Equal(t, "has 2 dead letters, and 3 blocked messages in all", f.stats().Problems[0].Text)
}

func TestWithdrawnJobsCountAsDone(t *testing.T) {
	f := setup(t)
	const topic = "$job/default/mail"
	enqueue := func(topic string, uuids ...string) {
		f.Exec(`insert into outbox.messages (topic, uuid, payload) select $1, unnest($2::text[]), ''`, topic, uuids)
	}
	enqueue(topic, "succeeds", "dead", "retrying")
	outcomes := dying("dead")
	outcomes["retrying"] = errLater
	f.consume("$job/default/*", group("jobs"), outcomes)
	enqueue(topic, "unread")
	enqueue("$job/other/mail", "unqueued")
	f.declare("audit", "$job/default/*")
	f.pass(time.Hour)
	assert.Equal(t, []string{"critical no_consumer audit 4", "critical no_consumer jobs 3", "critical dead jobs 1", "critical unsubscribed other 1"}, f.problems())

	f.Exec(`select outbox.cancel(topic, uuid) from outbox.messages`)
	assert.Equal(t, []string{"critical no_consumer audit 4"}, f.problems(), "a request binds only the queue")
	stats := f.stats()
	assert.Equal(t, admin.Counts{}, stats.Subscriptions[1].Counts)
	assert.EqualValues(t, 1, stats.Succeeded)
}

func TestSucceededCountsOnlySuccesses(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1", "2", "mended", "discarded", "retrying")
	outcomes := dying("mended", "discarded")
	outcomes["retrying"] = errLater
	f.consume("t", group("g"), outcomes)
	f.publish("t", "", "3")
	assert.EqualValues(t, 2, f.stats().Succeeded)

	f.changed(1)(f.Discard(f.ctx, admin.Filter{UUID: "discarded"}, now))
	f.changed(1)(f.Requeue(f.ctx, all, now))
	assert.EqualValues(t, 2, f.stats().Succeeded)
	f.consume("t", group("g"), nil)
	assert.EqualValues(t, 4, f.stats().Subscriptions[0].Succeeded)
}
