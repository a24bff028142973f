package forwarder

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Burst is [Forwarder.Run] for a batch job. It returns once the messages published before
// the call have been forwarded, or cannot run now: those that are delayed, waiting for a
// retry or for a destination that is down, dead, or behind such a message in their key.
// It fails if the subscription is paused, or if ctx ends first.
func (f *Forwarder) Burst(ctx context.Context) error {
	r := f.source.resumer
	upTo, err := r.store.NewestMessage(ctx, r.pool)
	if err != nil {
		return fmt.Errorf("forwarder: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	drained := make(chan error, 1)
	go func() {
		drained <- f.awaitDrained(ctx, upTo)
		cancel()
	}()
	runErr := f.Run(ctx)
	cancel()
	if err := <-drained; runErr == nil && err != nil {
		return fmt.Errorf("forwarder: %w", err)
	}
	return runErr
}

func (f *Forwarder) awaitDrained(ctx context.Context, upTo int64) error {
	r := f.source.resumer
	for wait := tick; ; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
		// The resumer may make messages due, before the query or during it.
		if !r.idle() {
			continue
		}
		began := time.Now()
		drained, paused, err := r.store.DrainedUpTo(ctx, r.pool, r.config.ConsumerGroup, everyTopic, upTo)
		switch {
		case err != nil:
			return err
		case drained && r.idle():
			return nil
		case paused:
			return errors.New("the subscription is paused: resume it to forward its messages")
		}
		wait = max(tick, 10*time.Since(began))
	}
}
