package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/watermill-outbox/outbox/endpoints"
)

var events = len(invoices) * len(topics)

func (st *stage) signUp(ctx context.Context) error {
	st.out.Print("\nFive customers register their servers. A sixth gives a private address.\n\n")
	for _, c := range st.customers() {
		if err := st.enrol(ctx, c, "/hooks"); err != nil {
			return err
		}
	}
	// With no topics, nothing would be sent to it even if it were accepted.
	_, refusal := st.register(ctx, "inside", "http://10.0.0.5/")
	st.out.Printf("inside   %v", refusal)
	test, err := st.sender.Test(ctx, st.steady.name, "ping", []byte(`{}`))
	return st.ok("a private address is refused, and a test event arrives",
		err, expect("the refusal", refusal != nil, true), expect("the test", test.State, endpoints.Delivered))
}

func (st *stage) isolate(ctx context.Context) error {
	st.out.Printf("\n%d invoices are sent and paid.\n\n", len(invoices))
	for _, state := range []string{"sent", "paid"} {
		for _, invoice := range invoices {
			if err := st.setState(ctx, invoice, state); err != nil {
				return err
			}
		}
	}
	err := errors.Join(st.awaitLog(ctx, st.steady, events+1, endpoints.Delivered), st.awaitLog(ctx, st.flaky, events, endpoints.Delivered))
	var busy, stuck int
	err = errors.Join(err, await(ctx, "busy and stuck", func() (bool, error) {
		st.busy.change(func() { busy = st.busy.requests })
		st.stuck.change(func() { stuck = st.stuck.requests })
		return busy > 0 && stuck > 0, nil
	}))
	return st.ok("steady and flaky have every event in order, while busy is left alone and stuck holds one sender",
		err, st.steady.check(invoices, topics...), st.flaky.check(invoices, topics...),
		expect("the number of requests to busy", busy, 1), expect("the number of requests to stuck", stuck, 1))
}

func (st *stage) giveUp(ctx context.Context) error {
	disabling := await(ctx, "moved to be disabled", func() (bool, error) {
		e, err := st.load(ctx, st.moved.name)
		return e.Disabled, err
	})
	dropped, err := st.sender.Drop(ctx, st.stuck.name)
	return st.ok("the application disabled moved after its 410, and dropped what waited for stuck",
		disabling, err, expect("the number dropped", int(dropped), events), st.awaitLog(ctx, st.stuck, events, endpoints.Dropped), st.stuck.check(nil))
}

func (st *stage) comeBack(ctx context.Context) error {
	st.out.Print("\nBusy has room again, and moved registers a new URL and gets a new secret.\n\n")
	// A request that was signed before the change would fail with the new secret, so let the last one end.
	err := await(ctx, "moved to rest", func() (bool, error) {
		log, err := st.sender.Log(ctx, st.moved.name, endpoints.Page{Size: 1})
		return len(log) > 0 && time.Until(log[0].NextAt) > time.Minute, err
	})
	err = errors.Join(err, st.enrol(ctx, st.moved, "/v2/hooks"))
	for _, c := range []*customer{st.busy, st.moved} {
		c.change(func() { c.manner = healthy })
		err = errors.Join(err, st.sender.Resume(ctx, c.name), st.awaitLog(ctx, c, events, endpoints.Delivered), c.check(invoices, topics...))
	}
	return st.ok("both got their backlogs in order", err)
}

func (st *stage) showLog(ctx context.Context) error {
	st.out.Print("\nFlaky reads its log, and asks for the oldest event again.\n\n")
	log, err := st.sender.Log(ctx, st.flaky.name, endpoints.Page{})
	if err != nil {
		return err
	}
	failures := 0
	for _, d := range log {
		st.out.Printf("%s  %s  %s", d.EventID, d.Topic, d.State)
		for _, a := range d.Attempts {
			st.out.Printf("    %s  %d %q", a.At.Format("15:04:05.000"), a.Status, a.Reply)
			if a.Status != http.StatusOK {
				failures++
			}
		}
	}
	oldest, invoice := log[len(log)-1], ""
	st.flaky.change(func() {
		invoice, st.flaky.manner, st.flaky.accepted = st.flaky.invoiceOf[oldest.EventID], healthy, map[string][]string{}
	})
	_, err = st.sender.Resend(ctx, st.flaky.name, oldest.ID)
	err = errors.Join(err, st.awaitLog(ctx, st.flaky, events+1, endpoints.Delivered))
	return st.ok("the log has each attempt, and the resend arrived", err, expect("the number of failures", failures, 2), st.flaky.check([]string{invoice}, oldest.Topic))
}
