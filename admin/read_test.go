package admin_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// everyState leaves messages in each state, by what real subscribers do. Group "mail"
// has read nothing, and "late" committed after the cursor of "shop" had passed it.
func (f *fixture) everyState() {
	f.t.Helper()
	f.declare("mail", "order.paid")
	late := f.Begin()
	_, err := late.Exec(f.ctx, `select outbox.publish('order.new', 'late', key => 'e', uuid => 'late')`)
	require.NoError(f.t, err)

	f.publish("order.new", "a", "done")
	f.publish("order.paid", "a", "dead", "behind-dead-1", "behind-dead-2")
	f.publish("order.new", "b", "retrying", "behind-retrying")
	f.publishLater("order.new", "c", "scheduled")
	f.publish("order.new", "", "snoozed", "dead-keyless")
	f.publish("audit", "a", "nobody")
	outcomes := dying("dead", "dead-keyless")
	outcomes["retrying"], outcomes["snoozed"] = errLater, outbox.Snooze(time.Hour)
	f.consume("order.*", group("shop"), outcomes)
	require.NoError(f.t, late.Commit(f.ctx))

	f.publish("order.new", "d", "unread")
	f.publishLater("order.paid", "d", "unread-later")
	f.publish("ship", "s", "running", "next")
	testdb.Receive(f.t, f.subscribe("ship", subscriber.Config{ConsumerGroup: "ship", MaxRepeats: 1}))
}

func TestStatsCountEveryState(t *testing.T) {
	f := setup(t)
	assert.Equal(t, admin.Counts{}, f.stats().Counts)
	f.everyState()

	stats := f.stats()
	got := map[string]admin.Counts{}
	for _, s := range stats.Subscriptions {
		assert.Positive(t, s.OldestReadySeconds)
		assert.LessOrEqual(t, s.OldestReadySeconds, stats.OldestReadySeconds)
		s.OldestReadySeconds = 0
		got[s.Group] = s.Counts
	}
	assert.Equal(t, map[string]admin.Counts{
		"mail": {Ready: 3, Scheduled: 1},
		"ship": {InFlight: 1, Ready: 1},
		"shop": {Ready: 2, Scheduled: 2, Retrying: 2, Blocked: 3, Dead: 2},
	}, got)
	assert.Equal(t, admin.Counts{Ready: 6, InFlight: 1, Scheduled: 3, Retrying: 2, Blocked: 3, Dead: 2}, f.counts())
	assert.EqualValues(t, 1, stats.Unsubscribed)
	assert.Equal(t, 1, stats.Subscriptions[1].Workers)
	assert.EqualValues(t, 11, stats.Subscriptions[2].Kept)
}

func TestLagCountsFromPublishOrDueTime(t *testing.T) {
	f := setup(t)
	f.declare("g", "t")
	insert := func(published, due string) {
		f.Exec(`insert into outbox.messages (topic, uuid, payload, published_at, due_at)
			values ('t', '', '', now() - $1::text::interval, now() - nullif($2::text, '')::interval)`, published, due)
	}
	lag := func() float64 { return f.stats().OldestReadySeconds / 3600 }

	insert("50 hours", "-1 hour")
	assert.Zero(t, lag(), "a scheduled message is not late")
	insert("40 hours", "2 hours")
	assert.InDelta(t, 2, lag(), 0.1)
	insert("3 hours", "")
	assert.InDelta(t, 3, lag(), 0.1)

	f.Exec(`truncate outbox.messages`)
	insert("1 hour", "10 years")
	assert.InDelta(t, 1, lag(), 0.1, "a due time before the publish is not lag")
}

