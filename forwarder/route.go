package forwarder

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// Route says what becomes of the messages of some topics. The first route that matches
// a topic decides.
type Route struct {
	// Match is a topic, or a pattern in which * stands for any run of characters.
	Match string
	// To is where the messages go. Several routes may share a destination.
	To *Destination
	// Ignore, in place of To, acks the messages without sending them.
	Ignore bool
}

// Destination is a place that messages go to: a Publisher, or else a local Handler.
type Destination struct {
	// Name identifies the destination in logs and stored errors. It is required, and no
	// two destinations of a Forwarder may share one.
	Name string

	// Publisher receives each message, which is acked when Publish returns nil. An error
	// from outbox.Permanent makes a dead letter, and one from [Unavailable] never does.
	// Any other counts against the message only while other messages get through.
	//
	// The Forwarder does not close it.
	Publisher message.Publisher

	// Topic is the topic given to Publisher, in which {topic} stands for the message's
	// own. The default is "{topic}".
	Topic string

	// KeyMetadata names a metadata entry that carries the ordering key to Publisher. By
	// default none does. This module's publishers have their own place for the key.
	KeyMetadata string

	// Handler runs each message in this process. Its errors spend attempts as any
	// handler's do, except those from [Unavailable].
	Handler message.NoPublishHandlerFunc

	// Middleware wraps Handler, or the call of Publisher. The first is outermost.
	Middleware []message.HandlerMiddleware

	// Timeout is the deadline on a message's context. Its key stays held until the call
	// returns all the same. The default is 1m for a Publisher, and none for a Handler.
	Timeout time.Duration

	// GiveUpAfter makes a dead letter of a message that is older than this and still
	// cannot be sent, even in an outage. By default an outage is waited out for ever.
	GiveUpAfter time.Duration
}

// Unavailable marks the error of a Publisher or Handler as no fault of the message, which
// waits and spends no attempt. Inside outbox.RetryAfter, it pauses the whole destination
// for that long. Unavailable(nil) is nil.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return &forwarding.OutageError{Err: err}
}

// destinationsOf checks the routes, and lists each destination once.
func destinationsOf(routes []Route) ([]*Destination, error) {
	if len(routes) == 0 {
		return nil, errors.New("there are no routes, so every message would be a dead letter")
	}
	var destinations []*Destination
	byName := map[string]*Destination{}
	for i, r := range routes {
		if err := r.validate(); err != nil {
			return nil, fmt.Errorf("route %d (%q): %w", i+1, r.Match, err)
		}
		switch {
		case r.To == nil, byName[r.To.Name] == r.To:
		case byName[r.To.Name] != nil:
			return nil, fmt.Errorf("two destinations are named %q: rename one, or share one pointer between the routes", r.To.Name)
		default:
			byName[r.To.Name], destinations = r.To, append(destinations, r.To)
		}
	}
	return destinations, nil
}

func (r Route) validate() error {
	switch {
	case r.Match == "":
		return errors.New("its Match is empty: use * for every topic")
	case strings.HasPrefix(r.Match, wire.JobPrefix):
		return errors.New("jobs cannot be forwarded")
	case r.Ignore == (r.To != nil):
		return errors.New("set either To or Ignore")
	case r.Ignore:
		return nil
	}
	return r.To.validate()
}

func (d *Destination) validate() error {
	var problem string
	switch templateErr := wire.CheckTemplate(d.Topic); {
	case d.Name == "":
		return errors.New("its destination has no Name")
	case (d.Publisher == nil) == (d.Handler == nil):
		problem = "set either Publisher or Handler"
	case d.Handler != nil && d.Topic+d.KeyMetadata != "":
		problem = "Topic and KeyMetadata apply only to a Publisher"
	case templateErr != nil:
		problem = "Topic " + templateErr.Error()
	case d.Timeout < 0 || d.GiveUpAfter < 0:
		problem = "Timeout and GiveUpAfter may not be negative"
	default:
		return wire.CheckText("the Name of its destination", d.Name, wire.MaxGroup)
	}
	return fmt.Errorf("destination %q: %s", d.Name, problem)
}
