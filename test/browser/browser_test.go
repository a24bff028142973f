package browser_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/shoptest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// startBrowser runs a headless Chromium until the test ends.
func startBrowser(t *testing.T) context.Context {
	var program string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"} {
		if program, _ = exec.LookPath(name); program != "" {
			break
		}
	}
	require.NotEmpty(t, program, `Chromium is not on PATH: run "make servers"`)
	// Chromium leaves a socket behind, whose path would be too long under t.TempDir.
	temp, err := os.MkdirTemp("", "browser")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(temp) })
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program), chromedp.Env("TMPDIR=" + temp),
		chromedp.WindowSize(1280, 800), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("hide-scrollbars", *screenshots != ""),
	}
	for _, flag := range strings.Fields("headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync") {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancelTimeout := context.WithTimeout(context.Background(), 5*testdb.Patience)
	t.Cleanup(cancelTimeout)
	ctx, cancelAllocator := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancelAllocator)
	ctx, cancel := chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx), "start %s", program)
	return ctx
}

// tab shows one shop's dashboard, mounted under a prefix on a loopback server.
type tab struct {
	t    *testing.T
	ctx  context.Context
	base string
}

func newTab(browser context.Context, t *testing.T, s *shoptest.Shop) tab {
	mux := http.NewServeMux()
	mux.Handle("/ops/outbox/", s.Handler)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	b := tab{t: t, ctx: browser, base: server.URL + "/ops/outbox/"}
	t.Cleanup(func() { b.do(chromedp.Navigate("about:blank")) })
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func (b tab) open(address string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.base + address))
}

// eval returns the value of a JavaScript expression, as text.
func (b tab) eval(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err, expression)
	return value
}

