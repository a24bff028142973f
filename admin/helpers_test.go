package admin_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var (
	now    = admin.Options{}
	dryRun = admin.Options{DryRun: true}
	all    = admin.Filter{All: true}
	anyAge = admin.Cleanup{OlderThan: new(time.Duration(0))}
)

// fixture is an outbox and its Admin. Tests name messages by their UUIDs.
type fixture struct {
	*testdb.DB
	*admin.Admin
	t   *testing.T
	ctx context.Context
}

func setup(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return on(t, testdb.New(t))
}

func on(t *testing.T, db *testdb.DB) *fixture {
	t.Helper()
	a, err := admin.New(db.Pool, admin.Config{SearchTimeout: testdb.Patience}, nil)
	require.NoError(t, err)
	f := &fixture{DB: db, Admin: a, t: t, ctx: t.Context()}
	t.Cleanup(f.checkLanes)
	return f
}

// checkLanes asserts what workers rely on: no delivery lacks its message or subscription,
// and a lane that no worker holds has exactly one head, which is first in it.
func (f *fixture) checkLanes() {
	f.t.Helper()
	require.Empty(f.t, testdb.Column[string](f.DB, `
		select format('%s in lane %L is %s', message_id, lane, state)
		from (select *, row_number() over (partition by subscription_id, lane order by position) = 1 as first from outbox.deliveries) d
		where not exists (select from outbox.messages where id = message_id)
		   or not exists (select from outbox.subscriptions where id = subscription_id and last_position >= position)
		   or (lane = '' and state = 'waiting')
		   or (lane <> '' and lane <> all (outbox.held_lanes(subscription_id)) and first = (state = 'waiting'))`))
}

// publish adds a message for each UUID, which is also its payload.
func (f *fixture) publish(topic, key string, uuids ...string) {
	f.t.Helper()
	for _, uuid := range uuids {
		f.Exec(`select outbox.publish($1::text, $3::text, key => $2::text, uuid => $3::text)`, topic, key, uuid)
	}
}

func (f *fixture) publishLater(topic, key, uuid string) {
	f.t.Helper()
	f.Exec(`select outbox.publish($1::text, $3::text, key => $2::text, uuid => $3::text, delay => '1 hour')`, topic, key, uuid)
}

// publishMany adds messages 1 to n, whose keys go round.
func (f *fixture) publishMany(n, keys int) {
	f.t.Helper()
	f.Exec(`insert into outbox.messages (topic, key, uuid, payload)
		select 't', 'k' || i % $2, i::text, '' from generate_series(1, $1) i`, n, keys)
}

func (f *fixture) subscriber(config subscriber.Config) *subscriber.Subscriber {
	f.t.Helper()
	config.PollInterval, config.ShutdownGrace = 20*time.Millisecond, time.Millisecond
	if config.Backoff == nil {
		config.Backoff = func(int) time.Duration { return 0 }
	}
	sub, err := subscriber.New(f.Pool, config, nil)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, sub.Close()) })
	return sub
}

// declare creates a subscription that nobody consumes.
func (f *fixture) declare(group, pattern string) {
	f.t.Helper()
	require.NoError(f.t, f.subscriber(subscriber.Config{ConsumerGroup: group}).SubscribeInitialize(pattern))
}

func (f *fixture) subscribe(pattern string, config subscriber.Config) <-chan *message.Message {
	f.t.Helper()
	messages, err := f.subscriber(config).Subscribe(context.Background(), pattern)
	require.NoError(f.t, err)
	return messages
}

// consume handles all that a subscription can run now, and stops. A message that has an
// entry in outcomes fails with it.
func (f *fixture) consume(pattern string, config subscriber.Config, outcomes map[string]error) {
	f.t.Helper()
	retry, err := retrymw.New(retrymw.Config{})
	require.NoError(f.t, err)
	handle := retry(func(msg *message.Message) ([]*message.Message, error) { return nil, outcomes[msg.UUID] })
	sub := f.subscriber(config)
	messages, err := sub.Subscribe(context.Background(), pattern)
	require.NoError(f.t, err)
	go func() {
		for msg := range messages {
			if _, err := handle(msg); err != nil {
				msg.Nack()
			} else {
				msg.Ack()
			}
		}
	}()
	f.Await(`
		select not exists (select from outbox.deliveries where subscription_id = s.id and (state = 'leased' or state = 'due' and due_at <= now()))
		   and not exists (select from outbox.messages m where not outbox.admitted(s, m.id, m.xid))
		from outbox.subscriptions s where consumer_group = coalesce(nullif($1::text, ''), 'default') and pattern = $2::text`,
		config.ConsumerGroup, pattern)
	require.NoError(f.t, sub.Close())
}

func group(name string) subscriber.Config { return subscriber.Config{ConsumerGroup: name} }

// dying makes each of these messages a dead letter.
func dying(uuids ...string) map[string]error {
	outcomes := map[string]error{}
	for _, uuid := range uuids {
		outcomes[uuid] = outbox.Permanent(fmt.Errorf("no stock for %s", uuid))
	}
	return outcomes
}

var errLater = outbox.RetryAfter(errors.New("the Bank is down"), time.Hour)

// expect receives and acks these messages, in this order.
func (f *fixture) expect(messages <-chan *message.Message, uuids ...string) {
	f.t.Helper()
	for _, uuid := range uuids {
		msg := testdb.Receive(f.t, messages)
		require.Equal(f.t, uuid, msg.UUID)
		msg.Ack()
	}
}

func (f *fixture) stats() admin.Stats {
	f.t.Helper()
	stats, err := f.Stats(f.ctx)
	require.NoError(f.t, err)
	return stats
}

// counts are the totals, without the lag.
func (f *fixture) counts() admin.Counts {
	f.t.Helper()
	counts := f.stats().Counts
	counts.OldestReadySeconds = 0
	return counts
}

// find returns the UUIDs that a filter selects, oldest first. It reads them in small pages.
func (f *fixture) find(filter admin.Filter) []string {
	f.t.Helper()
	var uuids []string
	for page := (admin.Page{Limit: 3}); ; {
		list, err := f.List(f.ctx, filter, page)
		require.NoError(f.t, err)
		for _, m := range list.Messages {
			uuids = append([]string{m.UUID}, uuids...)
		}
		if page.Cursor = list.Next; list.Next == 0 {
			return uuids
		}
	}
}

func (f *fixture) id(uuid string) int64 {
	f.t.Helper()
	return testdb.Value[int64](f.DB, `select id from outbox.messages where uuid = $1::text`, uuid)
}

// changed returns a check of an operation's result.
func (f *fixture) changed(want int64) func(int64, error) {
	return func(n int64, err error) {
		f.t.Helper()
		require.NoError(f.t, err)
		require.Equal(f.t, want, n)
	}
}

func (f *fixture) clean(cleanup admin.Cleanup, options admin.Options) admin.Cleaned {
	f.t.Helper()
	cleaned, err := f.Cleanup(f.ctx, cleanup, options)
	require.NoError(f.t, err)
	return cleaned
}

// awaitLockWaiter waits until some statement waits for a lock.
func (f *fixture) awaitLockWaiter() {
	f.t.Helper()
	f.Await(`select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
}

// background runs an operation, and yields its error.
func background(operation func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- operation() }()
	return done
}
