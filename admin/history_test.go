package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

var byAnn = admin.Options{By: "ann"}

func (f *fixture) message(uuid string) admin.Message {
	f.t.Helper()
	msg, err := f.Message(f.ctx, f.id(uuid))
	require.NoError(f.t, err)
	return msg
}

// delivery is the only one of a message.
func (f *fixture) delivery(uuid string) admin.Delivery {
	f.t.Helper()
	deliveries := f.message(uuid).Deliveries
	require.Len(f.t, deliveries, 1)
	return deliveries[0]
}

// story is a message's history without its times and names.
func (f *fixture) story(uuid string) (entries []string) {
	f.t.Helper()
	for _, e := range f.message(uuid).History {
		entries = append(entries, strings.TrimSpace(fmt.Sprintln(e.Group, e.Kind, e.Attempt, e.Error)))
	}
	return entries
}

func TestADiscardedMessageSaysWhenByWhomAndWhy(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1")
	f.consume("t", group("g"), dying("1"))
	failedAt := f.delivery("1").FailedAt
	f.changed(1)(f.Discard(f.ctx, all, byAnn))

	d := f.delivery("1")
	assert.True(t, d.EndedAt.After(failedAt))
	assert.Equal(t, admin.Delivery{
		Ref: admin.Ref{Group: "g", Pattern: "t"}, State: admin.Done, Outcome: admin.Discarded, EndedAt: d.EndedAt, By: "ann", LastError: "no stock for 1",
	}, d)
	encoded, err := json.Marshal(d)
	require.NoError(t, err)
	assert.Regexp(t, `"state":"done".*"outcome":"discarded","ended_at":"2.*","by":"ann"`, string(encoded))
}

func TestASuccessKeepsTheFailuresBeforeIt(t *testing.T) {
	f := setup(t)
	f.publish("t", "k", "1")
	f.consume("t", group("plain"), nil)
	f.consume("t", subscriber.Config{ConsumerGroup: "g", MaxAttempts: 2}, map[string]error{"1": errors.New("refused")})
	f.changed(1)(f.Requeue(f.ctx, all, byAnn))
	f.consume("t", group("g"), nil)

	assert.Equal(t, []string{"g failed 1 refused", "g failed 2 refused", "g requeued 0", "g succeeded 1"}, f.story("1"))
	msg := f.message("1")
	assert.True(t, slices.IsSortedFunc(msg.History, func(a, b admin.HistoryEntry) int { return a.At.Compare(b.At) }))
	assert.NotEmpty(t, msg.History[0].By)
	assert.Equal(t, "ann", msg.History[2].By)
	assert.Equal(t, []admin.Delivery{
		{
			Ref: admin.Ref{Group: "g", Pattern: "t"}, State: admin.Done, LastError: "refused",
			Outcome: admin.Succeeded, EndedAt: msg.History[3].At, By: msg.History[3].By,
		},
		{Ref: admin.Ref{Group: "plain", Pattern: "t"}, State: admin.Done, Outcome: admin.Succeeded},
	}, msg.Deliveries)
}

func TestALongHistorySaysWhatWasDropped(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1")
	f.consume("t", subscriber.Config{MaxAttempts: 28}, map[string]error{"1": errors.New("refused")})

	history := f.message("1").History
	require.Len(t, history, 25)
	for i, want := range [][2]int{{1, 0}, {5, 3}, {6, 0}} {
		assert.Equal(t, want, [2]int{history[i].Attempt, history[i].Dropped})
	}
}

func TestAnUnknownOutcomeIsNotClaimed(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "before")
	f.Exec(`select outbox.subscribe('g', 't', false, true, true)`)
	f.publish("t", "", "after")
	f.consume("t", group("g"), nil)

	assert.Equal(t, admin.Delivery{Ref: admin.Ref{Group: "g", Pattern: "t"}, State: admin.Done}, f.delivery("before"))
	assert.Equal(t, []string{"before", "after"}, f.find(admin.Filter{State: admin.Done}))
	assert.Equal(t, []string{"after"}, f.find(admin.Filter{Outcome: admin.Succeeded}))

	require.NoError(t, errOf(f.Replay(f.ctx, g, admin.Replay{From: time.Unix(1, 0)}, now)))
	f.consume("t", group("g"), nil)
	assert.Equal(t, []string{"before", "after"}, f.find(admin.Filter{Outcome: admin.Succeeded}))
}

