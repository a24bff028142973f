package browser_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/shoptest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
	"github.com/watermill-outbox/outbox/test/internal/kafkatest"
)

const allIsWell = "Nothing needs attention"

// fallible is a destination that a test can stop and start again.
type fallible struct {
	message.Publisher
	stop, start func()
	// complaint is in its error while it is stopped.
	complaint string
}

func fallibleWebhook(t *testing.T) fallible {
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	pub, err := webhook.New(server.URL, webhook.Config{Secrets: []string{"a secret that is long enough"}}, nil)
	require.NoError(t, err)
	return fallible{pub, func() { down.Store(true) }, func() { down.Store(false) }, "503"}
}

func fallibleRedis(t *testing.T) fallible {
	server := forwardtest.StartRedis(t)
	pub, err := redis.New(server.URL(), redis.Config{}, nil)
	require.NoError(t, err)
	return fallible{pub, server.Stop, func() { forwardtest.Retry(t, server.Start) }, "connection refused"}
}

func fallibleKafka(t *testing.T) fallible {
	cluster := kafkatest.Start(t, kfake.NumBrokers(1), kfake.SeedTopics(2, "order"))
	pub, err := kafka.New(cluster.Brokers, kafka.Config{}, nil)
	require.NoError(t, err)
	return fallible{pub, cluster.Stop, cluster.Start, "kafka"}
}

// awaitConcern waits until one item of the page has all the texts.
func (b tab) awaitConcern(texts ...string) {
	b.t.Helper()
	condition := "true"
	for _, text := range texts {
		condition += fmt.Sprintf(" && li.innerText.includes(%q)", text)
	}
	b.await(`[...document.querySelectorAll(".concerns li")].some((li) => ` + condition + `)`)
}

// follow opens the first link with a label.
func (b tab) follow(label string) {
	b.t.Helper()
	b.open(b.eval(fmt.Sprintf(`[...document.links].find((a) => a.innerText === %q).getAttribute("href")`, label)))
}

func TestWhatTheOverviewSaysOfAFault(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	live := dashboard.Config{RefreshInterval: 250 * time.Millisecond}

	for name, destination := range map[string]func(*testing.T) fallible{"webhook": fallibleWebhook, "redis": fallibleRedis, "kafka": fallibleKafka} {
		t.Run(name+" is down", func(t *testing.T) {
			s, d := shoptest.New(t, live), destination(t)
			t.Cleanup(func() { assert.NoError(t, d.Close()) })
			forwardtest.Run(t, s.DB, forwardtest.AllTo(forwarder.Destination{Name: "partner", Publisher: d.Publisher}), forwarder.Config{})
			s.Publish("order", "", `{}`, "")
			s.AwaitDrained()
			b := newTab(browser, t, s)
			b.open("")
			b.awaitText(allIsWell)

			d.stop()
			s.Publish("order", "", `{}`, "")
			b.awaitConcern("forwarder", `cannot deliver to destination "partner"`, "1 message ", d.complaint)
			s.Exec(`select outbox.publish('order', '{}') from generate_series(1, 19)`)
			b.awaitConcern(`"partner"`, "20 messages", d.complaint)
			assert.NotContains(t, b.eval("document.body.innerText"), allIsWell)
			b.follow("See what to do")
			b.awaitConcern("Mend the destination", d.complaint)

			b.open("")
			b.awaitText("Destination down")
			d.start()
			b.awaitText(allIsWell)
			s.AwaitDrained()
		})
	}

	t.Run("a handler hangs", func(t *testing.T) {
		s := shoptest.New(t, live)
		s.Exec(`
			create function age_runs() returns trigger language plpgsql as $$
			begin
				new.slow_since := array(select since - interval '13 minutes' from unnest(new.slow_since) since);
				return new;
			end $$;
			create trigger age_runs before update of slow_since on outbox.leases for each row execute function age_runs()`)
		sub, err := subscriber.New(s.Pool, subscriber.Config{ConsumerGroup: "billing", Lease: 9 * time.Second}, nil)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, sub.Close()) })
		messages, err := sub.Subscribe(t.Context(), "order")
		require.NoError(t, err)
		s.Publish("order", "", `{}`, "")
		hung := testdb.Receive(t, messages)

		b := newTab(browser, t, s)
		b.open("")
		b.awaitConcern("billing", "1 hanging handler", "13m")
		b.follow("See what to do")
		b.awaitText("#1 started 13m")
		b.awaitText(testdb.Value[string](s.DB, `select worker from outbox.leases`))

		b.open("")
		b.awaitText("Hanging")
		hung.Ack()
		b.awaitText(allIsWell)
	})
}
