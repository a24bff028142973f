package admin_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// publishFor is publish for a tenant.
func (f *fixture) publishFor(tenant, topic, key string, uuids ...string) {
	f.t.Helper()
	for _, uuid := range uuids {
		f.Exec(`select outbox.publish($1::text, $3::text, key => $2::text, uuid => $3::text, tenant => $4::text)`, topic, key, uuid, tenant)
	}
}

func (f *fixture) pauseTenant(name string) {
	f.t.Helper()
	tenant, err := f.PauseTenant(f.ctx, groupG, name)
	require.NoError(f.t, err)
	require.Equal(f.t, admin.Tenant{Name: name, Paused: true}, tenant)
}

func (f *fixture) tenants(filter admin.TenantFilter, page admin.Page) admin.TenantList {
	f.t.Helper()
	list, err := f.Tenants(f.ctx, groupG, filter, page)
	require.NoError(f.t, err)
	return list
}

func tenantNames(list admin.TenantList) (names []string) {
	for _, t := range list.Tenants {
		names = append(names, t.Name)
	}
	return names
}

// inEveryState gives "acme" and "other" a message in each state of a subscription, and returns the
// UUIDs of acme's unfinished ones. Nothing is running.
func (f *fixture) inEveryState(groupName, pattern, topic string) []string {
	f.declare(groupName, pattern)
	late := f.Begin()
	_, err := late.Exec(f.ctx, `select outbox.publish($1::text, '', uuid => t || ' late', tenant => t) from unnest('{acme,other}'::text[]) t`, topic)
	require.NoError(f.t, err)
	outcomes := dying("acme dead", "other dead")
	for _, t := range []string{"acme", "other"} {
		f.publishFor(t, topic, t, t+" dead", t+" blocked")
		f.publishFor(t, topic, "", t+" retrying", t+" done")
		f.Exec(`select outbox.publish($1::text, '', uuid => $2::text || ' scheduled', tenant => $2::text, delay => '1h')`, topic, t)
		outcomes[t+" retrying"] = errLater
	}
	f.consume(pattern, group(groupName), outcomes)
	require.NoError(f.t, late.Commit(f.ctx))
	f.publishFor("acme", topic, "", "acme unread")
	f.publishFor("other", topic, "", "other unread")
	f.publish(topic, "", "nobody's")
	return []string{"acme late", "acme dead", "acme blocked", "acme retrying", "acme scheduled", "acme unread"}
}

func TestATenantsEventsAreFoundCountedAndMended(t *testing.T) {
	f := setup(t)
	unfinished := f.inEveryState("g", "t", "t")
	f.publishFor("acme", "unheard", "", "acme unsubscribed")
	f.publishFor("other", "unheard", "", "other unsubscribed")

	for state, want := range map[admin.State][]string{
		admin.Ready: {"acme late", "acme unread"}, admin.Dead: {"acme dead"}, admin.Blocked: {"acme blocked"}, admin.Retrying: {"acme retrying"},
		admin.Scheduled: {"acme scheduled"}, admin.Done: {"acme done"}, admin.Unsubscribed: {"acme unsubscribed"}, admin.InFlight: nil,
	} {
		assert.Equal(t, want, f.find(admin.Filter{Tenant: "acme", State: state}), state)
	}
	assert.Len(t, f.find(admin.Filter{Tenant: "acme"}), 8)
	assert.Len(t, f.find(admin.Filter{Tenant: "acme", Group: "g"}), 7)
	assert.Len(t, f.find(admin.Filter{Tenant: "acme", Topic: "t"}), 7)
	assert.Empty(t, f.find(admin.Filter{Tenant: "Acme"}))
	assert.Empty(t, f.find(admin.Filter{Tenant: "acme", Key: "other"}))
	f.changed(0)(f.Discard(f.ctx, admin.Filter{Tenant: "acme", Key: "other"}, now))

	acme := f.only().Tenants.Tenants[0]
	assert.Positive(t, acme.OldestReadySeconds)
	acme.OldestReadySeconds = 0
	assert.Equal(t, admin.TenantStats{
		Tenant: admin.Tenant{Name: "acme"}, Counts: admin.Counts{Ready: 2, Scheduled: 1, Retrying: 1, Blocked: 1, Dead: 1},
	}, acme)

	f.changed(0)(f.Cancel(f.ctx, admin.Filter{Tenant: "acme"}, now)) // it has only events
	f.changed(1)(f.Requeue(f.ctx, admin.Filter{Tenant: "acme"}, now))
	f.changed(6)(f.Discard(f.ctx, admin.Filter{Tenant: "acme"}, dryRun))
	f.changed(6)(f.Discard(f.ctx, admin.Filter{Tenant: "acme"}, now))
	assert.Equal(t, unfinished, f.find(admin.Filter{Outcome: admin.Discarded}))
	assert.Equal(t, []string{"other"}, tenantNames(*f.only().Tenants))
}

