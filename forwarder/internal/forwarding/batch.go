package forwarding

import (
	"context"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Entry is one message of a batch, as the destination is to get it. It must not be changed.
type Entry struct {
	UUID string
	// Key is the ordering key, or "".
	Key      string
	Metadata message.Metadata // without the outbox's own entries; may be nil
	Payload  []byte
}

// SendBatch sends entries to one topic without a round trip for each. It reports which the
// destination is known to have, and why not all. A nil slice stands for none.
//
// Whatever fails, and however late a request lands, an entry never arrives unless all earlier
// ones of its key in the batch have. So those reported are a beginning of each key's.
//
// It need not say whose fault an error is. The forwarder gives the rest to Publish, one at a time.
type SendBatch func(ctx context.Context, topic string, entries []Entry) (sent []bool, err error)

var batchers = map[reflect.Type]func(message.Publisher) SendBatch{}

// RegisterBatcher says, in an init function, that publishers of a type take batches. A method
// would be inherited by a decorator that embeds one, whose Publish the batches would then bypass.
func RegisterBatcher[P message.Publisher](of func(P) SendBatch) {
	batchers[reflect.TypeFor[P]()] = func(p message.Publisher) SendBatch { return of(p.(P)) }
}

// Batcher returns how to send batches to a publisher, or nil if it takes none.
func Batcher(p message.Publisher) SendBatch {
	if of := batchers[reflect.TypeOf(p)]; of != nil {
		return of(p)
	}
	return nil
}
