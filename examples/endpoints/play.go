package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/examples/internal/demo"
)

const patience = 2 * time.Minute

var (
	invoices = []string{"inv-1", "inv-2", "inv-3"}
	topics   = []string{"invoice.sent", "invoice.paid"}
)

// stage is the running application with its customers around it.
type stage struct {
	*billing
	out                               *log.Logger
	steady, flaky, busy, stuck, moved *customer
}

func play(ctx context.Context, db *demo.Database, out *log.Logger) error {
	b, err := newBilling(ctx, db.Pool, endpoints.Config{
		Schema: db.Schema,
		// The rest only suits the demo: its customers are on loopback, and it has seconds and not days.
		Allow:   []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
		Retries: slices.Repeat([]time.Duration{200 * time.Millisecond}, 1000), Timeout: patience,
		Limits: outbox.Limits{TenantConcurrency: 1}, ShutdownGrace: 100 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	st := &stage{
		billing: b, out: out,
		steady: newCustomer("steady", healthy, out),
		flaky: newCustomer("flaky", func(n int) (int, string) {
			if n%4 == 1 {
				return http.StatusInternalServerError, ""
			}
			return http.StatusOK, ""
		}, out),
		busy:  newCustomer("busy", always(http.StatusTooManyRequests, "600"), out),
		stuck: newCustomer("stuck", always(0, ""), out),
		moved: newCustomer("moved", always(http.StatusGone, ""), out),
	}
	for _, c := range st.customers() {
		defer c.server.Close()
	}

	// The sender outlives a Ctrl-C, so that it has always stopped before the schema goes.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	ctx, cancel := context.WithTimeout(ctx, patience)
	stopped := make(chan error, 1)
	go func() {
		defer cancel()
		stopped <- b.sender.Run(running)
	}()
	for _, act := range []func(context.Context) error{st.signUp, st.isolate, st.giveUp, st.comeBack, st.showLog} {
		if err == nil {
			err = act(ctx)
		}
	}
	stop()
	return errors.Join(err, <-stopped)
}

func (st *stage) customers() []*customer {
	return []*customer{st.steady, st.flaky, st.busy, st.stuck, st.moved}
}

func (st *stage) enrol(ctx context.Context, c *customer, path string) (err error) {
	c.change(func() { c.secret, err = st.register(ctx, c.name, c.server.URL+path, topics...) })
	return err
}

func (st *stage) ok(claim string, problems ...error) error {
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("the check FAILED that %s:\n%w", claim, err)
	}
	st.out.Printf("ok  %s", claim)
	return nil
}

func expect[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, and should be %v", what, got, want)
	}
	return nil
}

func await(ctx context.Context, what string, done func() (bool, error)) error {
	for {
		if ok, err := done(); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		} else if ok {
			return ctx.Err()
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// awaitLog waits until a customer's log has n deliveries in a state.
func (st *stage) awaitLog(ctx context.Context, c *customer, n int, state endpoints.State) error {
	return await(ctx, c.name, func() (bool, error) {
		log, err := st.sender.Log(ctx, c.name, endpoints.Page{})
		return len(slices.DeleteFunc(log, func(d endpoints.Delivery) bool { return d.State != state })) == n, err
	})
}
