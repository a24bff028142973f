package endpoints_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestEachEndpointGetsTheEventsOwnIDAndTimeAndOnlyListedMetadata(t *testing.T) {
	r := newRig(t)
	msg := event("evt-1", "invoice-7", "a b a")
	msg.Payload = []byte(` {"cents": 12345678901234567890.0} `)
	msg.Metadata.Set("version", "2")
	msg.Metadata.Set("internal_user", "root")
	msg.Metadata.Set("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	outbox.SetTenant(msg, "acme")
	r.publish(msg, event("for-nobody", "", ""))
	published := testdb.Value[time.Time](r.DB, `select published_at from outbox.messages where uuid = 'evt-1'`)
	r.start(endpoints.Config{Metadata: []string{"version", "absent"}})
	r.AwaitDrained()

	for _, id := range []string{"a", "b"} {
		require.Equal(t, []string{"evt-1"}, r.seen(id))
		req := r.requests(id)[0]
		envelope, err := webhook.Decode(req.body)
		require.NoError(t, err)
		assert.Equal(t, webhook.Envelope{
			MessageID: "evt-1", Name: "invoice.paid", Key: "invoice-7", Headers: map[string]string{"version": "2"},
			CreatedAt: published.UTC(), Payload: msg.Payload,
		}, envelope)
		assert.Empty(t, req.header.Get("Traceparent"))
		assert.True(t, verifies(t, req, secret, webhook.SchemeStandard))
	}
	assert.Equal(t, 4, testdb.Value[int](r.DB, `select count(*) from outbox.messages`))
}

func TestListSeesTheEventAndItsTenant(t *testing.T) {
	r := newRig(t)
	r.start(endpoints.Config{List: func(ctx context.Context, topic string, event *message.Message) ([]string, error) {
		d, _ := outbox.DeliveryFrom(ctx)
		return []string{d.Tenant + " " + topic + " " + event.UUID}, nil
	}})
	msg := event("e", "", "")
	outbox.SetTenant(msg, "acme")
	r.publish(msg)
	r.awaitRequests("acme invoice.paid e", 1)
}

func TestAFanOutWhoseAckFailsLeavesNoDelivery(t *testing.T) {
	r := newRig(t)
	r.Exec(`
		create sequence tries;
		create function refuse_once() returns trigger language plpgsql as $$ begin
			if nextval('tries') = 1 then raise 'not this time'; end if;
			return null;
		end $$;
		create constraint trigger refuse_once after update on outbox.deliveries deferrable initially deferred
		for each row when (new.committed) execute function refuse_once()`)
	r.start(endpoints.Config{})
	r.publish(event("e", "", "a b"))
	r.AwaitDrained()
	assert.Equal(t, 2, testdb.Value[int](r.DB, `select last_value from tries`))
	assert.Equal(t, []string{"e"}, r.seen("a"))
	assert.Equal(t, []string{"e"}, r.seen("b"))
}

func TestAFanOutThatHasLostItsLeaseLeavesNoDelivery(t *testing.T) {
	r := newRig(t)
	var calls atomic.Int32
	r.start(endpoints.Config{List: func(context.Context, string, *message.Message) ([]string, error) {
		if calls.Add(1) == 1 {
			r.RevokeLeases()
			// Until the takeover, this run could rightly commit.
			r.Await(`select exists (select from outbox.history where kind = 'crashed')`)
		}
		return []string{"a"}, nil
	}})
	r.publish(event("e", "", ""))
	r.awaitRequests("a", 1)
	r.AwaitDrained()
	assert.EqualValues(t, 2, calls.Load())
	assert.Len(t, r.log("a"), 1)
}

func TestAKeyKeepsItsOrderThroughFailuresAndTwoSenders(t *testing.T) {
	r := newRig(t)
	var requests, lists atomic.Int32
	accepted := make(chan string, 1000)
	r.answer("flaky", func(w http.ResponseWriter, req *http.Request) {
		if requests.Add(1)%7 == 0 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		accepted <- req.Header.Get("Webhook-Id")
	})
	for range 2 {
		r.start(endpoints.Config{Retries: make([]time.Duration, 50), List: func(ctx context.Context, topic string, event *message.Message) ([]string, error) {
			if lists.Add(1) == 40 {
				return nil, errors.New("the table is busy")
			}
			return listed(ctx, topic, event)
		}})
	}
	want, got := map[string][]string{}, map[string][]string{}
	for i := range 90 {
		key := fmt.Sprint(i % 3)
		want[key] = append(want[key], fmt.Sprint(key, "-", i))
		r.publish(event(fmt.Sprint(key, "-", i), key, "flaky"))
	}
	r.AwaitDrained()
	for len(accepted) > 0 {
		id := <-accepted
		got[id[:1]] = append(got[id[:1]], id)
	}
	assert.Equal(t, want, got)
}

func TestIDsAndKeysOfAnyShapeStayApart(t *testing.T) {
	r := newRig(t)
	ids := []string{"a", "a/", "a/=k", "a%2F", "a0", "a/!/", "'; --", "é ☃\u2028", strings.Repeat("/", 255)}
	r.start(endpoints.Config{List: func(context.Context, string, *message.Message) ([]string, error) { return ids, nil }})
	long := strings.Repeat("k", 1024)
	r.publish(event("1", "k", ""), event("2", long, ""), event("3", long, ""), event(strings.Repeat("u", 255), "", ""), event("", "", ""))
	r.AwaitDrained()
	for _, id := range ids {
		assert.Equal(t, map[endpoints.State]int{endpoints.Delivered: 5}, r.states(id), id)
		assert.NotContains(t, r.seen(id), "")
	}
	assert.Equal(t, 4*len(ids), testdb.Value[int](r.DB, `select count(distinct key) from outbox.messages where topic like '$job/%'`))
}

func TestALargeFanOutIsWhole(t *testing.T) {
	r := newRig(t)
	var ids []string
	for i := range 40 {
		ids = append(ids, fmt.Sprint(i))
	}
	r.start(endpoints.Config{RawPayload: true})
	msg := event("e", "", strings.Join(ids, " "))
	msg.Payload = []byte(strings.Repeat("\x00\xff", 50_000)) // so that it takes several statements
	r.publish(msg)
	r.AwaitDrained()
	for _, id := range ids {
		require.Len(t, r.requests(id), 1)
		assert.Equal(t, []byte(msg.Payload), r.requests(id)[0].body)
	}
}

func TestAnEventThatCannotBeFannedOutIsADeadLetterThatSaysWhy(t *testing.T) {
	r := newRig(t)
	many := make([]string, 100_001)
	for i := range many {
		many[i] = fmt.Sprint(i)
	}
	lists := map[string][]string{
		"id is empty": {"a", ""}, "256 bytes": {strings.Repeat("x", 256)}, "NUL": {"\x00"},
		"100001 endpoints": many, "1 GiB": many[:2000], "fine": {"a"},
	}
	r.start(endpoints.Config{List: func(_ context.Context, _ string, event *message.Message) ([]string, error) {
		return lists[event.UUID], nil
	}})
	var events []*message.Message
	for text := range lists {
		events = append(events, message.NewMessage(text, make([]byte, 1<<19)))
	}
	r.publish(events...)
	r.AwaitDrained()
	assert.Equal(t, []string{"fine"}, r.seen("a"))
	assert.Equal(t, len(lists)-1, testdb.Value[int](r.DB, `
		select count(*) from outbox.deliveries d join outbox.messages m on m.id = d.message_id where d.state = 'dead' and strpos(d.last_error, m.uuid) > 0`))
}

func TestStartAtNewestSkipsHistory(t *testing.T) {
	r := newRig(t)
	r.publish(event("old", "", "a"))
	r.start(endpoints.Config{StartAtNewest: true})
	r.publish(event("new", "", "a"))
	r.AwaitDrained()
	assert.Equal(t, []string{"new"}, r.seen("a"))
}