func TestAReplayedMessageLosesItsOutcome(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1")
	f.consume("t", group("g"), dying("1"))
	f.changed(1)(f.Discard(f.ctx, all, now))
	require.NoError(t, errOf(f.Replay(f.ctx, g, admin.Replay{From: time.Unix(1, 0)}, now)))
	assert.Empty(t, f.delivery("1").Outcome)
	assert.Empty(t, f.find(admin.Filter{Outcome: admin.Discarded}))

	f.consume("t", group("g"), nil)
	assert.Empty(t, f.find(admin.Filter{Outcome: admin.Discarded}))
	assert.Equal(t, []string{"1"}, f.find(admin.Filter{Outcome: admin.Succeeded}))
}

func TestCleanupSignsTheDeadLettersThatItDiscards(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "1")
	f.consume("t", group("g"), dying("1"))
	f.declare("unread", "t")
	f.clean(admin.Cleanup{OlderThan: anyAge.OlderThan, Dead: true}, byAnn)
	assert.Equal(t, "ann", f.message("1").Deliveries[0].By)

	for _, by := range []string{"\x00", "\xff", strings.Repeat("x", 256)} {
		assert.ErrorIs(t, errOf(f.Cleanup(f.ctx, anyAge, admin.Options{By: by})), admin.ErrInvalid)
		assert.ErrorIs(t, errOf(f.Discard(f.ctx, all, admin.Options{By: by})), admin.ErrInvalid)
		assert.ErrorIs(t, errOf(f.Cancel(f.ctx, all, admin.Options{By: by})), admin.ErrInvalid)
	}
}

func TestAJobShowsItsWorkerProgressAndResult(t *testing.T) {
	f := setup(t)
	f.publish(mail, "", "1")
	running := testdb.Receive(t, f.subscribe(mailQueue, group("jobs")))
	f.Exec(`select outbox.report(subscription_id, message_id, lease_id, claim, kind, value)
		from outbox.deliveries, (values ('progress', '{"rows":9007199254740993}'), ('result', '"sent"')) v (kind, value)`)

	msg := f.message("1")
	assert.Equal(t, testdb.Value[string](f.DB, `select worker from outbox.leases`), msg.Deliveries[0].Worker)
	assert.Equal(t, `{"rows":9007199254740993}`, string(msg.Progress))
	assert.Nil(t, msg.Result, "the run may yet fail")

	running.Ack()
	f.AwaitDrained()
	assert.Equal(t, `"sent"`, string(f.message("1").Result))
	assert.Empty(t, f.delivery("1").Worker)
}

// everyOutcome leaves messages that have ended in each way, some of them by requests that nobody
// has carried out, among others that have not ended.
func (f *fixture) everyOutcome() {
	f.t.Helper()
	f.publish("t", "a", "unknown")
	f.Exec(`select outbox.subscribe('g', 't', false, true, true)`)
	f.publish("t", "", "plain", "mended", "discarded", "dead")
	f.consume("t", group("g"), dying("mended", "discarded", "dead"))
	f.changed(1)(f.Requeue(f.ctx, admin.Filter{UUID: "mended"}, now))
	f.changed(1)(f.Discard(f.ctx, admin.Filter{UUID: "discarded"}, now))
	f.consume("t", group("g"), nil)

	f.declare("audit", "$job/mail/*")
	f.publish(mail, "", "sent", "cancelled", "retrying")
	f.publish(mail, "a", "dead-asked", "freed")
	f.publishLater(mail, "b", "scheduled-asked")
	outcomes := dying("cancelled", "dead-asked")
	outcomes["retrying"] = errLater
	f.consume(mailQueue, group("jobs"), outcomes)
	f.changed(1)(f.Cancel(f.ctx, admin.Filter{UUID: "cancelled"}, now))
	f.publish(mail, "a", "unread-asked", "superseded", "unread")
	f.publish("$job/new/print", "a", "unqueued-asked", "unqueued")
	f.ask("cancelled", "sent", "dead-asked", "scheduled-asked", "unread-asked", "unqueued-asked")
	f.ask("superseded", "superseded")
}

// ask stores requests to end jobs as the application does, which leaves them to an exchange. One
// for a finished job is left when the job's commit wins the race.
func (f *fixture) ask(outcome string, uuids ...string) {
	f.t.Helper()
	f.Exec(`insert into outbox.cancels (message_id, outcome, queue, who)
		select id, $1::text, outbox.queue_of(topic), 'app' from outbox.messages where uuid = any ($2::text[])`, outcome, uuids)
}

