package dashboard_test

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// subscribe makes a subscription that has no consumer.
func (s *shop) subscribe(group, pattern string) {
	sub, err := subscriber.New(s.Pool, subscriber.Config{ConsumerGroup: group}, nil)
	require.NoError(s.t, err)
	require.NoError(s.t, sub.SubscribeInitialize(pattern))
	require.NoError(s.t, sub.Close())
}

// admit gives every message its deliveries.
func (s *shop) admit() {
	s.Await(`select not bool_or(outbox.admit_towards(id, array(select max(id) from outbox.messages))) from outbox.subscriptions`)
}

// fail makes the deliveries that meet a condition dead, or with "due", retrying.
func (s *shop) fail(state, condition string) {
	s.Exec(`update outbox.deliveries set state = $1::text::outbox.delivery_state, attempts = 1, failed_at = clock_timestamp(),
		due_at = now() + '1 day', last_error = 'boom' where `+condition, state)
}

// restart replaces the dashboard with one that shares nothing with it, as another replica would.
func (s *shop) restart(config dashboard.Config) {
	adm, err := admin.New(s.Pool, admin.Config{}, nil)
	require.NoError(s.t, err)
	s.Handler, err = dashboard.New(adm, config, nil)
	require.NoError(s.t, err)
}

func TestABulkActionTouchesOnlyWhatWasCounted(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ button, stored, state, question, report string }{
		{"Requeue all", "dead", "dead", "Requeue 3 dead letters?", "Requeued 1 dead letter."},
		{"Discard all", "dead", "dead", "Discard 3 messages?", "Discarded 1 message."},
		{"Run all now", "due", "retrying", "Run 3 waiting messages?", "Ended the wait of 1 waiting message."},
	} {
		t.Run(c.button, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, dashboard.Config{})
			s.subscribe("jobs", "$job/default/*")
			s.Exec(`select outbox.publish('$job/default/mail', '{}') from generate_series(1, 5)`)
			s.admit()
			s.fail(c.stored, "message_id in (2, 3, 4)")
			list := "messages?group=jobs&state=" + c.state
			question := s.get(s.get(list).link(c.button))
			require.Contains(t, question.text(), c.question)

			// An older message and a newer one join. Of those counted, 3 fails again and 4 is ready.
			s.fail(c.stored, "message_id in (1, 3, 5)")
			s.Exec(`update outbox.deliveries set state = 'due', due_at = now() where message_id = 4`)
			s.restart(dashboard.Config{})
			after := s.submit(question)
			assert.Contains(t, after.text(), c.report+" Left alone 2 that had changed since the question.")
			assert.Equal(t, "5 3 1", after.ids())
			assert.Contains(t, s.get("messages?state=ready").ids(), "4")
			assert.Contains(t, s.submit(question).text(), "Nothing was changed")
		})
	}
}

func TestCancelAllReachesTheCountedJobsWhateverTheyHaveDoneSince(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("jobs", "$job/default/*")
	s.Exec(`select outbox.publish('$job/default/mail', '{}') from generate_series(1, 5)`)
	s.admit()
	s.fail("due", "message_id in (2, 3, 4)")
	question := s.get(s.get("messages?group=jobs&state=retrying").link("Cancel all"))
	require.Contains(t, question.text(), "Cancel 3 jobs?")

	s.fail("due", "message_id in (1, 3, 5)")
	s.Exec(`update outbox.deliveries set due_at = now() where message_id = 4`)
	assert.Contains(t, s.submit(question).text(), "Cancelled 3 jobs.")
	assert.Equal(t, "4 3 2", s.get("messages?outcome=cancelled").ids())
	assert.Contains(t, s.submit(question).text(), "Nothing was changed")
}

func TestRunAllNowLeavesWhatWasScheduledSince(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	late := s.Begin()
	_, err := late.Exec(t.Context(), `select outbox.publish('reminder', '', delay => '30 days')`)
	require.NoError(t, err)
	s.Exec(`select outbox.publish('reminder', '', delay => '1 hour')`)
	question := s.get(s.get("messages?state=scheduled").link("Run all now"))

	require.NoError(t, late.Commit(t.Context()))
	s.Exec(`select outbox.publish('reminder', '', delay => '30 days')`)
	assert.Equal(t, "3 1", s.submit(question).ids())
}

func TestALargeSelectionTravelsInTheForm(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.Exec(`select count(outbox.publish('mail', '')) from generate_series(1, 9000)`)
	s.admit()
	const half = "hashint8(message_id) > 0"
	s.fail("dead", half)
	question := s.get("discard?state=dead")
	require.Regexp(t, hiddenField, question.Body.String())

	s.fail("dead", "not "+half)
	s.Exec(`update outbox.deliveries set failed_at = now() - interval '1 h'`) // so that only the ids tell them apart
	bare := s.request(http.MethodPost, question.find(`method="post" action="([^"]+)"`))
	assert.Equal(t, http.StatusConflict, bare.Code)
	assert.Contains(t, bare.text(), "nothing was changed")
	assert.Equal(t, 9000, testdb.Value[int](s.DB, `select count(*) from outbox.deliveries`))

	s.submit(question)
	assert.Equal(t, testdb.Column[int64](s.DB, `select id from outbox.messages where not hashint8(id) > 0 order by 1`),
		testdb.Column[int64](s.DB, `select message_id from outbox.deliveries order by 1`))
}

