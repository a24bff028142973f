package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
)

// consumers runs every shard's handler, and watches what Kafka hands to them.
type consumers struct {
	router  *message.Router
	stopped chan error
	log     transcript

	mu      sync.Mutex
	acked   map[string]bool // by UUID
	repeats int
}

func (c *consumers) start(ctx context.Context, shards []*shard, brokers []string) error {
	c.acked, c.stopped = map[string]bool{}, make(chan error, 1)
	errorsOnly := slog.New(slog.NewTextHandler(&c.log, &slog.HandlerOptions{Level: slog.LevelError}))
	router := message.NewDefaultRouter(watermill.NewSlogLogger(errorsOnly))
	router.AddMiddleware(c.watch) // ahead of the inbox, so it sees repeats too
	for _, s := range shards {
		if err := s.addCreditsTo(router, brokers); err != nil {
			return err
		}
	}
	// The Router outlives a Ctrl-C, so that it has always stopped before the servers go.
	go func() { c.stopped <- router.Run(context.WithoutCancel(ctx)) }()
	select {
	case err := <-c.stopped:
		return fmt.Errorf("the Router did not start: %w", err)
	case <-router.Running():
		c.router = router
		return nil
	}
}

func (c *consumers) watch(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		produced, err := next(msg)
		if err != nil {
			return nil, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.acked[msg.UUID] {
			c.repeats++
		}
		c.acked[msg.UUID] = true
		return produced, nil
	}
}

func (c *consumers) counts() (distinct, repeats int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.acked), c.repeats
}

// arrived counts those of the messages that have been handled.
func (c *consumers) arrived(uuids []string) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, uuid := range uuids {
		if c.acked[uuid] {
			n++
		}
	}
	return n
}

// awaitMore waits for n messages that have not been handled yet.
func (c *consumers) awaitMore(ctx context.Context, n int) error {
	before, _ := c.counts()
	return await(ctx, "more credits", func() (bool, error) {
		now, _ := c.counts()
		return now >= before+n, nil
	})
}

func (c *consumers) close() error {
	if c.router == nil {
		return nil
	}
	if err := c.router.Close(); err != nil {
		return err
	}
	return <-c.stopped
}

// transcript is a log in memory.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
