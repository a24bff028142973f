// Package burst runs subscriptions until nothing is due.
package burst

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	firstPause = 2 * time.Millisecond
	maxPause   = 200 * time.Millisecond
)

// Target names the subscriptions to drain, as [store.Store.Drained] takes them.
type Target struct {
	Store    *store.Store
	Conn     store.Conn
	Group    string
	Patterns []string
}

// Wait returns nil once the target has nothing to run now. That includes what other
// workers hold, and what becomes due meanwhile.
func (t Target) Wait(ctx context.Context) error {
	for pause := firstPause; ; pause = min(pause+pause/4, maxPause) {
		drained, err := t.Store.Drained(ctx, t.Conn, t.Group, t.Patterns)
		if err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("check for due messages: %w", err))
		}
		if drained {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Run runs a Router that consumes the target until Wait returns, and shuts it down. If
// ctx ends first, the error is the context's.
func (t Target) Run(ctx context.Context, router *message.Router) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	waited := make(chan error, 1)
	go func() {
		defer stop()
		select {
		case <-router.Running():
			waited <- t.Wait(running)
		case <-running.Done():
			waited <- running.Err()
		}
	}()
	runErr := router.Run(running)
	stop()
	waitErr := <-waited
	if runErr == nil && ctx.Err() == nil && errors.Is(waitErr, context.Canceled) {
		return errors.New("the router closed while messages were still due")
	}
	return cmp.Or(runErr, waitErr)
}