func TestListByOutcome(t *testing.T) {
	f := setup(t)
	f.everyOutcome()
	for want, filter := range map[string]admin.Filter{
		"plain mended sent": {Outcome: admin.Succeeded},
		"discarded":         {Outcome: admin.Discarded},
		"cancelled dead-asked scheduled-asked unread-asked unqueued-asked": {Outcome: admin.Cancelled},
		"superseded": {Outcome: admin.Superseded},
		"mended discarded dead cancelled dead-asked": {Error: "no stock"},
		"dead":     {State: admin.Dead},
		"unread":   {State: admin.Ready, Group: "jobs", IDs: []int64{f.id("unread-asked"), f.id("unread")}},
		"unqueued": {State: admin.Unsubscribed},
		"":         {State: admin.Scheduled, Group: "jobs"},
	} {
		assert.Equal(t, want, strings.Join(f.find(filter), " "), "%+v", filter)
	}
	assert.Equal(t, []string{"jobs failed 1 no stock for dead-asked", "jobs cancelled 0 no stock for dead-asked"}, f.story("dead-asked"))

	assert.ErrorContains(t, errOf(f.List(f.ctx, admin.Filter{Outcome: "lost"}, admin.Page{})), `outcome "lost" is not one of`)
	assert.ErrorIs(t, errOf(f.List(f.ctx, admin.Filter{Outcome: admin.Discarded, State: admin.Dead}, admin.Page{})), admin.ErrInvalid)
	assert.ErrorIs(t, errOf(f.Requeue(f.ctx, admin.Filter{Outcome: admin.Discarded}, now)), admin.ErrInvalid)
	f.changed(1)(f.Requeue(f.ctx, admin.Filter{Error: "no stock"}, dryRun))
	f.changed(1)(f.Discard(f.ctx, admin.Filter{Error: "no stock"}, dryRun))
}

func TestAWithdrawnJobBlocksNothing(t *testing.T) {
	f := setup(t)
	f.everyOutcome()
	assert.Equal(t, []string{"freed", "unread"}, f.find(admin.Filter{State: admin.Ready, Group: "jobs"}))
	assert.Equal(t, admin.Ready, f.message("freed").Deliveries[1].State)
	assert.Zero(t, f.stats().Blocked)
	blocked, err := f.BlockedKeys(f.ctx, admin.Filter{}, admin.Page{})
	require.NoError(t, err)
	assert.Empty(t, blocked.Keys)
}

func TestEveryFilterOfOutcomesAgreesWithTheFullList(t *testing.T) {
	f := setup(t)
	f.everyOutcome()
	full, err := f.List(f.ctx, admin.Filter{}, admin.Page{})
	require.NoError(t, err)

	// Jobs get their status from the function ending.
	var outcomes []string
	for _, m := range full.Messages {
		for _, d := range m.Deliveries {
			if d.Ref != (admin.Ref{Group: "jobs", Pattern: "$job/new/*"}) {
				outcomes = append(outcomes, fmt.Sprint(m.UUID, " ", d.Group, " ", d.Outcome))
			}
		}
	}
	assert.ElementsMatch(t, outcomes, testdb.Column[string](f.DB, `
		select format('%s %s %s', m.uuid, s.consumer_group, (outbox.ending(s, m.id)).outcome)
		from outbox.messages m join outbox.subscriptions s on outbox.matches(s.pattern, m.topic)`))

	standings := []admin.Filter{{}, {State: admin.Done}, {State: admin.Ready}, {State: admin.Scheduled}, {State: admin.Dead}}
	for _, outcome := range admin.Outcomes() {
		standings = append(standings, admin.Filter{Outcome: outcome})
	}
	for _, q := range []admin.Filter{{}, {Topic: mail}, {Key: "a"}, {Error: "stock"}, {Error: "stock", Key: "a"}} {
		for _, standing := range standings {
			for _, q.Group = range []string{"", "jobs", "audit"} {
				q.State, q.Outcome = standing.State, standing.Outcome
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

func TestAPendingRequestReadsAsItWillOnceCarriedOut(t *testing.T) {
	f := setup(t)
	f.everyOutcome()
	read := func() (messages []admin.Message) {
		for _, uuid := range []string{"sent", "dead-asked", "scheduled-asked", "unread-asked", "superseded", "unqueued-asked"} {
			messages = append(messages, f.message(uuid))
		}
		return messages
	}
	pending := read()
	_, err := f.subscriber(group("jobs")).Subscribe(context.Background(), "$job/new/*")
	require.NoError(t, err)
	f.consume(mailQueue, group("jobs"), nil)
	f.Await(`select not exists (select from outbox.cancels)`)
	assert.Equal(t, pending, read())
}
