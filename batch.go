package outbox

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// Batch says when a batch closes: at the first of its bounds. The zero value is valid.
type Batch struct {
	// Size is the most messages in a batch. The default is 100, the maximum 10,000.
	Size int
	// Bytes is the most bytes of payloads and metadata. A larger message is a batch by
	// itself. The default is 4 MiB.
	Bytes int64
	// Wait is how long a worker holds a message for others to join it, up to 1h. By
	// default a batch has whatever is at hand when a handler is free.
	Wait time.Duration
}

// BatchErrors is a map[int]error, by which a batch's handler fails single messages. Its keys
// are indexes in the batch as it was given. Each error is judged as a handler's own would be, and holds back
// the rest of its message's key. All other messages have succeeded.
//
// If the handler has used the transaction of its context, that rolls back, and they run again at
// once without the failed. A transaction that it begins itself, it must commit for them.
//
// A BatchErrors without errors is a success. Joined to another error, it fails the whole batch.
type BatchErrors = handling.Failures

// BatchOf is for middleware, which sees a batch as one message with no payload. It returns
// that batch's messages, or nil for any other message.
func BatchOf(msg *message.Message) []*message.Message {
	batch := handling.BatchOf(msg)
	if batch == nil {
		return nil
	}
	members := batch.Visible()
	messages := make([]*message.Message, len(members))
	for i, d := range members {
		messages[i] = d.Message
	}
	return messages
}
