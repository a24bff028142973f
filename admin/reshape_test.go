package admin_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

var (
	g         = admin.Ref{Group: "g"}
	fromStart = admin.Replay{From: time.Unix(0, 0)}
)

func (f *fixture) from(uuid string) admin.Replay {
	return admin.Replay{From: testdb.Value[time.Time](f.DB, `select published_at from outbox.messages where uuid = $1::text`, uuid)}
}

func (f *fixture) paused() bool { return f.stats().Subscriptions[0].Paused }

func TestPauseAndResume(t *testing.T) {
	f := setup(t)
	messages := f.subscribe("t", group("g"))
	require.NoError(t, errOf(f.Pause(f.ctx, g)))
	f.publish("t", "k", "1")
	f.consume("t", group("witness"), nil)
	assert.Equal(t, admin.Counts{Ready: 1}, f.counts())

	require.NoError(t, errOf(f.Resume(f.ctx, g)))
	f.expect(messages, "1")
}

func TestReplayKeepsKeyOrder(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2", "3", "4", "5")
	f.consume("t", group("g"), dying("4"))
	f.Exec(`insert into outbox.inbox select published_at, c, uuid from outbox.messages, unnest('{mine,other}'::text[]) c where id < 4`)
	replay := f.from("2")

	replay.ClearInbox = "typo"
	assert.ErrorIs(t, errOf(f.Replay(f.ctx, g, replay, now)), admin.ErrNotFound)
	replay.ClearInbox = "mine"
	for _, options := range []admin.Options{dryRun, now} {
		assert.EqualValues(t, 1, f.counts().Dead)
		replayed, err := f.Replay(f.ctx, g, replay, options)
		require.NoError(t, err)
		assert.Equal(t, admin.Replayed{Messages: 4, InboxRecords: 2, InboxConsumers: []string{"mine", "other"}}, replayed)
	}
	assert.Equal(t, []string{"mine1", "other1", "other2", "other3"}, testdb.Column[string](f.DB, `select consumer || message_id from outbox.inbox order by 1`))
	assert.Equal(t, admin.Counts{Ready: 4}, f.counts())
	f.expect(f.subscribe("t", group("g")), "2", "3", "4", "5")
}

func TestReplayPromotesAnOlderMessageThatQueuedBehind(t *testing.T) {
	f := setup(t)
	config := subscriber.Config{ConsumerGroup: "g", SkipDead: true}
	f.publish("t", "k", "1", "2")
	outcomes := dying("1")
	outcomes["2"] = errLater
	f.consume("t", config, outcomes)
	f.changed(1)(f.Requeue(f.ctx, all, now))
	require.NoError(t, errOf(f.Pause(f.ctx, g)))

	require.NoError(t, errOf(f.Replay(f.ctx, g, f.from("2"), now)))
	f.checkLanes()
	assert.True(t, f.paused(), "an operator's own pause stays")
}

func TestReplayKeepsWhatAnEarlierPatternAdmitted(t *testing.T) {
	f := setup(t)
	f.publish("order.created", "a", "created")
	f.publish("order.paid", "b", "paid")
	f.consume("order.*", group("g"), dying("paid"))
	require.NoError(t, errOf(f.ChangeSubscription(f.ctx, g, admin.Change{Pattern: "order.created"}, now)))
	require.NoError(t, errOf(f.Replay(f.ctx, g, fromStart, now)))
	assert.Equal(t, []string{"paid"}, f.find(admin.Filter{State: admin.Dead}))
	f.expect(f.subscribe("order.created", group("g")), "created")
}

func TestReplayWaitsForRunningHandlers(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2")
	messages := f.subscribe("t", group("g"))
	f.expect(messages, "1")
	running := testdb.Receive(t, messages)

	impatient, cancel := context.WithCancel(f.ctx)
	done := background(func() error { return errOf(f.Replay(impatient, g, fromStart, now)) })
	f.Await(`select paused from outbox.subscriptions`)
	cancel()
	assert.ErrorIs(t, testdb.Receive(t, done), context.Canceled)
	assert.False(t, f.paused())

	done = background(func() error { return errOf(f.Replay(f.ctx, g, fromStart, now)) })
	f.Await(`select paused from outbox.subscriptions`)
	assert.True(t, testdb.Value[bool](f.DB, `select outbox.rewind(1, 1, null, null) is null`))
	running.Ack()
	require.NoError(t, testdb.Receive(t, done))
	f.expect(messages, "1", "2")
}

