package admin_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestRequeueGivesAFullSetOfAttempts(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2")
	messages := f.subscribe("t", subscriber.Config{MaxAttempts: 3})
	for range 2 {
		for attempt := 1; attempt <= 3; attempt++ {
			msg := testdb.Receive(t, messages)
			delivery, _ := outbox.DeliveryFrom(msg.Context())
			require.Equal(t, "1", msg.UUID)
			require.Equal(t, attempt, delivery.Attempt)
			msg.Nack()
		}
		f.Await(`select exists (select from outbox.deliveries where state = 'dead') and not exists (select from outbox.leases)`)
		f.changed(1)(f.Requeue(f.ctx, all, dryRun))
		assert.Equal(t, admin.Counts{Dead: 1, Blocked: 1}, f.counts())
		f.changed(1)(f.Requeue(f.ctx, all, now))
	}
	f.expect(messages, "1", "2")
}

func TestSkippedDeadLettersRejoinBehindTheRunningMessage(t *testing.T) {
	f := setup(t)
	config := subscriber.Config{SkipDead: true, MaxRepeats: 1}
	f.publish("t", "k", "1", "2")
	f.consume("t", config, dying("1", "2"))
	f.publish("t", "k", "3", "4")
	messages := f.subscribe("t", config)
	running := testdb.Receive(t, messages)

	f.changed(2)(f.Requeue(f.ctx, admin.Filter{Topic: "t"}, now))
	f.publish("t", "k", "5")
	f.publish("t", "other", "probe")
	f.expect(messages, "probe")
	running.Ack()
	f.expect(messages, "4", "1", "2", "5")
}

func TestRequeueKeepsOrderAcrossBatches(t *testing.T) {
	f := setup(t)
	const n = 2100
	config := subscriber.Config{SkipDead: true}
	require.NoError(t, f.subscriber(config).SubscribeInitialize("t"))
	f.publishMany(n, 1)
	f.Exec(`select outbox.admit_towards(1, array[$1::bigint]) from generate_series(1, 2)`, n)
	f.Exec(`update outbox.deliveries set state = 'dead', lane = '', attempts = 10, suspicion = 3`)

	var progress []int64
	f.changed(n)(f.Requeue(f.ctx, all, admin.Options{Progress: func(n int64) { progress = append(progress, n) }}))
	assert.Equal(t, []int64{1000, 2000, n}, progress)
	assert.Zero(t, testdb.Value[int](f.DB, `select max(attempts + suspicion) from outbox.deliveries`))
	messages := f.subscribe("t", config)
	for i := range n {
		f.expect(messages, strconv.Itoa(i+1))
	}
}

func TestDiscardFreesTheKeyOfOneSubscription(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2", "3")
	f.consume("t", group("a"), dying("1"))
	f.consume("t", group("b"), dying("1"))
	head := admin.Filter{IDs: []int64{f.id("1")}}
	assert.ErrorIs(t, errOf(f.Discard(f.ctx, head, now)), admin.ErrInvalid)

	head.Group = "a"
	f.changed(1)(f.Discard(f.ctx, admin.Filter{UUID: "2", Group: "a"}, now))
	f.changed(1)(f.Discard(f.ctx, head, now))
	f.expect(f.subscribe("t", group("a")), "3")
	assert.Equal(t, []string{"1"}, f.find(admin.Filter{State: admin.Dead, Group: "b"}))
}

func TestDiscardLeavesWhatIsInFlight(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2", "3")
	messages := f.subscribe("t", subscriber.Config{MaxRepeats: 1})
	running := testdb.Receive(t, messages)

	f.changed(1)(f.Discard(f.ctx, admin.Filter{IDs: []int64{f.id("1"), f.id("2")}}, now))
	f.changed(0)(testdb.Value[int64](f.DB, `select outbox.discard(1, array[$1::bigint], false)`, f.id("1")), nil)
	assert.Equal(t, []string{"leased", "waiting"}, testdb.Column[string](f.DB, `select state::text from outbox.deliveries order by message_id`))
	running.Ack()
	f.expect(messages, "3")
}

func TestUnreadMessagesCanBeDiscardedAndRun(t *testing.T) {
	f := setup(t)
	f.declare("g", "t")
	late := f.Begin()
	_, err := late.Exec(f.ctx, `select outbox.publish('t', '', uuid => 'late')`)
	require.NoError(t, err)
	f.publish("t", "k", "1")
	f.publishMany(2500, 1)
	f.publishLater("t", "k", "delayed")
	f.publish("t", "k", "last")

	f.changed(2500)(f.Discard(f.ctx, admin.Filter{Key: "k0"}, dryRun))
	assert.Zero(t, testdb.Value[int](f.DB, `select last_id from outbox.subscriptions`))
	f.changed(2500)(f.Discard(f.ctx, admin.Filter{Key: "k0"}, now))
	require.NoError(t, late.Commit(f.ctx))
	f.changed(1)(f.Discard(f.ctx, admin.Filter{UUID: "late"}, now))
	f.changed(1)(f.RunNow(f.ctx, all, now))

	assert.Equal(t, admin.Counts{Ready: 3}, f.counts())
	f.expect(f.subscribe("t", group("g")), "1", "delayed", "last")
}

func TestRunNowEndsABackoffAndKeepsTheAttempts(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1")
	f.publishLater("t", "", "scheduled")
	f.consume("t", group("g"), map[string]error{"1": errLater})
	f.changed(1)(f.RunNow(f.ctx, admin.Filter{State: admin.Retrying}, now))

	delivery, _ := outbox.DeliveryFrom(testdb.Receive(t, f.subscribe("t", group("g"))).Context())
	assert.Equal(t, 2, delivery.Attempt)
	assert.Equal(t, admin.Counts{InFlight: 1, Scheduled: 1}, f.counts())
}
