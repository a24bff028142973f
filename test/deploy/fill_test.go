package deploy

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// What fill leaves unfinished. Stored dumps hold these, so later changes may only add.
var (
	// owed is what group billing has yet to run, once its delays have passed.
	owed = []string{
		"leased:1", "leased:2", "leased:3",
		"committed:2",
		"retrying:1", "retrying:2",
		"scheduled:1", "scheduled:2", ":due",
		"straggler:1", "straggler:2",
		"unadmitted:1", "unadmitted:2",
	}
	// finished is what billing must not run again.
	finished = []string{"acked:1", "acked:2", "acked:3", "acked:4", "acked:5"}
	// committed is done too, but only its handler's transaction says so.
	committed = []string{"committed:1"}
	// blocked is billing's dead letter, and the message behind it.
	blocked = []string{"dead:1", "dead:2"}
)

// sinceVersion2 are further states, each with topics of its own. Endpoints read every topic, so they come first.
var sinceVersion2 = []struct{ fill, drain func(*testing.T, *testdb.DB) }{
	{fillEndpoints, drainEndpoints},
	{fillAccounts, drainAccounts},
	{fillCrashes, drainCrashes},
	{fillCursors, drainCursors},
	{fillRates, drainRates},
	{fillHeldJobs, drainHeldJobs},
	{fillHistory, drainHistory},
	{fillChange, drainChange},
	{fillTemporary, drainTemporary},
}

// fill leaves an outbox as a crashed worker of group billing would, with messages in every
// state. Group audit has consumed nothing.
func fill(t *testing.T, db *testdb.DB) {
	t.Helper()
	db.Exec(`update outbox.settings set retention = '200 years', inbox_retention = '200 years'`)
	pub := newPublisher(t, db.Pool, publisher.Config{})
	for _, state := range sinceVersion2 {
		state.fill(t, db)
	}
	asOwner(db).fillTenants(t)
	fillJobs(t, db, pub)
	require.NoError(t, newSubscriber(t, db.Pool, subscriber.Config{ConsumerGroup: "audit"}, nil).SubscribeInitialize(pattern))

	late, undone := db.Begin(), db.Begin()
	publish(t, pub.InTx(late), "straggler:1")
	publish(t, pub.InTx(undone), "undone:1")
	require.NoError(t, undone.Rollback(t.Context()))
	publish(t, pub, finished...)
	publish(t, pub, blocked...)
	publish(t, pub, "leased:1", "leased:2", "committed:1", "committed:2", "retrying:1", "retrying:2")
	scheduled, due, distant := named("scheduled:1"), named(":due"), named("distant:1")
	outbox.SetDelay(scheduled, time.Hour)
	outbox.SetDelay(due, time.Hour)
	outbox.SetRunAt(distant, time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC))
	require.NoError(t, pub.Publish(topic, scheduled, named("scheduled:2"), due, distant))

	hung, crash := startDoomedWorker(t, db)
	hung.await(t, "leased:1")
	hung.await(t, "committed:1")
	db.Await(`
		select count(*) filter (where key = 'acked') = 0
		   and count(*) filter (where key = 'dead' and state = 'dead') = 1
		   and count(*) filter (where key = 'retrying' and attempts = 1) = 1
		   and count(*) filter (where key = 'committed' and committed) = 1
		   and count(*) filter (where key = 'distant') = 1
		from outbox.deliveries d join outbox.messages m on m.id = d.message_id`)
	crash()

	require.NoError(t, late.Commit(t.Context()))
	publish(t, pub, "straggler:2", "leased:3", "unadmitted:1", "unadmitted:2")
}

// startDoomedWorker treats each message as its key says. It returns the names of those whose
// handlers hang, and a function after which the database hears no more of the worker.
func startDoomedWorker(t *testing.T, db *testdb.DB) (hung *notes, crash func()) {
	t.Helper()
	hung = &notes{}
	proxy := testproxy.New(t, db.URL)
	pool := testdb.Connect(t, proxy.URL+"&application_name=doomed")
	sub := newSubscriber(t, pool, subscriber.Config{
		ConsumerGroup: "billing", Lease: time.Hour, PollInterval: poll, ShutdownGrace: time.Millisecond,
	}, nil)
	retry, err := retrymw.New(retrymw.Config{})
	require.NoError(t, err)
	inbox, err := inboxmw.New(pool, inboxmw.Config{})
	require.NoError(t, err)
	hang := func(msg *message.Message) error {
		hung.add(msg.UUID)
		<-msg.Context().Done()
		return context.Cause(msg.Context())
	}
	hangAfterCommit := func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			_, err := h(msg)
			if err == nil && keyOf(msg.UUID) == "committed" {
				err = hang(msg)
			}
			return nil, err
		}
	}

	testdb.RunRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("billing", pattern, sub, func(msg *message.Message) error {
			switch keyOf(msg.UUID) {
			case "dead":
				return outbox.Permanent(errors.New("the card was declined"))
			case "retrying":
				return outbox.RetryAfter(errors.New("the bank is closed"), time.Hour)
			case "leased":
				return hang(msg)
			}
			return nil
		}).AddMiddleware(retry, hangAfterCommit, inbox)
	})

	return hung, func() {
		proxy.Drop()
		proxy.Cut()
		db.Await(`select count(*) = 0 from pg_stat_activity where datname = current_database() and application_name = 'doomed'`)
		// Closing takes a few seconds without the database, which the test need not wait for.
		var closing sync.WaitGroup
		closing.Go(func() { assert.NoError(t, sub.Close()) })
		t.Cleanup(func() {
			closing.Wait()
			proxy.Resume()
			proxy.Cut()
		})
	}
}

