// Package burst runs subscriptions until nothing is due.
package burst

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	firstPause = 2 * time.Millisecond
	maxPause   = 200 * time.Millisecond
	// restFactor keeps slow checks to a small share of the time.
	restFactor = 10
)

// Target is what a burst drains.
type Target struct {
	Store *store.Store
	Pool  *pgxpool.Pool
	store.Backlog
	// Resuming, if set, gives the Backlog's field of that name, in a fixed order. While it is not
	// yet known, the wait goes on.
	Resuming func() (which store.Resuming, known bool)
	// RefusePaused makes it an error that a paused subscription or tenant has messages to run.
	RefusePaused bool
}

// Wait returns nil once the target has nothing to run now. That includes what other
// workers hold, and what becomes due meanwhile.
func (t Target) Wait(ctx context.Context) error {
	for pause := firstPause; ; pause = min(pause+pause/4, maxPause) {
		began := time.Now()
		if drained, err := t.drained(ctx); drained || err != nil {
			return err
		}
		select {
		case <-time.After(max(pause, restFactor*time.Since(began))):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (t Target) drained(ctx context.Context) (bool, error) {
	resuming := func() (store.Resuming, bool) { return store.Resuming{}, true }
	if t.Resuming != nil {
		resuming = t.Resuming
	}
	var known bool
	if t.Backlog.Resuming, known = resuming(); !known {
		return false, nil
	}
	drained, held, err := t.Store.Drained(ctx, t.Pool, t.Backlog)
	switch {
	case err != nil:
		return false, cmp.Or(ctx.Err(), fmt.Errorf("check for due messages: %w", err))
	case held && t.RefusePaused:
		return false, errors.New("the subscription is paused, or one of its tenants is: resume it to let its messages run")
	}
	now, _ := resuming()
	return drained && now.Equal(t.Backlog.Resuming), nil
}

// Run runs a consumer of the target, which closes running once it has subscribed, until Wait
// returns. If ctx ends first, the error is the context's.
func (t Target) Run(ctx context.Context, run func(context.Context) error, running <-chan struct{}) error {
	alive, stop := context.WithCancel(ctx)
	defer stop()
	waited := make(chan error, 1)
	go func() {
		defer stop()
		select {
		case <-running:
			waited <- t.Wait(alive)
		case <-alive.Done():
			waited <- alive.Err()
		}
	}()
	runErr := run(alive)
	stop()
	waitErr := <-waited
	if runErr == nil && ctx.Err() == nil && errors.Is(waitErr, context.Canceled) {
		return errors.New("the router closed while messages were still due")
	}
	return cmp.Or(runErr, waitErr)
}