func TestStatsShowWhatNobodyConsumes(t *testing.T) {
	f := setup(t)
	for _, name := range []string{"abandoned", "paused", "working"} {
		f.declare(name, "t")
	}
	f.declare("quiet", "other")
	f.publish("t", "", "1", "2")
	assert.False(t, f.stats().Subscriptions[0].Unattended, "a worker may be about to start")

	_, err := f.Pause(f.ctx, admin.Ref{Group: "paused"})
	require.NoError(t, err)
	testdb.Receive(t, f.subscribe("t", subscriber.Config{ConsumerGroup: "working", Concurrency: 1, Prefetch: 1}))
	f.Exec(`update outbox.messages set published_at = '2020-01-01Z'`)
	f.Exec(`update outbox.subscriptions set moved_at = '2020-01-01Z'`)

	for _, s := range f.stats().Subscriptions {
		assert.Equal(t, s.Group == "abandoned", s.Unattended, s.Group)
	}
	abandoned := f.stats().Subscriptions[0]
	assert.EqualValues(t, 2, abandoned.Kept)
	assert.Equal(t, 2020, abandoned.KeptSince.UTC().Year())
}

func TestListByState(t *testing.T) {
	f := setup(t)
	f.everyState()
	for state, want := range map[admin.State]string{
		admin.Ready:     "late unread",
		admin.Scheduled: "scheduled unread-later",
		admin.Retrying:  "retrying snoozed",
		admin.Blocked:   "behind-dead-1 behind-dead-2 behind-retrying",
		admin.Dead:      "dead dead-keyless",
		admin.Done:      "done",
		admin.InFlight:  "",
	} {
		assert.Equal(t, want, strings.Join(f.find(admin.Filter{State: state, Group: "shop"}), " "), state)
	}
	assert.Equal(t, []string{"running"}, f.find(admin.Filter{State: admin.InFlight}))
	assert.Equal(t, []string{"nobody"}, f.find(admin.Filter{State: admin.Unsubscribed}))
	assert.Equal(t, []string{"retrying"}, f.find(admin.Filter{Error: "bank IS"}))
	assert.Empty(t, f.find(admin.Filter{Error: "%"}))
	assert.Empty(t, f.find(admin.Filter{Topic: "order_new"}))
}

// selects is what a filter means.
func selects(q admin.Filter, m admin.Summary) bool {
	prefix, wild := strings.CutSuffix(q.Topic, "*")
	if (q.Topic != "" && q.Topic != m.Topic && (!wild || !strings.HasPrefix(m.Topic, prefix))) ||
		(q.Key != "" && q.Key != m.Key) || (q.UUID != "" && q.UUID != m.UUID) || (q.IDs != nil && !slices.Contains(q.IDs, m.ID)) {
		return false
	}
	if len(m.Deliveries) == 0 {
		return (q.State == "" || q.State == admin.Unsubscribed) && string(q.Outcome)+q.Group+q.Error == ""
	}
	return slices.ContainsFunc(m.Deliveries, func(d admin.Delivery) bool {
		return (q.State == "" || q.State == d.State) && (q.Group == "" || q.Group == d.Group) &&
			(q.Outcome == "" || q.Outcome == d.Outcome) && strings.Contains(d.LastError, q.Error)
	})
}

// Each combination of fields takes its own way through the indexes. All must agree with
// the plain list.
func TestEveryFilterAgreesWithTheFullList(t *testing.T) {
	f := setup(t)
	f.everyState()
	full, err := f.List(f.ctx, admin.Filter{}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, full.Messages, 15)

	for _, q := range []admin.Filter{
		{}, {Topic: "order.paid"}, {Topic: "order.*"}, {Topic: "a*"}, {Key: "a"}, {Key: "d", Topic: "order.*"}, {UUID: "late"},
		{IDs: []int64{1, 3, 4, 11, 13}}, {Error: "stock"}, {Error: "stock", Key: "a"},
	} {
		for _, q.State = range append(admin.States(), "") {
			for _, q.Group = range []string{"", "mail"} {
				if q.State == admin.Unsubscribed && q.Group != "" {
					continue
				}
				var want []string
				for _, m := range slices.Backward(full.Messages) {
					if selects(q, m) {
						want = append(want, m.UUID)
					}
				}
				assert.Equal(t, want, f.find(q), "%+v", q)
			}
		}
	}
}

