package retrymw

import (
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
)

// Unlimited is the MaxAttempts that retries for ever.
const Unlimited = -1

// Config is the retry policy of a handler. The zero value is valid.
type Config struct {
	// MaxAttempts is how often a message runs before it becomes a dead letter, or
	// [Unlimited]. [outbox.SetMaxAttempts] overrides it. The default is the subscriber's.
	//
	// A message that crashes its worker never reaches any middleware again once it has spent
	// its own limit or the subscriber's: the subscriber makes it a dead letter, with no hook
	// and no copy on PoisonTopic. Jobs do call their hooks.
	MaxAttempts int

	// Backoff gives the wait after a failed attempt. The default is the subscriber's.
	Backoff Backoff

	// PoisonPublisher and PoisonTopic, set together, also publish a copy of each dead
	// letter, with the metadata that Watermill's PoisonQueue would add. Until that
	// succeeds the message is retried. A copy is not copied again.
	PoisonPublisher message.Publisher
	PoisonTopic     string

	Hooks Hooks
}

func (c *Config) validate() error {
	if (c.PoisonPublisher == nil) != (c.PoisonTopic == "") {
		return errors.New("retrymw: set PoisonPublisher and PoisonTopic together, or neither")
	}
	return nil
}

// Hooks observe the end of each run. They are called on the handler's goroutine, before
// the outcome is stored, so they must be quick and safe for concurrent use, and can
// repeat after a crash. In a batch they are called for each message that has succeeded or
// failed, and not for one that runs again because of another.
//
// Any may be nil. A panic in one is logged, and changes no outcome.
type Hooks struct {
	// Delivered follows a run that succeeded.
	Delivered func(Event)
	// Failed follows a run that will be repeated: an error, a snooze, or a lost lease,
	// whose Err is [outbox.ErrLeaseLost]. A run cut short by a shutdown or a cancel calls no hook.
	Failed func(Event)
	// Dead follows a run that made its message a dead letter.
	Dead func(Event)
}

// Event describes a finished run.
type Event struct {
	Message  *message.Message
	Delivery outbox.Delivery
	// Queued is the time from the message's publish, or due time, to this run.
	Queued time.Duration
	// Duration is how long the handler ran, for the whole batch if the message was in one.
	Duration time.Duration
	// Err is why the run failed, or nil.
	Err error
	// RetryIn is the wait until the next try, for Failed.
	RetryIn time.Duration
	// Snoozed is true if the handler asked to run again with no attempt spent.
	Snoozed bool
}
