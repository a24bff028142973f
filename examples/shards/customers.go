package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	accountCount = 40
	openingCents = 100_000
	pace         = 5 * time.Millisecond
)

// history is what the customers were told.
type history struct {
	accepted []transfer
	refused  int
}

// makeTransfers makes random transfers until enough is closed. One in twenty asks for more
// money than the bank has.
func makeTransfers(ctx context.Context, shards []*shard, enough <-chan struct{}) (h history, err error) {
	ticker := time.NewTicker(pace)
	defer ticker.Stop()
	for {
		select {
		case <-enough:
			return h, nil
		case <-ticker.C:
		}
		t := transfer{From: rand.N(accountCount), To: rand.N(accountCount), Cents: 1 + rand.Int64N(5_000)}
		if rand.N(20) == 0 {
			t.Cents += accountCount * openingCents
		}
		switch err := shards[shardOf(t.From)].debit(ctx, t); {
		case err == nil:
			h.accepted = append(h.accepted, t)
		case errors.Is(err, errRefused):
			h.refused++
		default:
			return h, err
		}
	}
}

// balances works out what each account should hold, without a look at any database.
func (h history) balances() map[int]int64 {
	cents := map[int]int64{}
	for account := range accountCount {
		cents[account] = openingCents
	}
	for _, t := range h.accepted {
		cents[t.From] -= t.Cents
		cents[t.To] += t.Cents
	}
	return cents
}

func (h history) acrossShards() (n int) {
	for _, t := range h.accepted {
		if shardOf(t.From) != shardOf(t.To) {
			n++
		}
	}
	return n
}
