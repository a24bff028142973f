package jobs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	// An unknown job is offered to the workers again after a random wait in this range.
	minUnknownWait = time.Second
	maxUnknownWait = 5 * time.Second
	// reportEvery is how often the log mentions each unknown job.
	reportEvery = time.Minute
)

// consumer serves one queue for one run of a Router. It is the handler's subscriber, which
// ties the queue's schedules to the handler's life.
type consumer struct {
	queue   *queue
	sub     *subscriber.Subscriber
	isBurst bool
	began   time.Time
	unknown message.HandlerFunc

	open  context.Context
	close context.CancelFunc

	mu       sync.Mutex // also orders close against clocks.Go
	clocks   sync.WaitGroup
	reported map[string]time.Time
}

func newConsumer(q *queue, isBurst bool) (*consumer, error) {
	sub, err := q.newSubscriber()
	if err != nil {
		return nil, err
	}
	retries, err := retrymw.New(retrymw.Config{MaxAttempts: retrymw.Unlimited, Hooks: q.worker.config.Hooks})
	if err != nil {
		return nil, err
	}
	c := &consumer{queue: q, sub: sub, isBurst: isBurst, began: time.Now(), reported: map[string]time.Time{}}
	c.unknown = retries(c.leave)
	c.open, c.close = context.WithCancel(context.Background())
	return c, nil
}

func (c *consumer) Subscribe(ctx context.Context, pattern string) (<-chan *message.Message, error) {
	w := c.queue.worker
	if err := c.checkSQL(ctx); err != nil {
		return nil, err
	}
	for _, p := range c.queue.schedules {
		wait, err := p.enqueueDue(ctx, w)
		if err != nil {
			return nil, fmt.Errorf("schedule %q: %w", p.name, err)
		}
		c.mu.Lock()
		if !c.isBurst && c.open.Err() == nil {
			c.clocks.Go(func() {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				defer context.AfterFunc(c.open, cancel)()
				p.keep(ctx, w, wait)
			})
		}
		c.mu.Unlock()
	}
	return c.sub.Subscribe(ctx, pattern)
}

// checkSQL refuses a second pool on which a job's writes would not commit with its ack.
func (c *consumer) checkSQL(ctx context.Context) error {
	w := c.queue.worker
	if w.config.SQL == nil {
		return nil
	}
	ours, err := store.DatabaseID(ctx, store.Pgx(w.pool))
	theirs, sqlErr := store.DatabaseID(ctx, store.SQL(w.config.SQL))
	if err = errors.Join(err, sqlErr); err != nil {
		return fmt.Errorf("identify the database: %w", err)
	}
	if ours != theirs {
		return errors.New("WorkerConfig.SQL leads to another database than the worker's pool")
	}
	return nil
}

func (c *consumer) Close() error {
	c.mu.Lock()
	c.close()
	c.mu.Unlock()
	err := c.sub.Close()
	c.clocks.Wait()
	return err
}

func (c *consumer) handle(msg *message.Message) error {
	d := handling.From(msg.Context())
	if d == nil {
		return errors.New("jobs: middleware replaced the message's context with one that does not derive from it")
	}
	h, known := c.queue.handlers[d.Row.Topic]
	if !known {
		h = c.unknown
	}
	_, err := h(msg)
	return err
}

// leave snoozes a job that another release of the program may know.
func (c *consumer) leave(msg *message.Message) ([]*message.Message, error) {
	name := strings.TrimPrefix(handling.From(msg.Context()).Row.Topic, queuePrefix(c.queue.name))
	err := fmt.Errorf("a worker did not know job %q, and left it for one that does", name)

	c.mu.Lock()
	report := time.Since(c.reported[name]) >= reportEvery
	if report {
		c.reported[name] = time.Now()
	}
	c.mu.Unlock()
	if report {
		c.queue.worker.logger.Error("Unknown job", err, watermill.LogFields{"job": name, "queue": c.queue.name})
	}

	wait := minUnknownWait + rand.N(maxUnknownWait-minUnknownWait)
	if c.isBurst {
		// With a fixed wait, enough unknown jobs would keep one of them due for ever.
		wait += time.Since(c.began)
	}
	return nil, &handling.VerdictError{Kind: handling.Snooze, Delay: wait, Err: err}
}
