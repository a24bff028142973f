// Package jobs runs typed background jobs on the outbox, with no broker.
//
// [Define] a job once. [Job.Enqueue] stores it in the caller's transaction, and a [Worker]
// runs it at least once. What the job writes through [outbox.Tx] commits with its ack, and
// so happens once.
//
// A job is a message on the topic $job/<queue>/<name>, so the commands and the dashboard
// that operate messages operate jobs too. No ordinary pattern matches such a topic.
package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/internal/exactjson"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/retrymw"
)

// Values of [Config.Retries] that are not a count.
const (
	// Unlimited retries for ever.
	Unlimited = retrymw.Unlimited
	// NoRetries starts a job once, even if its worker dies. Zero cannot say that, since it stands for the default.
	NoRetries = -2
)

// Config is how a job runs. The zero value is valid.
type Config struct {
	// Queue names the queue, which has its own concurrency and order. It is spelled as a
	// job's name is. The default is "default".
	Queue string

	// Retries is how often a failed job runs again before it becomes a dead letter, so 5
	// means up to six runs. The default is 9. See also [NoRetries] and [Unlimited].
	Retries int

	// Backoff gives the wait after a failed attempt. The default is random, up to
	// 1s × 2^(attempt−1) or 1h.
	Backoff retrymw.Backoff

	// Timeout cancels the context of a run, and rolls back its transaction. It cannot stop
	// a function that ignores its context. The default is no limit.
	Timeout time.Duration
}

// Job is a kind of background work, whose arguments are a T stored as JSON. It is safe for
// concurrent use.
//
// Where T has an any, as in a map[string]any, a number arrives as a float64. An integer
// beyond ±2^53, which that could round, arrives as an [encoding/json.Number].
type Job[T any] struct {
	spec *spec
	run  func(context.Context, T) error
}

// Define returns a job. The name is stored with each job, so it must outlive refactoring:
// 1 to 100 ASCII letters, digits, underscores, hyphens, dots or colons. A process that only
// enqueues may pass a nil function.
//
// So that it can initialise a variable, Define leaves it to [Job.Enqueue] and [NewWorker]
// to report a bad name or config.
func Define[T any](name string, run func(ctx context.Context, args T) error, config Config) *Job[T] {
	config.Queue = cmp.Or(config.Queue, "default")
	job := &Job[T]{spec: &spec{name: name, config: config}, run: run}
	if run != nil {
		job.spec.perform = job.perform
	}
	return job
}

// Name returns the name that the job was defined with.
func (j *Job[T]) Name() string { return j.spec.name }

// Topic returns the topic on which the job is stored.
func (j *Job[T]) Topic() string { return j.spec.topic() }

// Call runs the job's function here and now, with no retry or timeout. It uses the
// transaction that ctx carries, if any. A test gives it a UUID and an attempt with
// outboxtest.WithDelivery.
func (j *Job[T]) Call(ctx context.Context, args T) error {
	if j.run == nil {
		return fmt.Errorf("jobs: job %q was defined without a function", j.spec.name)
	}
	// What it reports is not that of a job that calls it.
	return j.run(context.WithValue(ctx, reporterKey{}, nil), args)
}

func (j *Job[T]) decode(payload []byte) (T, error) {
	args, err := exactjson.Unmarshal[T](payload)
	if err != nil {
		err = outbox.Permanent(fmt.Errorf("jobs: decode the arguments of %q as %T: %w", j.spec.name, args, err))
	}
	return args, err
}

// perform calls the job's function, inside its transaction's middleware, and stores its result.
func (j *Job[T]) perform(msg *message.Message) error {
	ctx := msg.Context()
	args, err := j.decode(msg.Payload)
	if err != nil {
		return err
	}
	r := &reporter{delivery: handling.From(ctx)}
	if r.delivery == nil {
		return j.run(ctx, args)
	}
	if err := j.run(context.WithValue(ctx, reporterKey{}, r), args); err != nil {
		return err
	}
	if r.delivery.Cancelled() {
		return ErrCancelled // it may have returned early for that reason
	}
	return r.commitResult(ctx)
}

// UUID returns the UUID of the job that a worker is running with ctx, or "". It is the same
// for every attempt, and so serves as an idempotency key. [outbox.DeliveryFrom] has more facts,
// such as the attempt and the tenant. In a batch, give it a context from [InBatch].
func UUID(ctx context.Context) string {
	if d := handling.From(ctx); d != nil {
		return d.Row.UUID
	}
	standIn, _ := handling.StandInFrom(ctx)
	return standIn.UUID
}

// Definition is something for a [Worker] to run: a [*Job], or the result of [Job.Periodic].
type Definition interface {
	define() (*spec, *periodic)
}

func (j *Job[T]) define() (*spec, *periodic) { //nolint:unparam // the signature is that of Definition
	if j == nil {
		return nil, nil
	}
	return j.spec, nil
}

// spec is a job without its type.
type spec struct {
	name    string
	config  Config
	perform message.NoPublishHandlerFunc
	// rule is set for a batch job, unless its bounds are wrong.
	rule    *wire.BatchRule
	ruleErr error
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,100}$`)

func checkName(what, name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%s %.120q must be 1 to 100 ASCII letters, digits, underscores, hyphens, dots or colons", what, name)
	}
	return nil
}

func (s *spec) validate() error {
	err := errors.Join(checkName("the name", s.name), checkName("Queue", s.config.Queue), s.ruleErr)
	if retries := s.config.Retries; retries < NoRetries || retries >= math.MaxInt32 {
		err = errors.Join(err, fmt.Errorf("the number of Retries, %d, is out of range: use a count, jobs.NoRetries or jobs.Unlimited", retries))
	}
	if s.config.Timeout < 0 {
		err = errors.Join(err, fmt.Errorf("the Timeout %s is negative", s.config.Timeout))
	}
	if err != nil {
		return fmt.Errorf("job %.120q: %w", s.name, err)
	}
	return nil
}

func (s *spec) topic() string { return queuePrefix(s.config.Queue) + s.name }

func queuePrefix(queue string) string { return wire.JobPrefix + queue + "/" }

func (s *spec) maxAttempts() int {
	switch s.config.Retries {
	case 0:
		return backoff.DefaultAttempts
	case NoRetries:
		return 1
	case Unlimited:
		return retrymw.Unlimited
	}
	return s.config.Retries + 1
}
