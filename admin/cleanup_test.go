package admin_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestCleanupDeletesOnlyWhatIsNamed(t *testing.T) {
	f := setup(t)
	f.everyState()
	f.Exec(`insert into outbox.inbox (consumer, message_id) select 'c', generate_series(1, 5001)`)
	assert.Zero(t, f.clean(admin.Cleanup{Dead: true, Unsubscribed: true, Inbox: true}, now), "everything is young")

	age := anyAge.OlderThan
	for _, step := range []struct {
		cleanup admin.Cleanup
		want    admin.Cleaned
		gone    string
	}{
		{anyAge, admin.Cleaned{Messages: 1}, "done"},
		{admin.Cleanup{OlderThan: age, Unsubscribed: true, Inbox: true}, admin.Cleaned{Messages: 1, InboxRecords: 5001}, "nobody"},
		// Group "mail" has yet to read the other dead letter.
		{admin.Cleanup{OlderThan: age, Dead: true}, admin.Cleaned{Messages: 1, DeadLetters: 2}, "dead-keyless"},
	} {
		assert.Equal(t, step.want, f.clean(step.cleanup, dryRun))
		assert.Equal(t, step.want, f.clean(step.cleanup, now))
		assert.Empty(t, f.find(admin.Filter{UUID: step.gone}))
	}
}

// After a move to another cluster, a new message can get an id and a transaction id that
// an old cursor seems to have passed.
func TestCleanupKeepsWhatIsNewerThanTheCursor(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1")
	f.consume("t", group("g"), nil)
	f.Exec(`update outbox.messages set published_at = clock_timestamp()`)
	assert.Zero(t, f.clean(anyAge, now))
}

func TestCleanupsBesideLiveTraffic(t *testing.T) {
	f := setup(t)
	const n, keys = 6000, 50
	f.declare("a", "t")
	f.declare("b", "t")
	f.publishMany(n, keys)

	var consumers, cleaners sync.WaitGroup
	consumed := make(chan struct{})
	for range 4 {
		cleaners.Go(func() {
			for {
				assert.NoError(t, errOf(f.Cleanup(f.ctx, anyAge, now)))
				select {
				case <-consumed:
					return
				case <-time.After(50 * time.Millisecond):
				}
			}
		})
	}
	for _, name := range []string{"a", "b"} {
		messages := f.subscribe("t", group(name))
		consumers.Go(func() {
			seen := map[int]bool{}
			for range n {
				msg := testdb.Receive(t, messages)
				i, _ := strconv.Atoi(msg.UUID)
				assert.True(t, !seen[i] && (i <= keys || seen[i-keys]), "%q is out of order", msg.UUID)
				seen[i] = msg.Ack()
			}
		})
	}
	consumers.Wait()
	close(consumed)
	cleaners.Wait()

	f.AwaitDrained()
	f.clean(anyAge, now)
	assert.Empty(t, f.find(admin.Filter{}))
}

func TestAnOpenCleanupBatchHoldsBackNewReaders(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*fixture) error{
		"replay":    func(f *fixture) error { return errOf(f.Replay(f.ctx, g, fromStart, now)) },
		"subscribe": func(f *fixture) error { return f.subscriber(group("new")).SubscribeInitialize("t") },
		"pattern":   func(f *fixture) error { return errOf(f.ChangeSubscription(f.ctx, g, admin.Change{Pattern: "*"}, now)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.publish("t", "k", "1", "2")
			f.consume("t", group("g"), nil)
			batch := f.Begin()
			_, err := batch.Exec(f.ctx, `select outbox.sweep_messages(row('0', false, false, false, false), 0)`)
			require.NoError(t, err)

			done := background(func() error { return read(f) })
			f.awaitLockWaiter()
			require.NoError(t, batch.Commit(f.ctx))
			require.NoError(t, testdb.Receive(t, done))
			assert.Equal(t, admin.Counts{}, f.counts())
		})
	}
}

func TestCleanupJudgesAgainAfterAReplay(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1", "2")
	f.consume("t", group("g"), nil)
	replay := f.Begin()
	_, err := replay.Exec(f.ctx, `select outbox.rewind(1, 1, null, null)`)
	require.NoError(t, err)

	done := background(func() error { return errOf(f.Cleanup(f.ctx, anyAge, now)) })
	f.awaitLockWaiter()
	require.NoError(t, replay.Commit(f.ctx))
	require.NoError(t, testdb.Receive(t, done))
	assert.Equal(t, admin.Counts{Ready: 2}, f.counts())
}

func TestRetentionRunsInALiveSubscriber(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "done", "dead")
	f.consume("t", group("g"), dying("dead"))
	require.NoError(t, f.SetMessageRetention(f.ctx, 0))
	f.subscribe("other", group("g"))
	f.Await(`select array_agg(uuid) = '{dead}' from outbox.messages`)
}

func TestEveryOperationInEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			f := setup(t)
			f.publish("t", "k", "1", "2", "3")
			f.publishLater("t", "", "later")
			f.consume("t", group("g"), dying("2"))
			f.Exec(`alter database ` + f.Name + ` set default_transaction_isolation = serializable`)
			url := f.URL
			if mode == pgx.QueryExecModeExec {
				bouncer, err := f.Server.StartPgBouncer()
				require.NoError(t, err)
				t.Cleanup(func() { assert.NoError(t, bouncer.Close()) })
				url = bouncer.URL(f.Name)
			}
			var err error
			f.Admin, err = admin.New(testdb.Connect(t, url, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode }), admin.Config{}, nil)
			require.NoError(t, err)
			f.everyOperation(f.ctx)
		})
	}
}

func (f *fixture) everyOperation(ctx context.Context) {
	t := f.t
	assert.Equal(t, admin.Counts{Dead: 1, Blocked: 1, Scheduled: 1}, f.counts())
	assert.Equal(t, []string{"2"}, f.find(admin.Filter{Topic: "t*", Key: "k", UUID: "2", Group: "g", Error: "stock"}))
	require.NoError(t, errOf(f.Message(ctx, 1)))
	require.NoError(t, errOf(f.BlockedKeys(ctx, admin.Filter{Key: "k"}, admin.Page{})))
	f.changed(1)(f.Requeue(ctx, admin.Filter{IDs: []int64{2}}, now))
	f.changed(1)(f.RunNow(ctx, all, now))
	f.changed(1)(f.Discard(ctx, admin.Filter{UUID: "3"}, now))
	assert.EqualValues(t, 2, f.clean(admin.Cleanup{OlderThan: anyAge.OlderThan, Dead: true, Inbox: true}, now).Messages)
	require.NoError(t, errOf(f.ChangeSubscription(ctx, g, admin.Change{Serial: new(true)}, now)))
	require.NoError(t, errOf(f.Replay(ctx, g, fromStart, now)))
	require.NoError(t, f.SetMessageRetention(ctx, admin.Forever))
	require.NoError(t, f.SetInboxRetention(ctx, time.Hour))
	retention, err := f.Retention(ctx)
	require.NoError(t, err)
	assert.Equal(t, admin.Retention{Messages: admin.Forever, Inbox: time.Hour}, retention)

	// The cursor is now of an older epoch, and no worker has adopted it.
	f.changed(4)(f.Cutover(ctx))
	f.changed(1)(f.Discard(ctx, admin.Filter{UUID: "later"}, now))
	f.changed(1)(f.DeleteSubscription(ctx, g, now))
}