func TestMessageHasContentAndEachDelivery(t *testing.T) {
	f := setup(t)
	payload := append([]byte{0, 0xFF}, strings.Repeat("x", 300)...)
	f.Exec(`select outbox.publish('t', $1::bytea, key => 'k', uuid => 'u', metadata => '{"a": "b"}', max_attempts => 3)`, payload)
	f.consume("t", group("failed"), dying("u"))
	f.consume("t", group("handled"), nil)
	f.declare("unread", "*")

	msg, err := f.Message(f.ctx, f.id("u"))
	require.NoError(t, err)
	assert.Equal(t, payload, msg.Payload)
	assert.Equal(t, 302, msg.Size)
	assert.Equal(t, "\x00\uFFFD"+strings.Repeat("x", 198), msg.Preview)
	assert.Equal(t, map[string]string{"a": "b"}, msg.Metadata)
	assert.Equal(t, 3, msg.MaxAttempts)
	require.Len(t, msg.Deliveries, 3)
	assert.False(t, msg.Deliveries[0].FailedAt.Before(msg.PublishedAt))
	assert.Equal(t, []admin.Delivery{
		{Ref: admin.Ref{Group: "failed", Pattern: "t"}, State: admin.Dead, Attempts: 1, FailedAt: msg.Deliveries[0].FailedAt, LastError: "no stock for u"},
		{Ref: admin.Ref{Group: "handled", Pattern: "t"}, State: admin.Done, Outcome: admin.Succeeded},
		{Ref: admin.Ref{Group: "unread", Pattern: "*"}, State: admin.Ready, DueAt: msg.PublishedAt},
	}, msg.Deliveries)

	_, err = f.Message(f.ctx, 99)
	assert.ErrorIs(t, err, admin.ErrNotFound)
}

func TestBlockedKeysLongestFirst(t *testing.T) {
	f := setup(t)
	f.everyState()
	first, err := f.BlockedKeys(f.ctx, admin.Filter{}, admin.Page{Limit: 1})
	require.NoError(t, err)
	require.Len(t, first.Keys, 1)
	assert.EqualValues(t, 2, first.Total)
	key := first.Keys[0]
	assert.Equal(t, []any{"shop", "a", int64(2), "dead"}, []any{key.Group, key.Key, key.Waiting, key.Blocker.UUID})
	require.Len(t, key.Blocker.Deliveries, 1)
	assert.Equal(t, "no stock for dead", key.Blocker.Deliveries[0].LastError)

	second, err := f.BlockedKeys(f.ctx, admin.Filter{}, admin.Page{Cursor: first.Next})
	require.NoError(t, err)
	require.Len(t, second.Keys, 1)
	assert.Equal(t, "retrying", second.Keys[0].Blocker.UUID)
	assert.Zero(t, second.Next)

	for want, filter := range []admin.Filter{{Group: "mail"}, {Key: "b"}, {Group: "shop"}} {
		list, err := f.BlockedKeys(f.ctx, filter, admin.Page{})
		require.NoError(t, err)
		assert.Len(t, list.Keys, want)
	}
}

func TestDelayedMessageBlocksItsKeyUntilRunNow(t *testing.T) {
	f := setup(t)
	f.publishLater("t", "k", "1")
	f.publish("t", "k", "2")
	f.publish("t", "other", "3")
	messages := f.subscribe("t", group("g"))
	f.expect(messages, "3")
	f.Await(`select count(*) = 2 from outbox.deliveries`)

	assert.Equal(t, admin.Counts{Scheduled: 1, Blocked: 1}, f.stats().Counts)
	blocked, err := f.BlockedKeys(f.ctx, admin.Filter{}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, blocked.Keys, 1)
	assert.Equal(t, "k", blocked.Keys[0].Key)
	assert.Equal(t, admin.Scheduled, blocked.Keys[0].Blocker.Deliveries[0].State)

	f.changed(1)(f.RunNow(f.ctx, admin.Filter{Key: "k"}, now))
	f.expect(messages, "1", "2")
}

