package browser_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/shoptest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/subscriber"
)

// forwardToReceiver forwards everything to a webhook, and returns the bodies that it accepts. While
// picky is set, it rejects those that begin with "bad".
func forwardToReceiver(t *testing.T, s *shoptest.Shop, picky *atomic.Bool) <-chan string {
	accepted := make(chan string, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if picky.Load() && string(body[:3]) == "bad" {
			http.Error(w, "unknown customer", http.StatusUnprocessableEntity)
			return
		}
		accepted <- string(body)
	}))
	t.Cleanup(receiver.Close)
	hook, err := webhook.New(receiver.URL, webhook.Config{RawPayload: true, PermanentStatuses: []int{http.StatusUnprocessableEntity}}, nil)
	require.NoError(t, err)
	forwardtest.Run(t, s.DB, forwardtest.AllTo(forwarder.Destination{Publisher: hook}), forwarder.Config{})
	return accepted
}

func runJobs(t *testing.T, s *shoptest.Shop, definitions ...jobs.Definition) {
	w, err := jobs.NewWorker(s.Pool, definitions, jobs.WorkerConfig{ShutdownGrace: 100 * time.Millisecond}, nil)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, testdb.Receive(t, done))
	})
}

// declare makes a subscription that has no consumer.
func declare(t *testing.T, s *shoptest.Shop, group, pattern string) {
	sub, err := subscriber.New(s.Pool, subscriber.Config{ConsumerGroup: group}, nil)
	require.NoError(t, err)
	require.NoError(t, sub.SubscribeInitialize(pattern))
	require.NoError(t, sub.Close())
}

func TestMendingInABrowser(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)

	t.Run("a webhook receives what is requeued, and nothing discarded or unseen", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{})
		var picky atomic.Bool
		picky.Store(true)
		accepted := forwardToReceiver(t, s, &picky)
		for _, m := range [][2]string{{"a", "bad a1"}, {"a", "good a2"}, {"b", "bad b1"}, {"b", "good b2"}} {
			s.Publish("order.created", m[0], m[1], "")
		}
		s.AwaitDead(2)
		b := newTab(browser, t, s)

		b.open("messages?state=dead&key=a")
		b.awaitText("422")
		b.press("Discard all")
		b.awaitText("Discard 1 message?")
		b.press("Discard")
		b.awaitText("Discarded 1 message.")
		assert.Equal(t, "good a2", testdb.Receive(t, accepted))

		b.open("messages?state=dead")
		b.press("Requeue all")
		b.awaitText("Requeue 1 dead letter?")
		s.Publish("order.created", "c", "bad c1", "")
		s.AwaitDead(2)
		picky.Store(false)
		b.press("Requeue")
		b.awaitText("Requeued 1 dead letter.")
		assert.Equal(t, "bad b1", testdb.Receive(t, accepted))
		assert.Equal(t, "good b2", testdb.Receive(t, accepted))

		s.AwaitDrained()
		s.AwaitDead(1)
		assert.Empty(t, accepted)
		b.open("messages")
		assert.Equal(t, "Dead,Succeeded,Succeeded,Succeeded,Discarded", b.eval(`[...document.querySelectorAll(".messages .badge")].map((e) => e.innerText)`))
	})

	t.Run("a running job is cancelled from the jobs page", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{RefreshInterval: 200 * time.Millisecond})
		stopped := make(chan struct{}, 1)
		runJobs(t, s, jobs.Define("export", func(ctx context.Context, _ struct{}) error {
			<-ctx.Done()
			stopped <- struct{}{}
			return ctx.Err()
		}, jobs.Config{}))
		b := newTab(browser, t, s)
		b.open("jobs")
		s.Exec(`select outbox.publish('$job/default/export', '{}')`)
		b.awaitText("export in default #1")
		b.press("Cancel job")
		b.awaitText("Cancel 1 job?")
		b.press("Yes, cancel")
		b.awaitText("Cancelled 1 job.")
		testdb.Receive(t, stopped)
		b.awaitText("No job is running.")
	})

	t.Run("an answer cannot seem to be taken back", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{})
		declare(t, s, "billing", "*")
		b := newTab(browser, t, s)
		b.open("")
		b.press("Pause")
		b.awaitText("Pause this subscription?")
		// The browser answers no command while a form is in transit, so this one goes nowhere.
		b.eval(`addEventListener("submit", (event) => event.preventDefault())`)
		b.press("Pause")
		b.await(`document.querySelector("#prompt button").disabled`)
		b.do(chromedp.KeyEvent(kb.Escape), chromedp.KeyEvent(kb.Escape))
		b.eval(`[document.querySelector("[data-cancel]"), document.querySelector("dialog")].forEach((e) => e.click())`)
		assert.Equal(t, "true true", b.eval(`document.querySelector("dialog").open + " " + document.querySelector("[data-cancel]").ariaDisabled`))
	})

	t.Run("Pause keeps the place, and its report goes away", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{})
		for group := 'a'; group <= 'z'; group++ {
			declare(t, s, string(group), "*")
		}
		b := newTab(browser, t, s)
		b.open("")
		const row = `[...document.querySelectorAll("tbody tr")][15]`
		b.eval(row + `.scrollIntoView({ block: "center" })`)
		top := b.eval(`Math.round(` + row + `.getBoundingClientRect().top / 4)`)
		b.eval(row + `.querySelector("[data-confirm]").click()`)
		b.awaitText("Pause this subscription?")
		b.press("Pause")
		b.awaitText("Paused the subscription.")
		assert.Equal(t, "true", b.eval(`Math.abs(`+row+`.getBoundingClientRect().top / 4 - `+top+`) < 1`))
		assert.Equal(t, "Resume p", b.eval(`document.activeElement.innerText + " " + new URLSearchParams(document.activeElement.search).get("group")`))

		b.eval(`document.getElementById("notice")?.getAnimations()[0].finish()`)
		b.await(`!document.getElementById("notice")`)
		assert.Equal(t, b.base, b.eval("location.href"))
	})

	t.Run("Back on an error page leads to the list", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{})
		s.Publish("order.created", "order-7", "", "")
		b := newTab(browser, t, s)
		b.open("messages?key=order-7")
		s.Exec(`delete from outbox.messages`)
		b.press("order.created")
		b.awaitText("There is no message 1")
		b.eval(`document.querySelector("[data-cancel]").click()`)
		b.await(`location.search === "?key=order-7"`)
	})

	t.Run("an open page names a frozen database, and recovers", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{})
		proxy := testproxy.New(t, s.URL)
		adm, err := admin.New(testdb.Connect(t, proxy.URL), admin.Config{}, nil)
		require.NoError(t, err)
		s.Handler, err = dashboard.New(adm, dashboard.Config{RefreshInterval: 100 * time.Millisecond}, nil)
		require.NoError(t, err)
		b := newTab(browser, t, s)
		b.open("jobs")
		proxy.Drop()
		b.awaitText(`These figures are out of date. The database "` + s.Name + `"`)
		proxy.Resume()
		proxy.Cut()
		b.await(`document.getElementById("stale").hidden`)
	})

	t.Run("an open page warns of a server that hangs", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{RefreshInterval: 100 * time.Millisecond})
		var hang atomic.Bool
		release, pages := make(chan struct{}), s.Handler
		s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if hang.Load() {
				select {
				case <-release:
				case <-r.Context().Done():
				}
			}
			pages.ServeHTTP(w, r)
		})
		b := newTab(browser, t, s)
		b.open("")
		hang.Store(true)
		b.awaitText("is not answering")
		close(release)
		b.await(`document.getElementById("stale").hidden`)
	})
}