func TestCancelEndsATenantsJobsInEveryState(t *testing.T) {
	f := setup(t)
	const page, printQueue = "$job/print/page", "$job/print/*"
	f.publishFor("acme", page, "", "acme running")
	running := testdb.Receive(t, f.subscribe(printQueue, group("jobs")))
	unfinished := f.inEveryState("jobs", mailQueue, mail)
	f.publishFor("acme", "$job/new/export", "", "acme unqueued")
	f.publishFor("other", "$job/new/export", "", "other unqueued")

	f.changed(8)(f.Cancel(f.ctx, admin.Filter{Tenant: "acme"}, dryRun))
	f.changed(8)(f.Cancel(f.ctx, admin.Filter{Tenant: "acme"}, now))
	testdb.AwaitClosed(t, running.Context().Done())
	assert.ElementsMatch(t, append(unfinished, "acme running", "acme unqueued"), f.find(admin.Filter{Outcome: admin.Cancelled}))
	assert.Equal(t, []string{"other"}, tenantNames(*f.only().Tenants))
	f.changed(0)(f.Cancel(f.ctx, admin.Filter{Tenant: "acme"}, now))
}

func TestAQuietTenantIsFoundAcrossSteps(t *testing.T) {
	f := setup(t)
	f.declare("jobs", mailQueue)
	f.publishFor("quiet", mail, "", "first")
	f.Exec(`insert into outbox.messages (topic, uuid, metadata, payload) select $1, '', '{"_outbox_tenant": "busy"}', '' from generate_series(1, 20100)`, mail)
	f.publishFor("quiet", mail, "", "last")
	var progress []int64
	f.changed(2)(f.Cancel(f.ctx, admin.Filter{Tenant: "quiet"}, admin.Options{Progress: func(n int64) { progress = append(progress, n) }}))
	assert.Equal(t, []int64{1, 2}, progress)
}

