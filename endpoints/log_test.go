package endpoints_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func reply(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func TestTheLogHasEachAttemptsTimeStatusAndReply(t *testing.T) {
	r := newRig(t)
	began := time.Now()
	r.answer("a", reply(http.StatusBadRequest, "\x00\xff\u2028"+strings.Repeat("é", 100_000)))
	r.start(endpoints.Config{})
	r.publish(event("e", "", "a"))
	d := r.awaitAttempts("a", 1)
	assert.Equal(t, endpoints.Pending, d.State)
	assert.WithinRange(t, d.NextAt, began.Add(time.Hour), time.Now().Add(67*time.Minute))

	r.answer("a", reply(http.StatusAccepted, "thanks\n"))
	r.endWaits()
	d = r.awaitAttempts("a", 2)
	first, second := d.Attempts[0], d.Attempts[1]
	assert.WithinRange(t, first.At, began, second.At)
	assert.WithinRange(t, d.PublishedAt, began, first.At)
	assert.Positive(t, first.Duration)
	assert.Equal(t, endpoints.Delivery{
		ID: d.ID, EventID: "e", Topic: "invoice.paid", PublishedAt: d.PublishedAt, State: endpoints.Delivered,
		Attempts: []endpoints.Attempt{
			{At: first.At, Duration: first.Duration, Status: 400, Reply: "\uFFFD\uFFFD\u2028" + strings.Repeat("é", 251) + "…"},
			{At: second.At, Duration: second.Duration, Status: 202, Reply: "thanks"},
		},
	}, d)
	assert.Equal(t, r.requests("a")[0].body, r.requests("a")[1].body)
}

func TestTheLogIsPagedAcrossBucketsAndHasOneEndpointsDeliveriesAlone(t *testing.T) {
	r := newRig(t)
	r.start(endpoints.Config{})
	var want []string
	for i := range 25 {
		if i%10 == 0 {
			r.Exec(`select setval(pg_get_serial_sequence('outbox.messages', 'id'), $1)`, (i+1)*100_000)
		}
		want = append(want, fmt.Sprint(i))
		r.publish(event(want[i], fmt.Sprint("key", 99-i%4), "a ab"), event("a look-alike", "$a/=k", ""))
		r.awaitRequests("a", i+1)
	}
	slices.Reverse(want)

	var got []string
	for page, pages := (endpoints.Page{Size: 7}), 1; ; pages++ {
		deliveries, err := r.Log(t.Context(), "a", page)
		require.NoError(t, err)
		for _, d := range deliveries {
			got, page.Before = append(got, d.EventID), d.ID
		}
		if len(deliveries) < page.Size {
			assert.Equal(t, 4, pages)
			break
		}
	}
	assert.Equal(t, want, got)
	assert.Empty(t, r.log("nobody"))
}

func TestTheLogShowsAnAttemptThatACrashCutShort(t *testing.T) {
	r := newRig(t)
	r.answer("a", hang)
	r.start(endpoints.Config{Timeout: time.Hour})
	r.publishMany(1, "a")
	r.awaitRequests("a", 1)
	r.answer("a", nil)
	r.RevokeLeases()
	d := r.awaitAttempts("a", 2)
	assert.Contains(t, d.Attempts[0].Error, "interrupted")
	assert.Equal(t, endpoints.Delivered, d.State)
}

func TestAShutdownCountsAgainstNobody(t *testing.T) {
	r := newRig(t)
	r.answer("a", hang)
	stop := r.start(endpoints.Config{Timeout: time.Hour})
	r.publishMany(1, "a")
	r.awaitRequests("a", 1)
	stop()
	require.Error(t, r.Health())
	assert.Empty(t, r.log("a")[0].Attempts)
	assert.Zero(t, testdb.Value[int](r.DB, `select count(failing_since) from outbox.tenants`))
}

func TestResendWorksInEveryState(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusGone))
	r.start(endpoints.Config{Retries: anHour[:1]})
	r.publish(event("e", "k", "a b"))
	id := r.awaitAttempts("a", 1).ID
	resend := func() int64 {
		again, err := r.Resend(t.Context(), "a", id)
		require.NoError(t, err)
		return again
	}

	assert.Equal(t, id, resend(), "pending")
	assert.Equal(t, endpoints.Failed, r.awaitAttempts("a", 2).State)
	r.answer("a", nil)
	assert.Equal(t, id, resend(), "failed")
	assert.Equal(t, endpoints.Delivered, r.awaitAttempts("a", 3).State)

	again := resend()
	r.AwaitDrained()
	log := r.log("a")
	require.Len(t, log, 2)
	assert.Equal(t, again, log[0].ID)
	assert.Equal(t, log[1].PublishedAt, log[0].PublishedAt)
	assert.Equal(t, []string{"e", "e", "e", "e"}, r.seen("a"))
	assert.Equal(t, r.requests("a")[0].body, r.requests("a")[3].body)
	assert.Equal(t, []string{"e"}, r.seen("b"))
}