func TestTheListShowsWhatTheActionWillChange(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	for _, group := range []string{"audit", "billing", "email"} {
		s.subscribe(group, "*")
	}
	s.Publish("order.created", "", "", "")
	s.admit()
	s.fail("dead", "true")
	s.Exec(`update outbox.deliveries d set last_error = case consumer_group when 'email' then 'Mailbox full' else 'card declined' end
		from outbox.subscriptions s where s.id = d.subscription_id`)
	assert.Contains(t, s.get("messages?state=dead").text(), "audit: card declinedemail: Mailbox full")

	list := s.get("messages?state=dead&error=MAILBOX")
	assert.Contains(t, list.text(), "none Dead email Mailbox full")
	assert.NotContains(t, list.text(), "card declined")

	question := s.get(s.get("messages?state=dead&error=declined").link("Discard all"))
	assert.Contains(t, question.text(), "1 Deadaudit * 1 Deadbilling * Error containsdeclined")
	assert.Contains(t, s.submit(question).text(), "Discarded 2 messages.")
	assert.Contains(t, s.get("messages").text(), "Dead emailDiscarded auditDiscarded billing")
}

func TestListsTellOutcomesApart(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Jam()
	s.submit(s.get("discard?id=1"))
	s.AwaitDrained()
	s.Await(`select not exists (select from outbox.deliveries)`)
	done := s.get("messages?state=done")
	assert.Contains(t, done.text(), `#2 order-7 Succeeded billing {"step":2}`)
	assert.Contains(t, done.text(), "#1 order-7 Discarded billing card declined")
	assert.Equal(t, "1", s.get(done.link("Discarded")).ids())
	assert.Equal(t, "2", s.get(done.link("Succeeded")).ids())
	assert.Equal(t, "2 1", s.get(s.get("messages?outcome=cancelled").link("Look in every state")).ids())

	s.Exec(`update outbox.subscriptions set known_after = 2`)
	assert.Contains(t, s.get("messages").Body.String(), `<span class="badge" title="How it ended is not known">Done</span>`)
}

func TestOnlyJobsAreCancelled(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "order.*")
	s.subscribe("jobs", "$job/default/*")
	s.Exec(`select outbox.publish('order.paid', '', key => 'k'), outbox.publish('unheard', '', key => 'k'),
		outbox.publish('$job/default/mail', '{}', key => 'k'), outbox.publish('$job/new/mail', '{}', key => 'k')`)
	assert.NotContains(t, s.get("messages?state=ready").text(), "Cancel all")
	assert.NotContains(t, s.get("message?id=1").text(), "Cancel job")
	assert.Contains(t, s.get(s.get("message?id=3").link("Cancel job")).text(), "Cancel 1 job?")
	assert.Contains(t, s.get(s.get("messages?state=unsubscribed&topic=$job/*").link("Cancel all")).text(), "Its queue has had no worker")

	assert.Contains(t, s.submit(s.get("cancel?key=k")).text(), "Cancelled 2 jobs.")
	assert.Equal(t, "4 3", s.get("messages?outcome=cancelled").ids())
}

func TestHistoryNamesWhoActed(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.Exec(`select outbox.publish('mail', '') from generate_series(1, 4)`)
	login := []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte("ada:secret"))}
	s.submit(s.get("discard?id=1"))
	s.submit(s.get("discard?id=2"), login...)
	s.restart(dashboard.Config{Operator: func(r *http.Request) string { return r.Header.Get("X-User") }})
	s.submit(s.get("discard?id=3"), append(login, "X-User", "grace")...)
	s.submit(s.get("discard?id=4"), "X-User", "\x00\xff"+strings.Repeat("é", 200))
	assert.Equal(t, []string{"", "ada", "grace", "\uFFFD" + strings.Repeat("é", 126)},
		testdb.Column[string](s.DB, `select coalesce(who, '') from outbox.history order by message_id`))
}

func TestAProgramCanPostAnActionWithNoQuestion(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.Exec(`select count(outbox.publish('mail', '')) from generate_series(1, 3)`)
	s.admit()
	s.fail("dead", "true")
	for _, step := range []struct {
		address    string
		code, dead int
	}{
		{"requeue?id=1", http.StatusSeeOther, 2},
		{"requeue?state=dead&confirmed=1", http.StatusConflict, 2},
		{"discard?state=dead", http.StatusConflict, 2},
		{"discard?state=dead&confirmed=2", http.StatusSeeOther, 0},
	} {
		assert.Equal(t, step.code, s.request(http.MethodPost, step.address).Code, step.address)
		assert.Equal(t, step.dead, testdb.Value[int](s.DB, `select count(*) from outbox.deliveries where state = 'dead'`), step.address)
	}
}
