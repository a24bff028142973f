// Package forwarding is what the forwarder and its destinations tell each other beyond
// the Publisher interface.
package forwarding

import (
	"maps"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// Metadata returns a copy of a message's metadata without the outbox's own entries.
func Metadata(msg *message.Message) message.Metadata {
	own := make(message.Metadata, len(msg.Metadata))
	maps.Copy(own, msg.Metadata)
	maps.DeleteFunc(own, func(name, _ string) bool { return wire.IsOption(name) })
	return own
}

// OutageError is a failure that is known not to be the message's fault.
type OutageError struct {
	Err error
	// TopicOnly means that the destination answers, but refuses this topic for now.
	TopicOnly bool
	// Partition narrows TopicOnly to one partition, which the send has entered.
	Partition *Partition
	// Down means that the destination says it takes no messages, so no more need to fail.
	Down bool
}

func (e *OutageError) Error() string { return e.Err.Error() }
func (e *OutageError) Unwrap() error { return e.Err }