func TestSlowSearchIsCutOff(t *testing.T) {
	f := setup(t)
	hasty, err := admin.New(f.Pool, admin.Config{SearchTimeout: 20 * time.Millisecond}, nil)
	require.NoError(t, err)
	tx := f.Begin()
	_, err = tx.Exec(f.ctx, `lock table outbox.deliveries`)
	require.NoError(t, err)

	_, err = hasty.List(f.ctx, admin.Filter{Error: "timeout"}, admin.Page{})
	assert.ErrorIs(t, err, admin.ErrTimeout)
	assert.ErrorContains(t, err, "cut off after 20ms: narrow it")
}

func TestBadRequestsAreRefused(t *testing.T) {
	f := setup(t)
	f.declare("g", "a")
	f.declare("g", "b")
	list := func(filter admin.Filter, page admin.Page) error { return errOf(f.List(f.ctx, filter, page)) }
	a := admin.Ref{Group: "g", Pattern: "a"}

	for want, err := range map[string]error{
		`state "stuck" is not one of`:     list(admin.Filter{State: "stuck"}, admin.Page{}),
		"the key contains a NUL":          list(admin.Filter{Key: "\x00"}, admin.Page{}),
		"the group is not valid UTF-8":    list(admin.Filter{Group: "\xff"}, admin.Page{}),
		"limit 1001 is outside":           list(admin.Filter{}, admin.Page{Limit: 1001}),
		"100001 ids are over the limit":   list(admin.Filter{IDs: make([]int64, 100_001)}, admin.Page{}),
		"only by group, pattern and key":  errOf(f.BlockedKeys(f.ctx, admin.Filter{Topic: "t"}, admin.Page{})),
		"requeue: nothing is selected":    errOf(f.Requeue(f.ctx, admin.Filter{}, now)),
		"discard: nothing is selected":    errOf(f.Discard(f.ctx, admin.Filter{IDs: []int64{}}, now)),
		`state "in_flight" is not one of`: errOf(f.Discard(f.ctx, admin.Filter{State: admin.InFlight}, now)),
		`("g" to "a", "g" to "b")`:        errOf(f.Pause(f.ctx, admin.Ref{Group: "g"})),
		"the group is empty":              errOf(f.DeleteSubscription(f.ctx, admin.Ref{}, now)),
		"nothing to change":               errOf(f.ChangeSubscription(f.ctx, a, admin.Change{}, now)),
		"replay from is not set":          errOf(f.Replay(f.ctx, a, admin.Replay{}, now)),
		"is in the future":                errOf(f.Replay(f.ctx, a, admin.Replay{From: time.Now().Add(time.Hour)}, now)),
		"the age -1h0m0s is negative":     errOf(f.Cleanup(f.ctx, admin.Cleanup{OlderThan: new(-time.Hour)}, now)),
		"the period -1h0m0s is negative":  f.SetMessageRetention(f.ctx, -time.Hour),
	} {
		assert.ErrorIs(t, err, admin.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorIs(t, list(admin.Filter{Group: "typo"}, admin.Page{}), admin.ErrNotFound)
	assert.ErrorIs(t, errOf(f.Requeue(f.ctx, admin.Filter{Group: "typo"}, now)), admin.ErrNotFound)
	assert.ErrorIs(t, errOf(f.Resume(f.ctx, admin.Ref{Group: "g", Pattern: "c"})), admin.ErrNotFound)

	elsewhere, err := admin.New(f.Pool, admin.Config{Schema: "missing"}, nil)
	require.NoError(t, err)
	assert.ErrorContains(t, errOf(elsewhere.Stats(f.ctx)), "outbox migrate")
}

func errOf[T any](_ T, err error) error { return err }