func TestACustomerCannotResendWhatIsNotTheirs(t *testing.T) {
	r := newRig(t)
	r.start(endpoints.Config{})
	r.publish(event("e", "$a/=k", "ab"))
	others := r.awaitAttempts("ab", 1).ID
	for _, id := range []int64{others, testdb.Value[int64](r.DB, `select min(id) from outbox.messages`), 0, -1, 999} {
		_, err := r.Resend(t.Context(), "a", id)
		require.ErrorIs(t, err, endpoints.ErrNotFound, id)
	}
}

func TestATestEventReachesEvenAnEndpointThatIsDisabledAndCountsForNothing(t *testing.T) {
	r := newRig(t)
	r.change("a", func(c *customer) { c.endpoint.Disabled, c.answer = true, reply(http.StatusGone, "who?") })
	r.start(endpoints.Config{})
	r.publishMany(3, "a")
	r.awaitDown("a")

	d, err := r.Test(t.Context(), "a", "ping", []byte(`{"hello":1}`))
	require.NoError(t, err)
	assert.Equal(t, endpoints.Failed, d.State)
	assert.True(t, d.Test)
	require.Len(t, d.Attempts, 1)
	assert.Equal(t, "who?", d.Attempts[0].Reply)
	assert.Contains(t, r.log("a"), d)
	assert.Zero(t, r.notices())
	assert.Zero(t, testdb.Value[int](r.DB, `select count(*) from outbox.deliveries where state = 'dead'`))

	r.answer("a", nil)
	d, err = r.Test(t.Context(), "a", "ping", nil)
	require.NoError(t, err)
	assert.Equal(t, endpoints.Delivered, d.State)
	require.Len(t, r.requests("a"), 2)
	envelope, err := webhook.Decode(r.requests("a")[0].body)
	require.NoError(t, err)
	assert.Equal(t, "ping", envelope.Name)
	assert.JSONEq(t, `{"hello":1}`, string(envelope.Payload))
}

func TestTestsAtOnceEachGetTheirOwnDelivery(t *testing.T) {
	r := newRig(t)
	r.start(endpoints.Config{})
	topics := make(chan [2]string)
	for i := range 8 {
		go func() {
			d, err := r.Test(t.Context(), "a", fmt.Sprint(i), nil)
			assert.NoError(t, err)
			topics <- [2]string{fmt.Sprint(i), d.Topic}
		}()
	}
	for range 8 {
		pair := testdb.Receive(t, topics)
		assert.Equal(t, pair[0], pair[1])
	}
}

func TestATestSaysWhenTheFaultIsOurs(t *testing.T) {
	r := newRig(t)
	r.prepare(endpoints.Config{})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := r.Test(ctx, "b", "ping", nil)
	require.ErrorIs(t, err, context.DeadlineExceeded, "no Sender runs")

	r.change("a", func(c *customer) { c.loadErr = assert.AnError })
	r.start(endpoints.Config{})
	_, err = r.Test(t.Context(), "a", "ping", nil)
	require.ErrorContains(t, err, assert.AnError.Error())
}

// What is stored here must stay readable, so the rows are spelled out.
func TestTheStoredFormIsSentAndShown(t *testing.T) {
	r := newRig(t)
	const body = `{"message_id":"e","name":"invoice.paid","key":"k","headers":{},"created_at":"2027-01-01T00:00:00Z","payload":{}}`
	r.Exec(`
		insert into outbox.messages (topic, key, uuid, metadata, payload) values
		('$job/outbox.endpoints/deliver', '$a%2Fb/=k', 'e', '{"_outbox_tenant":"a/b","topic":"invoice.paid","time":"2027-01-01T00:00:00Z"}', $1),
		('$job/outbox.endpoints/gave_up', '', 'n', null, '{"endpoint":"c","since":"2027-01-01T00:00:00+00:00","last":{"at":"2027-01-02T00:00:00Z","us":5,"status":410}}')`,
		[]byte(body))
	outages := make(chan endpoints.Outage, 1)
	r.start(endpoints.Config{GaveUp: collect(outages)})
	o := testdb.Receive(t, outages)
	assert.Equal(t, "c 2027-01-01 5µs 410", fmt.Sprint(o.Endpoint, " ", o.Since.UTC().Format(time.DateOnly), " ", o.Last.Duration, o.Last.Status))

	r.awaitAttempts("a/b", 1)
	assert.Equal(t, body, string(r.requests("a/b")[0].body))
	r.Exec(`update outbox.history set detail = '{"at":"2027-01-01T00:00:01Z","us":7,"status":200,"reply":"ok","error":"none"}'`)
	shown, err := json.Marshal(r.log("a/b"))
	require.NoError(t, err)
	assert.JSONEq(t, `[{"id":1,"event_id":"e","topic":"invoice.paid","published_at":"2027-01-01T00:00:00Z","state":"delivered",
		"attempts":[{"at":"2027-01-01T00:00:01Z","duration_ns":7000,"status":200,"reply":"ok","error":"none"}]}]`, string(shown))
}
