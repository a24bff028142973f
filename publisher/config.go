package publisher

import (
	"github.com/ThreeDotsLabs/watermill/message"
)

// Config tunes a Publisher. The zero value is valid.
type Config struct {
	// Schema is the PostgreSQL schema of the outbox. The default is "outbox".
	Schema string

	// RequireTransaction refuses a publish that has no transaction, with an error that
	// is [outbox.ErrNoTx]. By default such a publish commits by itself.
	RequireTransaction bool

	// Key gives the ordering key of a message that has none from [outbox.SetKey].
	// It may return "" for no key.
	Key func(topic string, msg *message.Message) string

	// MaxPayloadBytes refuses larger payloads. The default is 16 MiB, the most 256 MiB.
	MaxPayloadBytes int

	// NoNotify sends no wake-ups, so that subscribers find messages at their next poll.
	// Set it if the transaction will be prepared: PREPARE TRANSACTION refuses NOTIFY.
	NoNotify bool

	// Intercept, if set, runs in place of each Publish, and publishes by calling next.
	// Unlike a decorator around the Publisher, it also applies after [Publisher.InTx]
	// and [Publisher.InSQLTx]. Package tracing has one.
	//
	// next knows the call: a copy of a message that has lost its context still joins the
	// transaction, and a copy of a job keeps its UniqueKey.
	Intercept func(next message.Publisher, topic string, messages ...*message.Message) error
}
