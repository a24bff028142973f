package inboxmw

import (
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// defaultIdleTimeout is the subscriber's default lease.
const defaultIdleTimeout = 30 * time.Second

// Config tunes the middleware. The zero value is valid.
type Config struct {
	// Schema is the PostgreSQL schema that holds the inbox. The default is "outbox".
	Schema string

	// Consumer names whose records these are, in up to 255 bytes. The default is the name
	// of the Router's handler, so that one middleware can serve many handlers, and renaming
	// a handler forgets what it has seen. With Consumer set, the middleware serves one
	// handler: a second would skip the messages of the first, and is refused.
	Consumer string

	// ID gives the id by which copies of a message are recognised, in 1 to 1024 bytes of
	// text. The default is the message's UUID.
	ID func(*message.Message) (string, error)

	// NoDedup keeps no records, and begins the transaction only when the handler asks for
	// it. Behind the outbox's subscriber on the same database, the writes for a stored
	// message still happen once, but a message that was published twice runs twice.
	NoDedup bool

	// Publisher publishes the messages that the handler returns, in its transaction, to
	// the handler's publish topic. It takes the place of the Router's publisher, and must
	// be the outbox's or wrap it. Without it, a handler that has a transaction and returns
	// messages fails: the Router would publish them after the commit, and could lose them.
	Publisher message.Publisher

	// IdleTimeout is how long the transaction may wait for its next statement before
	// PostgreSQL ends it. That is what frees the locks of a frozen worker, and it also
	// fails a handler that pauses for longer. The default is 30s, or the time to the
	// deadline of the handler's context if that is more. A negative value leaves it to
	// the server's idle_in_transaction_session_timeout.
	IdleTimeout time.Duration

	// ORM, if set, begins the transactions, and handlers get them with its own type from
	// [outbox.ORMTx]. It needs [NewSQL], with the *sql.DB that the ORM uses.
	ORM *ORM
}

func (c *Config) validate() error {
	if c.NoDedup && (c.Consumer != "" || c.ID != nil) {
		return errors.New("NoDedup keeps no records, so Consumer and ID would have no effect: unset them, or NoDedup")
	}
	if c.ORM != nil && c.ORM.begin == nil {
		return errors.New("the ORM is incomplete: make it with NewORM, from two functions that are not nil")
	}
	return wire.CheckText("Consumer", c.Consumer, wire.MaxGroup)
}