// interrupted returns what stops a change after its first page.
func (f *fixture) interrupted() (context.Context, admin.Options) {
	ctx, cancel := context.WithCancel(f.ctx)
	f.t.Cleanup(cancel)
	return ctx, admin.Options{Progress: func(int64) { cancel() }}
}

// severalPages is how many deliveries parkMany makes.
const severalPages = 11_000

// parkMany queues messages in group g, in keys whose first ones are not due.
func (f *fixture) parkMany() {
	f.publishMany(severalPages, 100)
	f.Exec("update outbox.messages set due_at = now() + '1 hour' where id <= 100")
	f.consume("t", group("g"), nil)
	f.Exec("update outbox.messages set due_at = null where id <= 100")
}

// expectAllInOrder receives what parkMany has published, once and in the order of each key.
func (f *fixture) expectAllInOrder(config subscriber.Config) {
	messages, last := f.subscribe("t", config), map[string]int{}
	for range severalPages {
		msg := testdb.Receive(f.t, messages)
		n, err := strconv.Atoi(msg.UUID)
		require.NoError(f.t, err)
		require.Greater(f.t, n, last[outbox.Key(msg)])
		last[outbox.Key(msg)] = n
		msg.Ack()
	}
	f.AwaitDrained()
}

func TestWorkersFinishAnInterruptedReplay(t *testing.T) {
	f := setup(t)
	f.parkMany()
	ctx, options := f.interrupted()
	require.ErrorContains(t, errOf(f.Replay(ctx, g, fromStart, options)), "the change has begun")
	assert.False(t, f.paused())
	assert.ErrorIs(t, errOf(f.Discard(f.ctx, all, now)), admin.ErrConflict)
	f.expectAllInOrder(group("g"))
}

func TestAnotherTryFinishesAnInterruptedReplay(t *testing.T) {
	f := setup(t)
	f.parkMany()
	ctx, options := f.interrupted()
	require.ErrorIs(t, errOf(f.Replay(ctx, g, fromStart, options)), context.Canceled)
	require.NoError(t, errOf(f.Replay(f.ctx, g, fromStart, now)))
	assert.Zero(t, testdb.Value[int](f.DB, "select count(*) from outbox.deliveries"))
}

func TestTheReleasedCommandMakesAChangeInOneCall(t *testing.T) {
	for _, call := range []string{"unsubscribe(1)", "rewind(1, 1, null, null)", "change_subscription(1, null, null, true, null)"} {
		t.Run(call, func(t *testing.T) {
			f := setup(t)
			f.parkMany()
			assert.True(t, testdb.Value[bool](f.DB, "select outbox."+call+" is not null"))
			assert.Zero(t, testdb.Value[int](f.DB, "select count(reshape) from outbox.subscriptions"))
		})
	}
}

func TestWorkersFinishAnInterruptedChangeOfMode(t *testing.T) {
	f := setup(t)
	f.parkMany()
	f.changed(100)(f.RunNow(f.ctx, all, now))
	ctx, options := f.interrupted()
	require.ErrorContains(t, errOf(f.ChangeSubscription(ctx, g, admin.Change{Serial: new(true)}, options)), "the change has begun")
	f.expectAllInOrder(subscriber.Config{ConsumerGroup: "g", Serial: true})
}

func TestAnotherTryFinishesAnInterruptedChangeOfMode(t *testing.T) {
	f := setup(t)
	f.parkMany()
	serial := admin.Change{Serial: new(true)}
	ctx, options := f.interrupted()
	require.ErrorIs(t, errOf(f.ChangeSubscription(ctx, g, serial, options)), context.Canceled)
	require.NoError(t, errOf(f.ChangeSubscription(f.ctx, g, serial, now)))
	assert.Equal(t, admin.Counts{Scheduled: 1, Blocked: severalPages - 1}, f.counts())
}

