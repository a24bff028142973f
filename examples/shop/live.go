package main

import (
	"context"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/examples/internal/demo"
)

// openingOrders are sold at once, so that the dashboard has something to show.
const openingOrders = 20

// The partner is up for a while, and then down for long enough to show on the overview.
const (
	firstUptime = 10 * time.Second
	outage      = 40 * time.Second
	uptime      = 80 * time.Second
)

// liveRun sells orders and serves the dashboard until ctx ends.
func liveRun(ctx context.Context, db *demo.Database, out *log.Logger) error {
	return liveRunBy(ctx, db, out, time.After)
}

// liveRunBy is liveRun with the clock by which the partner comes and goes.
func liveRunBy(ctx context.Context, db *demo.Database, out *log.Logger, after func(time.Duration) <-chan time.Time) error {
	w := newWorld(log.New(io.Discard, "", 0), liveTrouble)
	return perform(ctx, db, w, func(st stage) error {
		page, err := dashboard.New(st.admin, dashboard.Config{Name: "demo shop"}, nil)
		if err != nil {
			return err
		}
		server := httptest.NewServer(page)
		defer server.Close()
		out.Printf("\nThe dashboard is at %s/\n\n", server.URL)
		out.Print("The partner rejects three events, which become dead letters and block their orders.")
		out.Print("Requeue one to see its order go on, or pause a subscription to see a backlog grow.")
		out.Printf("In %.0f s the partner goes down for %.0f s. Watch the overview report that, and clear afterwards.", firstUptime.Seconds(), outage.Seconds())
		out.Print("The mail queue has three tenants, each held to 5 newsletters a second. Open it to pause one, or to override a limit.")
		out.Print("Ctrl-C stops the shop and cleans up.\n\n")

		turn := after(firstUptime)
		var mailed time.Time
		for n := 1; ctx.Err() == nil; n++ {
			select {
			case <-turn:
				turn = after(w.turn(out))
			default:
			}
			_, _, err := st.sell(ctx, n)
			switch {
			case err != nil:
			case time.Since(mailed) > newsletterInterval:
				mailed, err = time.Now(), st.shop.sendNewsletters(ctx)
			case n%10 == 0:
				err = st.shop.resetPassword(ctx, n)
			}
			if err != nil && ctx.Err() == nil {
				return err
			}
			if n >= openingOrders {
				time.Sleep(rand.N(400 * time.Millisecond))
			}
		}
		return nil
	}, (*shop).addMailTo)
}

// turn takes the partner down or brings it back, and returns for how long.
func (w *world) turn(out *log.Logger) time.Duration {
	if w.down.CompareAndSwap(false, true) {
		out.Print("The partner is down. Its events wait, and spend no attempts. After 15 s that counts as an outage.")
		return outage
	}
	w.down.Store(false)
	out.Printf("The partner is back, and gets what has waited, in order. Its next outage is in %.0f s.", uptime.Seconds())
	return uptime
}

func liveTrouble(id string) int {
	switch {
	case id == "order-3-placed", id == "order-9-packed", id == "order-14-packed":
		return http.StatusUnprocessableEntity // 422 is final
	case rand.N(20) == 0:
		return http.StatusInternalServerError
	}
	return 0
}
