package main

import (
	"crypto/rand"
	"testing"

	"github.com/watermill-outbox/outbox/outboxtest"
)

func TestAnOrderEarnsPointsAndAReceiptOnce(t *testing.T) {
	ctx := t.Context()
	pool := connect(ctx)
	t.Cleanup(pool.Close)
	box := outboxtest.New(t, pool) // an outbox of this test's own

	o := order{ID: rand.Text(), Email: rand.Text() + "@example.com"}
	if err := placeOrder(ctx, pool, box.Publisher, o); err != nil {
		t.Fatal(err)
	}
	if err := placeOrder(ctx, pool, box.Publisher, o); err == nil {
		t.Fatal("the same order was placed twice")
	}
	box.RequirePublished("order.placed") // exactly one
	if got := outboxtest.RequireEnqueued(box, sendReceipt); got != o {
		t.Errorf("the receipt is for %v", got)
	}

	box.RunHandler("points", "order.placed", awardPoints)
	box.RunJobs(sendReceipt)
	var balance int
	if err := pool.QueryRow(ctx, `select balance from points where email = $1`, o.Email).Scan(&balance); err != nil || balance != 10 {
		t.Errorf("the balance is %d, with the error %v", balance, err)
	}
}