func TestDeleteShowsProgressAndGoesOnAfterAnInterruption(t *testing.T) {
	f := setup(t)
	f.parkMany()
	ctx, options := f.interrupted()
	require.ErrorIs(t, errOf(f.DeleteSubscription(ctx, g, options)), context.Canceled)

	var reports []int64
	require.NoError(t, errOf(f.DeleteSubscription(f.ctx, g, admin.Options{Progress: func(n int64) { reports = append(reports, n) }})))
	assert.Equal(t, []int64{10_000}, reports)
	assert.Empty(t, f.stats().Subscriptions)
}

func TestDeleteEndsTheLeaseOfADeadWorker(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2")
	f.consume("t", group("g"), dying("1"))
	f.Exec(`insert into outbox.leases (subscription_id, id, claim, expires_at, lanes) values (1, 7, 1, now(), '{k}');
		update outbox.deliveries set state = 'leased', lease_id = 7, claim = 1`)

	f.changed(2)(f.DeleteSubscription(f.ctx, g, dryRun))
	f.changed(2)(f.DeleteSubscription(f.ctx, g, now))
	assert.Empty(t, f.stats().Subscriptions)
	assert.EqualValues(t, 2, f.stats().Unsubscribed)
	assert.Zero(t, testdb.Value[int](f.DB, `select count(*) from outbox.leases`))
}

func TestRenameKeepsTheCursor(t *testing.T) {
	f := setup(t)
	f.publish("a.1", "k", "done", "dead")
	f.consume("a.1", group("g"), dying("dead"))
	f.declare("taken", "a.1")
	assert.ErrorIs(t, errOf(f.ChangeSubscription(f.ctx, g, admin.Change{Group: "taken"}, dryRun)), admin.ErrConflict)

	require.NoError(t, errOf(f.ChangeSubscription(f.ctx, g, admin.Change{Group: "h", Pattern: "b.*"}, now)))
	f.publish("b.2", "k", "new")
	f.changed(1)(f.Requeue(f.ctx, admin.Filter{Group: "h"}, now))
	f.expect(f.subscribe("b.*", group("h")), "dead", "new")
}

func TestModeChangesKeepOrder(t *testing.T) {
	f := setup(t)
	f.publish("t", "a", "1")
	f.publish("t", "", "2")
	f.publish("t", "b", "3")
	f.publish("t", "a", "4")
	f.publish("t", "b", "5")
	f.consume("t", group("g"), map[string]error{"1": dying("1")["1"], "2": errLater, "3": errLater})
	change := func(c admin.Change) error {
		defer f.checkLanes()
		return errOf(f.ChangeSubscription(f.ctx, g, c, now))
	}

	require.ErrorIs(t, change(admin.Change{Serial: new(true)}), admin.ErrConflict)
	require.NoError(t, change(admin.Change{SkipDead: new(true)}))
	assert.Equal(t, admin.Counts{Dead: 1, Ready: 1, Retrying: 2, Blocked: 1}, f.counts())
	require.NoError(t, change(admin.Change{Serial: new(true)}))
	assert.Equal(t, admin.Counts{Dead: 1, Retrying: 1, Blocked: 3}, f.counts())
	require.NoError(t, change(admin.Change{Serial: new(false)}))
	assert.Equal(t, admin.Counts{Dead: 1, Ready: 1, Retrying: 2, Blocked: 1}, f.counts())

	require.NoError(t, change(admin.Change{Serial: new(true), SkipDead: new(false)}))
	f.changed(2)(f.RunNow(f.ctx, all, now))
	f.changed(1)(f.Requeue(f.ctx, all, now))
	f.expect(f.subscribe("t", subscriber.Config{ConsumerGroup: "g", Serial: true}), "2", "3", "4", "5", "1")
}
