package deploy

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

// deployment is how each kind of process reaches an installation.
type deployment struct {
	schema                      string
	publisher, worker, operator *pgxpool.Pool
}

// install migrates, and returns a deployment in which everyone uses the one pool.
func install(t *testing.T, pool *pgxpool.Pool, name string) deployment {
	t.Helper()
	for range 2 {
		require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{Schema: name}))
	}
	return deployment{schema: name, publisher: pool, worker: pool, operator: pool}
}

// exercise uses every feature that sends a statement, and checks what comes of it.
func (d deployment) exercise(t *testing.T) {
	operator, err := admin.New(d.operator, admin.Config{Schema: d.schema}, nil)
	require.NoError(t, err)

	d.publishEveryWay(t)
	handled, stop := d.startWorker(t)
	mend(t, operator)
	awaitFinished(t, operator)
	stop()
	assert.Equal(t, byKey(
		"plain:1", "plain:2", "plain:3", "plain:4", "plain:5", "flaky:1", "flaky:2", "echo:flaky:1", "dead:1", "dead:2", "later:1",
	), byKey(handled.all()...))

	d.runJobs(t)
	reshape(t, operator)
	d.leaveToRetention(t, operator)
}

func (d deployment) publishEveryWay(t *testing.T) {
	ctx := t.Context()
	pub := newPublisher(t, d.publisher, publisher.Config{Schema: d.schema})
	publish(t, pub, "plain:1")
	publish(t, pub, "plain:2", "plain:2", "flaky:1", "flaky:2", "dead:1", "dead:2")
	require.NoError(t, pgx.BeginFunc(ctx, d.publisher, func(tx pgx.Tx) error {
		publish(t, pub.InTx(tx), "plain:3")
		carried, later, unwanted := named("plain:4"), named("later:1"), named("unwanted:1")
		carried.SetContext(outbox.WithTx(ctx, tx))
		outbox.SetDelay(later, time.Hour)
		outbox.SetRunAt(unwanted, time.Now().Add(time.Hour))
		unwanted.Metadata.Set("note", `"quoted" \ 'ü'`)
		return errors.Join(pub.Publish(topic, carried), pub.InTx(tx).Publish(topic, later, unwanted))
	}))
	require.ErrorIs(t, pgx.BeginFunc(ctx, d.publisher, func(tx pgx.Tx) error {
		publish(t, pub.InTx(tx), "undone:1")
		return assert.AnError
	}), assert.AnError)
	_, err := d.publisher.Exec(ctx, `select `+pgx.Identifier{d.schema}.Sanitize()+`.publish('order.paid', 'plain:5', key => 'plain')`)
	require.NoError(t, err)
}

// startWorker notes what its handler finishes. The first runs of flaky:1 and dead:1 fail.
func (d deployment) startWorker(t *testing.T) (handled *notes, stop func()) {
	handled = &notes{}
	var (
		log  errorLog
		died atomic.Bool
	)
	pub := newPublisher(t, d.worker, publisher.Config{Schema: d.schema})
	sub := newSubscriber(t, d.worker, subscriber.Config{Schema: d.schema, ConsumerGroup: "billing", PollInterval: poll}, &log)
	retry, err := retrymw.New(retrymw.Config{Backoff: retrymw.Fixed(time.Millisecond)})
	require.NoError(t, err)
	inbox, err := inboxmw.New(d.worker, inboxmw.Config{Schema: d.schema})
	require.NoError(t, err)

	router := testdb.RunRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("billing", pattern, sub, func(msg *message.Message) error {
			delivery, _ := outbox.DeliveryFrom(msg.Context())
			switch name := string(msg.Payload); {
			case name == "dead:1" && !died.Swap(true):
				return outbox.Permanent(errors.New("the card was declined"))
			case name == "flaky:1":
				echo := named("echo:" + name)
				echo.UUID += time.Now().String() // or the inbox would hide a second one
				echo.SetContext(msg.Context())
				if err := pub.Publish(topic, echo); err != nil || delivery.Attempt == 1 {
					return errors.Join(err, assert.AnError)
				}
			}
			handled.add(string(msg.Payload))
			return nil
		}).AddMiddleware(retry, inbox)
	})
	return handled, func() {
		require.NoError(t, router.Close())
		assert.Equal(t, []string{"Message is a dead letter: the card was declined"}, log.all())
	}
}

func awaitStats(t *testing.T, operator *admin.Admin, want admin.Counts) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		stats, err := operator.Stats(t.Context())
		require.NoError(c, err)
		stats.OldestReadySeconds = 0
		assert.Equal(c, want, stats.Counts)
	}, testdb.Patience, poll)
}

func awaitFinished(t *testing.T, operator *admin.Admin) {
	t.Helper()
	awaitStats(t, operator, admin.Counts{})
}

