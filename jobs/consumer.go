package jobs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/batching"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/hub"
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

// runMode is how a worker was started.
type runMode struct{ ownRouter, isBurst bool }

// consumer serves one queue for one run of a Router. It is the handler's subscriber, which
// ties the queue's schedules to the handler's life.
type consumer struct {
	queue *queue
	sub   *subscriber.Subscriber
	runMode
	began   time.Time
	unknown message.HandlerFunc

	open  context.Context
	close context.CancelFunc

	mu       sync.Mutex // also orders close against ticking.Go
	ticking  sync.WaitGroup
	clocks   []*clock
	reported map[string]time.Time
}

func newConsumer(q *queue, mode runMode) (*consumer, error) {
	sub, err := q.newSubscriber()
	if err != nil {
		return nil, err
	}
	retries, err := retrymw.New(retrymw.Config{MaxAttempts: retrymw.Unlimited, Hooks: q.worker.config.Hooks})
	if err != nil {
		return nil, err
	}
	c := &consumer{queue: q, sub: sub, runMode: mode, began: time.Now(), reported: map[string]time.Time{}}
	c.unknown = retries(c.leave)
	c.open, c.close = context.WithCancel(context.Background())
	return c, nil
}

func (c *consumer) Subscribe(ctx context.Context, pattern string) (<-chan *message.Message, error) {
	w := c.queue.worker
	if err := c.checkSQL(ctx); err != nil {
		return nil, err
	}
	guest, err := hub.Visit(w.pool, w.logger)
	if err != nil {
		return nil, err
	}
	waits, err := c.firstTicks(ctx, guest)
	var messages <-chan *message.Message
	if err == nil {
		messages, err = c.sub.Subscribe(batching.With(ctx, c.queue.batching(c.isBurst)), pattern)
	}
	if err == nil {
		c.queue.serving.Store(c)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil || c.isBurst || c.open.Err() != nil {
		guest.Leave()
		return messages, err
	}
	c.clocks = slices.Collect(maps.Keys(waits))
	c.ticking.Go(func() {
		defer guest.Leave()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.open, cancel)()
		var all sync.WaitGroup
		for clock, wait := range waits {
			all.Go(func() { clock.keep(ctx, wait) })
		}
		all.Wait()
	})
	return messages, nil
}

// firstTicks enqueues what the queue's schedules owe, and returns their clocks, each with its wait.
func (c *consumer) firstTicks(ctx context.Context, guest hub.Guest) (map[*clock]time.Duration, error) {
	waits := map[*clock]time.Duration{}
	for _, p := range c.queue.schedules {
		clock := &clock{periodic: p, worker: c.queue.worker, guest: guest, fingerprint: p.ticks.Fingerprint()}
		wait, err := clock.advance(ctx)
		// A subscriber starts on a standby and waits for the primary, and so does a schedule.
		if err != nil && (c.isBurst || !store.IsReadOnly(err)) {
			return nil, err
		}
		clock.status.Set(err)
		waits[clock] = wait
	}
	return waits, nil
}

func (c *consumer) health() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := []error{c.sub.Health()}
	for _, clock := range c.clocks {
		problems = append(problems, clock.status.Err())
	}
	return errors.Join(problems...)
}

// checkSQL refuses a second pool on which a job's writes would not commit with its ack.
func (c *consumer) checkSQL(ctx context.Context) error {
	w := c.queue.worker
	if w.config.SQL == nil {
		return nil
	}
	ours, err := store.Identify(ctx, store.Pgx(w.pool))
	theirs, sqlErr := store.Identify(ctx, store.SQL(w.config.SQL))
	if err = errors.Join(err, sqlErr); err != nil {
		return fmt.Errorf("identify the database: %w", err)
	}
	if ours.Lasting != theirs.Lasting {
		return errors.New("WorkerConfig.SQL leads to another database than the worker's pool")
	}
	return nil
}

func (c *consumer) Close() error {
	c.mu.Lock()
	c.close()
	c.mu.Unlock()
	err := c.sub.Close()
	c.ticking.Wait()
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
	// A remark shows that an error is an endpoint's, even if a shutdown has left it with no verdict.
	if err != nil && (c.logFailures(d, err) || d.Remark() != nil) && c.ownRouter {
		return context.Canceled // which a Router nacks without a line of its own
	}
	return err
}

// logFailures reports whether any job of the run has spent an attempt.
func (c *consumer) logFailures(d *handling.Delivery, err error) (logged bool) {
	jobs := []*handling.Delivery{d}
	if d.Batch != nil {
		jobs = d.Batch.Members()
	}
	for _, job := range jobs {
		if verdict := job.Verdict(); verdict != nil && verdict.Spend {
			if len(jobs) > 1 {
				err = errors.New(verdict.Error)
			}
			if verdict.OfEndpoint() {
				c.queue.worker.logger.Debug("Job failed", job.LogFields().Add(watermill.LogFields{"error": err}))
			} else {
				c.queue.worker.logger.Error("Job failed", err, job.LogFields())
			}
			logged = true
		}
	}
	return logged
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
	return nil, &handling.VerdictError{Kind: handling.Snooze, Delay: wait, Err: err, WaitsFor: wire.UnknownJobLabel}
}
