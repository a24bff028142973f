package admin_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	mail      = "$job/mail/send"
	mailQueue = "$job/mail/*"
)

func TestCancelEndsJobsInEveryStateAndNoEvent(t *testing.T) {
	f := setup(t)
	f.publish(mail, "k", "dead", "blocked")
	f.publish(mail, "", "retrying", "sent")
	f.publishLater(mail, "", "scheduled")
	outcomes := dying("dead")
	outcomes["retrying"] = errLater
	f.consume(mailQueue, group("jobs"), outcomes)
	f.publish(mail, "", "unread")
	f.publish("$job/new/print", "", "unqueued")
	f.declare("audit", "$job/watched/*")
	f.publish("$job/watched/print", "", "watched")
	f.declare("jobs", "t")
	f.publish("t", "k", "event")

	for state, n := range map[admin.State]int64{admin.Dead: 1, admin.Blocked: 1, admin.Ready: 1, admin.Unsubscribed: 1, admin.InFlight: 0, "": 7} {
		f.changed(n)(f.Cancel(f.ctx, admin.Filter{State: state, All: true}, dryRun))
	}
	f.changed(7)(f.Cancel(f.ctx, all, byAnn))
	f.changed(0)(f.Cancel(f.ctx, all, dryRun))
	f.changed(0)(f.Cancel(f.ctx, all, now))

	assert.Equal(t, []string{"dead", "blocked", "retrying", "scheduled", "unread", "unqueued", "watched"}, f.find(admin.Filter{Outcome: admin.Cancelled}))
	assert.Equal(t, []string{"watched", "event"}, f.find(admin.Filter{State: admin.Ready}))
	d := f.delivery("unqueued")
	assert.Equal(t, []string{"jobs", "$job/new/*", "ann"}, []string{d.Group, d.Pattern, d.By})

	f.publish(mail, "k", "next")
	f.expect(f.subscribe(mailQueue, subscriber.Config{ConsumerGroup: "jobs", Concurrency: 1}), "next")
}

func TestCancelStopsARunningJob(t *testing.T) {
	f := setup(t)
	f.publish(mail, "k", "1", "2")
	messages := f.subscribe(mailQueue, group("jobs"))
	running := testdb.Receive(t, messages)

	f.changed(1)(f.Cancel(f.ctx, admin.Filter{UUID: "1", State: admin.InFlight}, byAnn))
	assert.Equal(t, admin.Cancelled, f.delivery("1").Outcome)
	testdb.AwaitClosed(t, running.Context().Done())
	running.Ack()
	f.expect(messages, "2")
	f.AwaitDrained()
	d := f.delivery("1")
	assert.Equal(t, []string{"cancelled", "ann"}, []string{string(d.Outcome), d.By})
}

func TestCancelWorksInBatches(t *testing.T) {
	f := setup(t)
	f.declare("jobs", mailQueue)
	f.Exec(`insert into outbox.messages (topic, uuid, payload)
		select topic, '', '' from generate_series(1, 1100), unnest(array[$1::text, '$job/new/send']) topic`, mail)
	var progress []int64
	f.changed(2200)(f.Cancel(f.ctx, admin.Filter{Topic: "*send"}, admin.Options{Progress: func(n int64) { progress = append(progress, n) }}))
	assert.Equal(t, []int64{1000, 1100, 2100, 2200}, progress)
}

func TestCancelRefusesEvents(t *testing.T) {
	f := setup(t)
	f.declare("g", "t")
	f.publish("t", "k", "event")
	f.publish(mail, "k", "job")
	for _, filter := range []admin.Filter{{IDs: []int64{1, 2}}, {UUID: "event"}, {Topic: "t"}, {Topic: "*"}, {Group: "g"}} {
		_, err := f.Cancel(f.ctx, filter, now)
		require.ErrorIs(t, err, admin.ErrInvalid, "%+v", filter)
		assert.ErrorContains(t, err, "use Discard")
	}
	assert.ErrorIs(t, errOf(f.Cancel(f.ctx, admin.Filter{}, now)), admin.ErrInvalid)
	assert.ErrorIs(t, errOf(f.Cancel(f.ctx, admin.Filter{Pattern: "$job/typo/*"}, now)), admin.ErrNotFound)

	f.changed(1)(f.Cancel(f.ctx, admin.Filter{Key: "k"}, now))
	f.changed(0)(f.Cancel(f.ctx, admin.Filter{Key: "k"}, now))
	assert.Equal(t, admin.Ready, f.delivery("event").State)
}

func TestAnUnqueuedJobStaysAsDiscardedUntilRetention(t *testing.T) {
	f := setup(t)
	f.publish(mail, "", "1", "2")
	f.changed(1)(f.Discard(f.ctx, admin.Filter{UUID: "1"}, byAnn))
	f.changed(0)(f.Discard(f.ctx, admin.Filter{UUID: "1"}, now))
	assert.Equal(t, []string{"jobs discarded 0"}, f.story("1"))

	assert.Equal(t, admin.Cleaned{Messages: 1}, f.clean(anyAge, now))
	assert.Equal(t, []string{"2"}, f.find(admin.Filter{}))
}