// mend inspects the three messages that do not finish by themselves, and deals with each.
func mend(t *testing.T, operator *admin.Admin) {
	ctx := t.Context()
	awaitStats(t, operator, admin.Counts{Dead: 1, Blocked: 1, Scheduled: 2})
	dead, err := operator.List(ctx, admin.Filter{State: admin.Dead, Error: "declined"}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, dead.Messages, 1)
	keys, err := operator.BlockedKeys(ctx, admin.Filter{}, admin.Page{})
	require.NoError(t, err)
	assert.EqualValues(t, 1, keys.Total)
	unwanted, err := operator.List(ctx, admin.Filter{Key: "unwanted"}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, unwanted.Messages, 1)
	whole, err := operator.Message(ctx, unwanted.Messages[0].ID)
	require.NoError(t, err)
	assert.Equal(t, `"quoted" \ 'ü'`, whole.Metadata["note"])

	changesOne := func(n int64, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.EqualValues(t, 1, n)
	}
	changesOne(operator.Discard(ctx, admin.Filter{IDs: []int64{whole.ID}}, admin.Options{}))
	changesOne(operator.RunNow(ctx, admin.Filter{Key: "later"}, admin.Options{}))
	changesOne(operator.Requeue(ctx, admin.Filter{All: true}, admin.Options{}))
}

func (d deployment) runJobs(t *testing.T) {
	ctx := t.Context()
	var ran notes
	job := jobs.Define("note", func(ctx context.Context, name string) error {
		ran.add(name)
		_, err := outbox.Tx(ctx)
		return err
	}, jobs.Config{})
	unique := jobs.Options{UniqueKey: "once"}
	_, err := job.EnqueueBatch(ctx, newPublisher(t, d.publisher, publisher.Config{Schema: d.schema}),
		[]jobs.Item[string]{{Args: "plain"}, {Args: "unique", Options: unique}, {Args: "duplicate", Options: unique}})
	require.NoError(t, err)

	var log errorLog
	ticking := job.Periodic(jobs.Schedule{Cron: "@yearly"}, func(time.Time) string { return "tick" })
	worker, err := jobs.NewWorker(d.worker, []jobs.Definition{ticking}, jobs.WorkerConfig{Schema: d.schema, PollInterval: poll}, &log)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(ctx))
	_, err = d.worker.Exec(ctx, `update `+pgx.Identifier{d.schema}.Sanitize()+`.periodic_jobs set done_until = '2000-01-01'`)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(ctx))
	assert.Equal(t, []string{"plain", "tick", "unique"}, slices.Sorted(slices.Values(ran.all())))
	assert.Empty(t, log.all())
}

// reshape changes the stopped subscription in every way, and then deletes it.
func reshape(t *testing.T, operator *admin.Admin) {
	ctx, billing := t.Context(), admin.Ref{Group: "billing"}
	paused, err := operator.Pause(ctx, billing)
	require.NoError(t, err)
	assert.True(t, paused.Paused)
	_, err = operator.Resume(ctx, billing)
	require.NoError(t, err)
	changed, err := operator.ChangeSubscription(ctx, billing, admin.Change{Pattern: "order*", Serial: new(true)}, admin.Options{})
	require.NoError(t, err)
	assert.True(t, changed.Serial)

	replayed, err := operator.Replay(ctx, billing, admin.Replay{From: time.Now().Add(-time.Hour), ClearInbox: "billing"}, admin.Options{})
	require.NoError(t, err)
	assert.EqualValues(t, 13, replayed.Messages)
	assert.EqualValues(t, 11, replayed.InboxRecords)
	_, err = operator.Cutover(ctx)
	require.NoError(t, err)
	_, err = operator.DeleteSubscription(ctx, billing, admin.Options{})
	require.NoError(t, err)

	cleaned, err := operator.Cleanup(ctx, admin.Cleanup{OlderThan: new(time.Duration), Dead: true, Unsubscribed: true, Inbox: true}, admin.Options{})
	require.NoError(t, err)
	assert.EqualValues(t, 13+3, cleaned.Messages)
}

// leaveToRetention has a worker delete a message, an inbox record and a unique key by itself.
func (d deployment) leaveToRetention(t *testing.T, operator *admin.Admin) {
	ctx := t.Context()
	publish(t, newPublisher(t, d.publisher, publisher.Config{Schema: d.schema}), "old:1")
	config := subscriber.Config{Schema: d.schema}
	first := consume(t, d.worker, config)
	first.received.await(t, "old:1")
	require.NoError(t, first.sub.Close())
	require.NoError(t, pgx.BeginFunc(ctx, d.worker, func(tx pgx.Tx) error {
		_, err := inboxmw.Claim(ctx, tx, inboxmw.Record{Schema: d.schema, Consumer: "billing", ID: "old:1"})
		return err
	}))

	require.NoError(t, errors.Join(operator.SetMessageRetention(ctx, 0), operator.SetInboxRetention(ctx, 0)))
	second := consume(t, d.worker, config)
	name := pgx.Identifier{d.schema}.Sanitize()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var left int
		require.NoError(c, d.operator.QueryRow(ctx, `select count(*) from (select from `+name+`.messages
			union all select from `+name+`.inbox union all select from `+name+`.unique_jobs) kept`).Scan(&left))
		assert.Zero(c, left, second.log.all())
	}, testdb.Patience, poll)
	require.NoError(t, second.sub.Close())
	// Or a later worker might delete what the caller is about to ask for.
	require.NoError(t, errors.Join(operator.SetMessageRetention(ctx, time.Hour), operator.SetInboxRetention(ctx, time.Hour)))
	assert.Empty(t, slices.Concat(first.log.all(), second.log.all()))
}
