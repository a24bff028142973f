package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/examples/internal/demo"
)

const (
	orderCount   = 8
	drainTimeout = 2 * time.Minute
)

// checkedRun sells a few orders, waits for the outbox to empty, and checks the outcome.
func checkedRun(ctx context.Context, db *demo.Database, out *log.Logger) error {
	troubles := map[string]int{
		"order-1-packed": http.StatusInternalServerError,
		"order-3-placed": http.StatusServiceUnavailable,
		"order-6-packed": http.StatusBadGateway,
	}
	w := newWorld(out, func(id string) int { return troubles[id] })
	var committed []order
	err := perform(ctx, db, w, func(st stage) (err error) {
		out.Printf("\nSelling %d orders. Each is placed, packed and shipped, in three transactions.\n\n", orderCount)
		if committed, err = st.sellAll(ctx); err != nil {
			return err
		}
		return st.awaitDrained(ctx)
	})
	if err != nil {
		return err
	}

	got, err := observe(ctx, db, w)
	if err != nil {
		return err
	}
	if err := got.compare(expect(committed)); err != nil {
		return fmt.Errorf("the checks FAILED:\n%w", err)
	}
	out.Printf("\nok  the partner has every event of the %d committed orders, in order, despite %d failures", len(committed), w.refusals)
	out.Printf("ok  the %d rolled-back orders left no event, receipt or points", orderCount-len(committed))
	out.Print("ok  each committed order has one receipt, though some jobs ran twice")
	out.Print("ok  each committed order earned its points once, though one was published twice\n\n")
	return nil
}

// sellAll returns the orders that committed.
func (st stage) sellAll(ctx context.Context) ([]order, error) {
	var committed []order
	for n := 1; n <= orderCount; n++ {
		o, ok, err := st.sell(ctx, n)
		if err != nil {
			return nil, err
		}
		if ok {
			committed = append(committed, o)
		}
	}
	st.shop.log.Printf("shop     order-%d  order.placed published AGAIN by mistake", committed[0].ID)
	return committed, announce(ctx, st.shop.pub, committed[0], "placed")
}

func (st stage) awaitDrained(ctx context.Context) error {
	for deadline := time.Now().Add(drainTimeout); ; time.Sleep(50 * time.Millisecond) {
		stats, err := st.admin.Stats(ctx)
		if err != nil {
			return err
		}
		unfinished := stats.Ready + stats.InFlight + stats.Scheduled + stats.Retrying + stats.Blocked + stats.Dead
		if unfinished == 0 {
			return nil
		}
		if stats.Dead > 0 || time.Now().After(deadline) {
			return fmt.Errorf("the outbox did not empty: %+v", stats.Counts)
		}
	}
}

// outcome is everything that the orders caused.
type outcome struct {
	events   map[string][]string // at the partner, by key
	receipts []int               // order ids
	points   map[string]int      // by customer
}

func expect(committed []order) outcome {
	want := outcome{events: map[string][]string{}, points: map[string]int{}}
	for _, o := range committed {
		want.events[fmt.Sprintf("order-%d", o.ID)] = []string{"order.placed", "order.packed", "order.shipped"}
		want.receipts = append(want.receipts, o.ID)
		want.points[o.Customer] += o.Total
	}
	return want
}

// observe reads the outcome, once the shop and the partner have stopped.
func observe(ctx context.Context, db *demo.Database, w *world) (outcome, error) {
	rows, _ := db.Pool.Query(ctx, `select order_id from receipts order by order_id`)
	receipts, err := pgx.CollectRows(rows, pgx.RowTo[int])
	if err != nil {
		return outcome{}, err
	}
	got := outcome{events: w.received, receipts: receipts}
	err = db.Pool.QueryRow(ctx, `select json_object_agg(customer, balance) from points`).Scan(&got.points)
	return got, err
}

func (o outcome) compare(want outcome) error {
	var problems []error
	if !maps.EqualFunc(o.events, want.events, slices.Equal) {
		problems = append(problems, fmt.Errorf("the partner has %v, and should have %v", o.events, want.events))
	}
	if !slices.Equal(o.receipts, want.receipts) {
		problems = append(problems, fmt.Errorf("the receipts are for orders %v, and should be for %v", o.receipts, want.receipts))
	}
	if !maps.Equal(o.points, want.points) {
		problems = append(problems, fmt.Errorf("the points are %v, and should be %v", o.points, want.points))
	}
	return errors.Join(problems...)
}