func TestAPausedTenantIsOnlyANotice(t *testing.T) {
	f := setup(t)
	const name = `O'Brien "@now" \`
	f.declare("g", "t")
	f.pauseTenant(name)
	assert.Equal(t, []string{"notice tenant_paused g " + name + " 0"}, f.problems())

	f.publishFor(name, "t", "k", "head")
	f.publishFor("other", "t", "k", "behind")
	f.publish("t", "k", "nobody's")
	f.publishFor("other", "t", "", "free")
	sub := f.subscriber(group("g"))
	messages, err := sub.Subscribe(f.ctx, "t")
	require.NoError(t, err)
	f.expect(messages, "free")
	require.NoError(t, sub.Close())
	f.publishFor(name, "t", "", "unread")
	f.pass(10 * time.Minute)
	assert.Equal(t, []string{"notice tenant_paused g " + name + " 4"}, f.problems())
	assert.Zero(t, f.only().OldestUnheldSeconds)
	for _, uuid := range []string{"head", "behind", "nobody's", "unread"} {
		assert.Equal(t, admin.HoldTenantPaused, f.delivery(uuid).HeldBy, uuid)
	}

	f.publish("t", "", "unheld")
	f.pass(2 * time.Minute)
	assert.InDelta(t, 120, f.only().OldestUnheldSeconds, 100)
	assert.Equal(t, "critical no_consumer g 5", f.problems()[0])
	assert.Empty(t, f.delivery("unheld").HeldBy)
	f.changed(1)(f.Discard(f.ctx, admin.Filter{UUID: "unheld"}, now))
	f.pass(time.Minute)

	tenant, err := f.ResumeTenant(f.ctx, groupG, name)
	require.NoError(t, err)
	assert.False(t, tenant.Paused)
	assert.Equal(t, []string{"warning lagging g 4"}, f.problems(), "a worker gets time to notice")
	f.consume("t", group("g"), nil)
	assert.Nil(t, f.only().Tenants)
}

func TestPausingAFailingTenantEndsTheAlarm(t *testing.T) {
	f := setup(t)
	f.publishFor("acme", "t", "k", "1", "behind")
	f.publishFor("acme", "t", "", "2")
	f.consume("t", group("g"), failing("1", "2"))
	f.pass(time.Minute)
	require.Equal(t, []string{"critical failing g 2"}, f.problems())
	f.pauseTenant("acme")
	f.pauseTenant("a")
	assert.Equal(t, []string{"notice tenant_paused g acme 0"}, f.problems())
	assert.Equal(t, `has tenant "acme" and 1 other paused, with 0 messages held`, f.stats().Problems[0].Text)
}

func TestTheLargestTenantsComeFirst(t *testing.T) {
	f := setup(t)
	f.declare("g", "t")
	f.Exec(`select outbox.publish('t', '', uuid => 'urgent', priority => 7)`)
	assert.Nil(t, f.only().Tenants)
	f.Exec(`select outbox.publish('t', '', uuid => n || '.' || i, tenant => 't' || n) from generate_series(1, 25) n, generate_series(1, n) i`)
	var names []string
	for n := 25; n > 0; n-- {
		names = append(names, fmt.Sprint("t", n))
	}
	for i := range 12 {
		names = append(names, fmt.Sprintf("idle %02d", i))
		f.pauseTenant(names[len(names)-1])
	}

	shown := *f.only().Tenants
	assert.Equal(t, append(names[:10:10], names[25:35]...), tenantNames(shown))
	assert.EqualValues(t, 37, shown.Total)

	var listed []string
	for page := (admin.Page{Limit: 15}); ; {
		list := f.tenants(admin.TenantFilter{}, page)
		assert.EqualValues(t, 37, list.Total)
		listed = append(listed, tenantNames(list)...)
		if page.Cursor = list.Next; list.Next == 0 {
			break
		}
	}
	assert.Equal(t, names, listed)
	assert.Equal(t, admin.TenantList{Tenants: []admin.TenantStats{}, Total: 37}, f.tenants(admin.TenantFilter{}, admin.Page{Cursor: 99}))
	assert.Equal(t, names[25:], tenantNames(f.tenants(admin.TenantFilter{Adjusted: true}, admin.Page{})))
	assert.EqualValues(t, 3, f.tenants(admin.TenantFilter{Name: "t3"}, admin.Page{}).Tenants[0].Ready)
	assert.Equal(t, []string{"new"}, tenantNames(f.tenants(admin.TenantFilter{Name: "new"}, admin.Page{})))

	for uuid, want := range map[string]string{"urgent": " 7", "3.1": "t3 0"} {
		msg, err := f.Message(f.ctx, f.id(uuid))
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(msg.Tenant, " ", msg.Priority))
	}
	_, err := f.Pause(f.ctx, groupG)
	require.NoError(t, err)
	assert.Equal(t, []admin.Hold{admin.HoldPaused, admin.HoldPaused}, []admin.Hold{f.delivery("3.1").HeldBy, f.only().Tenants.Tenants[0].HeldBy})
}

func TestAMessageThatRanOutOfTurnIsNotUnread(t *testing.T) {
	f := setup(t)
	f.declare("jobs", mailQueue)
	f.publishFor("acme", mail, "", "waits", "ran")
	f.Exec(`update outbox.subscriptions set ranked = true, ahead = array[$1::bigint], last_position = 1`, f.id("ran"))

	assert.Equal(t, admin.Counts{Ready: 1}, f.counts())
	assert.Equal(t, admin.Counts{Ready: 1}, f.jobStats().Kinds[0].Counts)
	assert.EqualValues(t, 1, f.only().Tenants.Tenants[0].Ready)
	assert.Equal(t, []string{"waits"}, f.find(admin.Filter{State: admin.Ready}))
	assert.Equal(t, []string{"ran"}, f.find(admin.Filter{State: admin.Done}))
	assert.Equal(t, []string{"ran"}, f.find(admin.Filter{Outcome: admin.Succeeded}))
	f.changed(1)(f.Cancel(f.ctx, all, dryRun))

	replayed, err := f.Replay(f.ctx, admin.Ref{Group: "jobs"}, admin.Replay{From: time.Now().Add(-time.Hour)}, now)
	require.NoError(t, err)
	assert.EqualValues(t, 1, replayed.Messages)
	assert.Equal(t, admin.Counts{Ready: 2}, f.counts())
}

func TestDiscardTakesOnlyATenantsUnqueuedJobs(t *testing.T) {
	f := setup(t)
	f.publishFor("acme", mail, "", "acme's")
	f.publishFor("other", mail, "", "other's")
	f.changed(1)(f.Discard(f.ctx, admin.Filter{Tenant: "acme"}, now))
	f.changed(0)(f.Discard(f.ctx, admin.Filter{Tenant: "acme"}, now))

	f.declare("g", "t")
	f.publishFor("acme", "t", "", "event")
	f.changed(1)(f.Discard(f.ctx, admin.Filter{Tenant: "acme"}, now))
	assert.Equal(t, []string{"acme's", "event"}, f.find(admin.Filter{Outcome: admin.Discarded}))
}

func TestJobsThatAreLinedUpAreCountedByKind(t *testing.T) {
	f := setup(t)
	f.publishFor("acme", mail, "", "1", "2", "3")
	testdb.Receive(t, f.subscribe(mailQueue, subscriber.Config{ConsumerGroup: "jobs", Limits: outbox.Limits{TenantConcurrency: 1}}))
	f.Await(`select count(rank) = 2 from outbox.deliveries`)
	assert.Equal(t, admin.Counts{Ready: 2, InFlight: 1}, f.jobStats().Kinds[0].Counts)
}

func TestTenantsAreFoundDuringAnUpgrade(t *testing.T) {
	f := setup(t)
	f.declare("g", "t")
	f.publishFor("acme", "t", "", "admitted by version 1")
	f.admitAll()
	f.Exec(`update outbox.deliveries set tenant = null, priority = null, rank = null;
		update outbox.subscriptions set known_after = last_id, ranked = true;
		drop index outbox.messages_marked`)
	f.publishFor("acme", "t", "", "unread")
	assert.Equal(t, []string{"acme"}, tenantNames(*f.only().Tenants))
	f.changed(2)(f.Discard(f.ctx, admin.Filter{Tenant: "acme"}, now))
}
