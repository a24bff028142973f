package forwarder

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// Config tunes a Forwarder. The zero value is valid.
type Config struct {
	// Subscriber configures the Forwarder's one subscription. Two fields differ from
	// their use elsewhere: ConsumerGroup is "forwarder" by default, and Concurrency is
	// the most sends in progress to each destination, each of a message or a batch.
	//
	// Its Limits bound all processes and destinations together. A message that is ignored
	// or parked counts as a run, like one that is sent.
	//
	// Forwarders in one group share the messages, so they need the same routes.
	Subscriber subscriber.Config

	// Retry is the policy for messages that are themselves at fault, and holds the hooks.
	// A message that waits out an outage is reported as Snoozed.
	Retry retrymw.Config

	// Middleware wraps the handling of every message, inside Retry. The first is outermost.
	Middleware []message.HandlerMiddleware

	// ProbeInterval is the longest wait between tries of a destination that is down, and
	// so bounds how late its recovery is noticed. The default is 5s.
	ProbeInterval time.Duration
}

// resolve fills in the defaults and checks what no other package does.
func (c Config) resolve() (Config, error) {
	c.Subscriber.ConsumerGroup = cmp.Or(c.Subscriber.ConsumerGroup, "forwarder")
	c.Subscriber.Concurrency = cmp.Or(c.Subscriber.Concurrency, 32)
	c.ProbeInterval = cmp.Or(c.ProbeInterval, 5*time.Second)
	if n := c.Subscriber.Concurrency; n < 1 || n > maxConcurrency {
		return c, fmt.Errorf("the Concurrency %d is outside the range 1 to %d", n, maxConcurrency)
	}
	if c.Subscriber.Temporary {
		return c, errors.New("the subscription cannot be Temporary: messages that wait for a destination would be lost with the process")
	}
	if c.ProbeInterval < time.Millisecond {
		return c, fmt.Errorf("ProbeInterval %s is below the minimum of 1ms", c.ProbeInterval)
	}
	return c, nil
}

// maxConcurrency is the most that a subscriber takes.
const maxConcurrency = 100_000
