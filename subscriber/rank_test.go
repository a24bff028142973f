package subscriber_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// oneByOne leaves every choice to the database.
var oneByOne = subscriber.Config{Concurrency: 1, Prefetch: 1}

func urgent(key, id string) *message.Message {
	msg := keyed(key, id)
	outbox.SetPriority(msg, 1)
	return msg
}

// ofTenant makes n messages with no key, and the UUIDs numbered(tenant, n).
func ofTenant(tenant string, n int) []*message.Message {
	var messages []*message.Message
	for _, id := range numbered(tenant, n) {
		msg := keyed("", id)
		outbox.SetTenant(msg, tenant)
		messages = append(messages, msg)
	}
	return messages
}

func fillBacklog(db *testdb.DB, n int) {
	db.Exec("insert into outbox.messages (topic, uuid, payload) select 't', n, '' from generate_series(1, $1) n", n)
}

func TestAnUrgentMessageLeapsOverAnUnreadBacklogAndRunsOnce(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	const backlog = 7000
	fillBacklog(db, backlog)
	publish(t, db, "t", urgent("k", "urgent1"), urgent("k", "urgent2"), urgent("", "urgent3"))
	sub := newSubscriber(t, db.Pool, oneByOne)
	messages, err := sub.Subscribe(t.Context(), "*")
	require.NoError(t, err)
	assert.Equal(t, []string{"urgent1", "urgent2", "urgent3", "1"}, ackNext(t, messages, 4))
	assert.Less(t, testdb.Value[int](db, "select last_id from outbox.subscriptions"), backlog)
	require.NoError(t, sub.Close())

	messages = subscribe(t, db.Pool, "*", subscriber.Config{})
	assert.ElementsMatch(t, []string{}, slices.DeleteFunc(ackNext(t, messages, backlog-1), func(id string) bool {
		n, _ := strconv.Atoi(id)
		return n > 1
	}))
	expectNothing(t, db, messages)
	db.Await("select ahead is null and turns is null and not exists (table outbox.tenants) from outbox.subscriptions")
}

func TestAnUrgentMessageWaitsForItsKey(t *testing.T) {
	t.Parallel()
	for _, earlier := range []string{"unread", "late"} {
		t.Run(earlier, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			messages := subscribe(t, db.Pool, "t", oneByOne)
			first := keyed("k", "first")
			outbox.SetPriority(first, 0)
			tx := db.Begin()
			if earlier == "late" {
				require.NoError(t, newPublisher(t, db.Pool).InTx(tx).Publish("t", first))
			}
			publish(t, db, "t", keyed("", "busy"))
			busy := expect(t, messages, "busy")
			if earlier == "unread" {
				require.NoError(t, newPublisher(t, db.Pool).InTx(tx).Publish("t", first))
			}
			require.NoError(t, tx.Commit(t.Context()))
			fillBacklog(db, 300)
			publish(t, db, "t", urgent("k", "second"), urgent("other", "free"))
			busy.Ack()
			assert.Equal(t, []string{"free", "first", "second", "1"}, ackNext(t, messages, 4))
		})
	}
}

func TestAFullWorkerReadsThroughOneTenantsBacklog(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`insert into outbox.messages (topic, uuid, metadata, payload)
		select 't', 'big' || n, '{"_outbox_tenant": "big"}', '' from generate_series(1, 11000) n`)
	publish(t, db, "t", ofTenant("quiet", 2)...)
	messages := subscribe(t, db.Pool, "t", oneByOne)
	first := expect(t, messages, "big1")
	awaitState(db, "quiet2", "due")
	first.Ack()
	assert.Equal(t, []string{"quiet1", "big2", "quiet2", "big3", "big4"}, ackNext(t, messages, 5))
}

func TestASerialSubscriptionKeepsItsOrder(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", append(ofTenant("a", 2), keyed("", "plain"), urgent("", "urgent"))...)
	assert.Equal(t, []string{"a1", "a2", "plain", "urgent"}, ackNext(t, subscribe(t, db.Pool, "t", subscriber.Config{Serial: true}), 4))
}

func TestMarksThatNoPublisherCheckedStopNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`insert into outbox.messages (topic, uuid, metadata, payload) values
		('t', 'word', '{"_outbox_priority": "high"}', ''), ('t', 'huge', '{"_outbox_priority": "99999"}', ''),
		('t', 'long', jsonb_build_object('_outbox_tenant', (select string_agg(md5(n::text), '') from generate_series(1, 500) n)), '')`)
	assert.Equal(t, []string{"huge", "word", "long"}, ackNext(t, subscribe(t, db.Pool, "t", oneByOne), 3))
}

func TestRankingGoesOnWithoutTheIndexOfMarkedMessages(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec("drop index outbox.messages_marked")
	messages := subscribe(t, db.Pool, "t", oneByOne)
	publish(t, db, "t", urgent("", "busy"))
	busy := expect(t, messages, "busy")
	fillBacklog(db, 300)
	publish(t, db, "t", urgent("", "urgent"))
	busy.Ack()
	expect(t, messages, "urgent")
}
