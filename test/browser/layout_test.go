package browser_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/shoptest"
	"github.com/watermill-outbox/outbox/jobs"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page, in each width, in this `directory`")

// brokenWords lists the words that do not stay on one line. It leaves out text that may be any length.
const brokenWords = `(() => {
	const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
	for (let text; text = texts.nextNode(); ) {
		if (text.parentElement.closest("pre, .error, .clip, .facts, .commands, .note")) continue;
		for (const word of text.data.matchAll(/[\w.$*\/-]+/g)) {
			range.setStart(text, word.index);
			range.setEnd(text, word.index + word[0].length);
			if (new Set([...range.getClientRects()].map((r) => Math.round(r.top))).size > 1) broken.push(word[0]);
		}
	}
	return broken;
})()`

// busyShop has something on every page, under names of a usual length. Its lag and status are
// already as wide as they get, so that the time a test takes changes no layout.
func busyShop(t *testing.T) *shoptest.Shop {
	s := shoptest.New(t, dashboard.Config{Name: "payments, production"})
	s.Publish("order.payment_failed", "customer-184467", `{"order":1001,"amount":"49.90"}`, "charge order 1001: the card was declined")
	s.Publish("order.shipped", "customer-184467", `{"order":1001}`, "")
	s.Publish("order.created", "customer-220931", `{"order":1002}`, "render the invoice: the address has no country")
	s.Publish("order.created", "customer-301776", `{"order":1003}`, "")
	s.Consume("notification_service")
	s.Consume("billing-reconciliation")
	s.AwaitDead(4)
	_, err := s.Admin.Discard(t.Context(), admin.Filter{IDs: []int64{3}, Group: "notification_service"}, admin.Options{By: "ada"})
	require.NoError(t, err)
	declare(t, s, "warehouse_analytics", "inventory.reserved.*")

	wait := func(ctx context.Context, _ struct{}) error {
		<-ctx.Done()
		return ctx.Err()
	}
	runJobs(t, s, jobs.Define("export_customer_report", wait, jobs.Config{}),
		jobs.Define("send_weekly_digest", wait, jobs.Config{Queue: "notifications"}).Periodic(jobs.Schedule{Cron: "30 6 1 jan,jul *"}, nil))
	s.Exec(`select outbox.publish('$job/default/export_customer_report', '{}') from generate_series(1, 2);
		select outbox.publish('$job/notifications/send_weekly_digest', '{}', delay => '1 day'), outbox.publish('$job/thumbnails/resize', '{}');
		insert into outbox.reports (message_id, kind, value) values (5, 'progress', '{"rows": 41200, "of": 90000}');
		insert into outbox.messages (topic, uuid, payload, published_at)
		select 'inventory.reserved.eu', '', '', now() - interval '23 h 48 min' from generate_series(1, 12);
		update outbox.subscriptions set moved_at = now() - interval '1 day' where consumer_group = 'warehouse_analytics'`)
	s.Await(`select count(*) = 2 from outbox.deliveries where state = 'leased'`)
	s.Await(`select exists (select from outbox.periodic_jobs where state ? 'keeper')`)

	queue := admin.Ref{Group: "jobs", Pattern: "$job/notifications/*"}
	for _, tenant := range []string{"northwind-traders", "globex"} {
		_, err = s.Admin.PauseTenant(t.Context(), queue, tenant)
		require.NoError(t, err)
	}
	_, err = s.Admin.OverrideLimits(t.Context(), queue, admin.LimitChange{Concurrency: new(20)})
	require.NoError(t, err)
	_, err = s.Admin.OverrideTenantLimits(t.Context(), queue, "globex", admin.LimitChange{TenantRate: &outbox.Rate{Count: 60, Per: time.Minute}})
	require.NoError(t, err)
	s.Exec(`select outbox.publish('$job/notifications/sms', '{}', tenant => name, priority => 10)
		from unnest('{northwind-traders,northwind-traders,globex}'::text[]) name`)
	return s
}

func TestEveryPageFitsItsWindowAndKeepsNamesWhole(t *testing.T) {
	t.Parallel()
	b := newTab(startBrowser(t), t, busyShop(t))
	for name, address := range map[string]string{
		"overview": "", "messages": "messages?topic=order.*", "done": "messages?state=done", "dead": "messages?state=dead",
		"empty": "messages?state=ready&key=declined", "blocked": "blocked", "jobs": "jobs", "message": "message?id=3",
		"subscription": "subscription?group=billing-reconciliation", "question": "discard?state=dead", "error": "message?id=99999",
		"queue": "subscription?group=jobs&pattern=$job/notifications/*", "held": "messages?tenant=northwind-traders",
		"limits": "limits?group=billing-reconciliation",
	} {
		b.open(address)
		for _, width := range []int64{1280, 1000, 900, 390} {
			b.do(chromedp.EmulateViewport(width, 800))
			assert.Empty(t, b.eval(brokenWords), "%s at %d", name, width)
			assert.Equal(t, "true", b.eval(`[...document.querySelectorAll("html, .card")].every((e) => e.scrollWidth <= e.clientWidth)`), "%s at %d", name, width)
			if *screenshots != "" {
				picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, width)), picture, 0o600))
			}
		}
	}
}
