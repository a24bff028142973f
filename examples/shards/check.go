package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// play makes transfers for as long as the faults last, and checks the outcome.
func (st *stage) play(ctx context.Context) error {
	st.out.Printf("\nMaking transfers between %d accounts.\n\n", accountCount)
	var told history
	enough := make(chan struct{})
	both, running := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		told, err = makeTransfers(running, st.shards(), enough)
		return err
	})
	both.Go(func() error {
		defer close(enough)
		return st.causeFaults(running)
	})
	if err := both.Wait(); err != nil {
		return err
	}

	got, err := st.observe(ctx)
	if err != nil {
		return err
	}
	if err := got.compare(told); err != nil {
		return fmt.Errorf("the checks FAILED:\n%w", err)
	}
	st.out.Printf("\nok  all %d transfers arrived, %d of them across shards, and the %d refused ones left no event", got.arrived, told.acrossShards(), told.refused)
	st.out.Printf("ok  the inbox skipped %d repeats", got.repeats)
	st.out.Print("ok  neither outbox has a dead letter")
	st.out.Printf("ok  all %d balances are exact\n\n", len(got.balances))
	return nil
}

// outcome is what the transfers caused.
type outcome struct {
	balances         map[int]int64 // by account
	arrived, repeats int           // messages at the consumers
	dead             int64
}

// observe waits for the outboxes and Kafka to empty. It does not wait for the right balances.
func (st *stage) observe(ctx context.Context) (outcome, error) {
	got := outcome{balances: map[int]int64{}}
	for _, s := range st.sites {
		dead, err := s.awaitForwarded(ctx)
		if err != nil {
			return got, err
		}
		got.dead += dead
	}
	for _, s := range st.shards() {
		if err := st.cluster.awaitConsumed(ctx, s); err != nil {
			return got, err
		}
		var account int
		var cents int64
		rows, _ := s.pool.Query(ctx, `select id, balance from accounts`)
		if _, err := pgx.ForEachRow(rows, []any{&account, &cents}, func() error {
			got.balances[account] += cents
			return nil
		}); err != nil {
			return got, err
		}
	}
	got.arrived, got.repeats = st.consumers.counts()
	return got, nil
}

func (o outcome) compare(told history) error {
	var problems []error
	want := told.balances()
	for account := range accountCount {
		if o.balances[account] != want[account] {
			problems = append(problems, fmt.Errorf("account %d has %d cents, and should have %d", account, o.balances[account], want[account]))
		}
	}
	if o.arrived != len(told.accepted) {
		problems = append(problems, fmt.Errorf("%d transfers arrived, and %d were accepted", o.arrived, len(told.accepted)))
	}
	if o.dead > 0 {
		problems = append(problems, fmt.Errorf("there are %d dead letters", o.dead))
	}
	if o.repeats == 0 {
		problems = append(problems, errors.New("no message came twice, so the inbox was not put to the test"))
	}
	return errors.Join(problems...)
}