// age moves every time that the outbox has stored ten years back. That ends leases and
// delays, even for a machine whose clock is wrong.
func age(db *testdb.DB) {
	for _, update := range testdb.Column[string](db, `
		select format('update outbox.%I set %s', table_name,
		              string_agg(format('%1$I = %1$I - interval ''10 years''', column_name), ', '))
		from information_schema.columns join information_schema.tables using (table_schema, table_name)
		where table_schema = 'outbox' and table_type = 'BASE TABLE' and data_type = 'timestamp with time zone'
		group by table_name`) {
		db.Exec(update)
	}
	if testdb.Value[bool](db, `select to_regclass('outbox.tenants') is not null`) {
		db.Exec(`update outbox.tenants set heads = (select array_agg((h.rank, due_at - interval '10 years', message_id)::outbox.place) from unnest(heads) h)`)
	}
}

// newer is published after a move, behind what fill left.
var newer = []string{"acked:6", "leased:4", "straggler:3", "unadmitted:3", "new:1"}

// everything is what a group gets that starts at the oldest message.
var everything = slices.Concat(finished, committed, blocked, owed, newer)

// drain publishes more to a filled and aged outbox, and checks that each group gets exactly
// what it has not finished, in key order.
func drain(t *testing.T, db *testdb.DB) {
	t.Helper()
	drainVersion(t, db, store.Version)
}

// drainVersion is drain for what was filled at a version of the schema.
func drainVersion(t *testing.T, db *testdb.DB, version int) {
	t.Helper()
	publish(t, newPublisher(t, db.Pool, publisher.Config{}), newer...)
	expect(t, db, "billing", slices.Concat(owed, newer))
	expect(t, db, "audit", everything)
	drainJobs(t, db)
	if version >= 2 {
		for _, state := range sinceVersion2 {
			state.drain(t, db)
		}
		asOwner(db).drainTenants(t)
	}

	tx := db.Begin()
	for name, unseen := range map[string]bool{"acked:1": false, "committed:1": false, "leased:1": true} {
		first, err := inboxmw.Claim(t.Context(), tx, inboxmw.Record{Consumer: "billing", ID: name})
		require.NoError(t, err)
		assert.Equal(t, unseen, first, name)
	}
	require.NoError(t, tx.Rollback(t.Context()))

	assert.Equal(t, []string{"dead:1 dead the card was declined", "dead:2 waiting", "distant:1 due"}, testdb.Column[string](db, `
		select concat_ws(' ', m.uuid, d.state, d.last_error)
		from outbox.deliveries d
		join outbox.messages m on m.id = d.message_id
		join outbox.subscriptions s on s.id = d.subscription_id
		where s.consumer_group = 'billing'
		order by 1`))
}

// expect runs a worker of the group until it has nothing to do, and checks what it got.
func expect(t *testing.T, db *testdb.DB, group string, want []string) {
	t.Helper()
	c := consume(t, db.Pool, subscriber.Config{ConsumerGroup: group})
	// A message of its own shows that the worker has looked, even if nothing else is owed.
	probe := "probe " + group + " " + time.Now().String()
	require.NoError(t, newPublisher(t, db.Pool, publisher.Config{}).Publish("order.probe", message.NewMessage(probe, []byte(probe))))
	c.received.await(t, probe)
	awaitQuiet(db, group)
	require.NoError(t, c.sub.Close())

	got := slices.DeleteFunc(c.received.all(), func(name string) bool { return strings.HasPrefix(name, "probe ") })
	assert.Equal(t, byKey(want...), byKey(got...), "group %s", group)
	assert.Empty(t, c.log.all())
}