// await polls an expression, across navigations, until it is true of a loaded page.
func (b tab) await(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(testdb.Patience); ; time.Sleep(25 * time.Millisecond) {
		if ok, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState === "complete" && Boolean(`+expression+`)`)); ok {
			return
		}
		if time.Now().After(deadline) {
			require.FailNow(b.t, "still not true: "+expression, b.eval("document.body.innerText"))
		}
	}
}

func (b tab) awaitText(text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

// tabTo presses Tab until the focus is on an element whose text starts with label.
func (b tab) tabTo(label string) {
	b.t.Helper()
	for range 40 {
		b.do(chromedp.KeyEvent(kb.Tab))
		if strings.HasPrefix(b.eval("document.activeElement.innerText"), label) {
			return
		}
	}
	require.FailNow(b.t, "Tab never reaches "+label)
}

func (b tab) press(label string) {
	b.t.Helper()
	b.tabTo(label)
	b.do(chromedp.KeyEvent(kb.Enter))
}

func TestInABrowser(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)

	t.Run("a dead letter is found and requeued by keyboard, and its key flows again", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{})
		acked := s.Jam()
		b := newTab(browser, t, s)
		b.open("")
		b.awaitText("card declined")
		b.press("See dead letters")
		b.awaitText("Requeue all")
		b.press("order.created")
		b.awaitText(`"step": 1`)

		s.Mended.Store(true)
		b.press("Requeue")
		b.awaitText("Requeue 1 dead letter?")
		assert.Equal(t, "Cancel", b.eval("document.activeElement.innerText"), "the safe answer has the focus")
		b.do(chromedp.KeyEvent(kb.Escape))
		b.await(`!document.querySelector("dialog").open && document.activeElement.innerText === "Requeue"`)
		require.Empty(t, acked)

		b.do(chromedp.KeyEvent(kb.Enter))
		b.awaitText("Requeue 1 dead letter?")
		b.press("Requeue")
		b.awaitText("Requeued 1 dead letter.")
		assert.Equal(t, b.base+"message?id=1", b.eval("location.href"))
		assert.JSONEq(t, `{"step":1}`, testdb.Receive(t, acked))
		assert.JSONEq(t, `{"step":2}`, testdb.Receive(t, acked))

		s.AwaitDrained()
		// chromedp types a character even if the page has cancelled its key.
		b.do(chromedp.KeyEvent("/" + kb.Backspace + "order-7" + kb.Enter))
		b.await(`document.querySelectorAll(".messages .badge.succeeded").length === 2`)
		b.open("")
		b.awaitText("Nothing needs attention")
	})

	t.Run("the overview updates, keeps the focus and outlives an outage", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{RefreshInterval: 200 * time.Millisecond})
		s.Consume("billing")
		b := newTab(browser, t, s)
		b.open("")
		b.tabTo("Pause")
		b.eval(`window.focused = document.activeElement`)

		s.Consume("audit")
		s.Publish("order.created", "order-7", `{}`, "card declined")
		b.await(`document.querySelectorAll(".concerns .error").length === 2`)

		s.Exec(`alter schema outbox rename to away`)
		b.awaitText("These figures are out of date")
		b.awaitText("card declined")
		s.Exec(`alter schema away rename to outbox`)
		b.await(`document.getElementById("stale").hidden`)

		assert.Equal(t, "true billing", b.eval(`(focused === document.activeElement) + " " + new URLSearchParams(focused.search).get("group")`))
		assert.Equal(t, "audit,billing", b.eval(`[...document.querySelectorAll("tbody .group")].map((e) => e.innerText)`))
	})

	t.Run("a limit is typed in while the page updates, and a tenant is resumed", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{RefreshInterval: 100 * time.Millisecond})
		const tenant = `a/b "c" <img class=planted>`
		declare(t, s, "billing", "*")
		_, err := s.Admin.PauseTenant(t.Context(), admin.Ref{Group: "billing"}, tenant)
		require.NoError(t, err)
		acked := s.Consume("billing")
		b := newTab(browser, t, s)
		b.open("subscription?group=billing")
		b.press("Override")
		b.await(`document.activeElement.name === "concurrency"`)
		b.do(chromedp.KeyEvent("3" + kb.Tab + "10/"))
		s.Exec(`select outbox.publish('order.created', 'held', tenant => $1)`, tenant)
		b.awaitText("1 held")
		b.do(chromedp.KeyEvent(kb.Enter))
		b.awaitText(`The rate "10/" needs a period`)
		b.await(`document.activeElement.name === "rate"`)
		b.do(chromedp.KeyEvent(kb.End + "s" + kb.Enter))
		b.awaitText("Changed 2 limits.")
		b.awaitText("10/s overridden")

		b.press("Resume")
		b.awaitText("Resume this tenant?")
		assert.Equal(t, tenant, b.eval(`document.querySelector("dialog .tenant").innerText`))
		require.Empty(t, acked)
		b.press("Resume")
		assert.Equal(t, "held", testdb.Receive(t, acked))
	})

	t.Run("hostile text stays text, and inside a narrow window", func(t *testing.T) {
		s := shoptest.New(t, dashboard.Config{})
		const markup = `"'></pre><img class=planted src=x><script class=planted>1</script>`
		hostile := markup + "\u202e" + strings.Repeat("W", 150)
		s.Publish(hostile, hostile, hostile, hostile)
		s.Exec(`select outbox.publish($1, '', key => $1, tenant => $1)`, hostile)
		s.Consume(hostile)
		s.AwaitDead(1)
		b := newTab(browser, t, s)
		b.do(chromedp.EmulateViewport(360, 800))
		b.open("message?id=1")
		discard := b.eval(`[...document.links].find((a) => a.innerText === "Discard").getAttribute("href")`)
		for _, address := range []string{"", "messages", "blocked", "message?id=1", "subscription?group=" + url.QueryEscape(hostile), discard} {
			b.open(address)
			assert.Equal(t, "0", b.eval(`document.querySelectorAll(".planted").length`), address)
			assert.Contains(t, b.eval("document.body.innerText"), markup+`\u202eWWW`, address)
			assert.Equal(t, "true", b.eval(`document.documentElement.scrollWidth <= 360`), address)
		}
		b.eval(`document.body.append(Object.assign(document.createElement("script"), { text: "window.ran = true" }))`)
		assert.Equal(t, "undefined", b.eval("window.ran"), "the policy stops inline scripts")
	})
}
