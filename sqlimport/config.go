package sqlimport

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/wire"
)

const maxBatchSize = 100_000

// Config says how to import a topic. The zero value is valid.
type Config struct {
	// Schema is the PostgreSQL schema of the outbox. The default is "outbox".
	Schema string

	// ConsumerGroup is the watermill-sql group whose undelivered rows move. The default
	// is watermill-sql's own, "". A v4 queue has no groups.
	ConsumerGroup string

	// NewGroup accepts a group that has never subscribed, whose backlog is the whole
	// table. By default such a name is taken for a typing mistake.
	NewGroup bool

	// Table and OffsetsTable replace watermill-sql's default names. Give what your
	// GenerateMessagesTableName and GenerateMessagesOffsetsTableName return: a name
	// as SQL spells it, with quotes and a schema where it needs them.
	Table        string
	OffsetsTable string

	// Key gives the ordering key of a message that has none from [outbox.SetKey], or ""
	// for no key. It sees the topic and message inside an envelope.
	Key func(topic string, msg *message.Message) string

	// KeepEnvelopes leaves the envelopes of Watermill's forwarder as they are, for an
	// application that goes on running that forwarder. By default the message inside is
	// published to its destination topic.
	KeepEnvelopes bool

	// Skip lists the offsets of rows to leave behind in the old table.
	Skip []int64

	// MaxPayloadBytes is the publisher's limit. The default is 16 MiB, the most 256 MiB.
	MaxPayloadBytes int

	// BatchSize is the most rows moved in one transaction. Large rows move in smaller
	// batches. The default is 1000.
	BatchSize int

	// DryRun reads and checks every row, and writes nothing.
	DryRun bool

	// Progress is called after each batch, and repeatedly while the import waits.
	Progress func(Progress)
}

func (c Config) resolve(topic string) (Config, error) {
	c.BatchSize = cmp.Or(c.BatchSize, 1000)
	if c.BatchSize < 1 || c.BatchSize > maxBatchSize {
		return c, fmt.Errorf("BatchSize %d is outside the range 1 to %d", c.BatchSize, maxBatchSize)
	}
	if topic == "" {
		return c, errors.New("the topic is empty")
	}
	return c, errors.Join(
		wire.CheckText("the topic", topic, wire.MaxTopic),
		wire.CheckText("ConsumerGroup", c.ConsumerGroup, wire.MaxGroup),
	)
}

// Progress is the state of a running import.
type Progress struct {
	// Done counts the rows imported or skipped, of the Total that there were at the start.
	Done, Total int64
	// Waiting is set while an open transaction, anywhere in the cluster, is older than the
	// next row. It might still publish a row that has to come first.
	Waiting bool
}

// Result counts what an import committed, or what a dry run would have.
type Result struct {
	// Imported is the number of messages published, and Topics the same by topic.
	Imported int64            `json:"imported"`
	Topics   map[string]int64 `json:"topics"`
	// Unwrapped and Keyed count those that came out of an envelope, and that have a key.
	Unwrapped int64 `json:"unwrapped"`
	Keyed     int64 `json:"keyed"`
	// Skipped counts the rows passed over for [Config.Skip].
	Skipped int64 `json:"skipped"`
	// Remaining counts the rows that were published meanwhile, and need another run.
	Remaining int64 `json:"remaining"`
	// OtherGroups gives, for each other group of the topic, how many more undelivered rows
	// it had than the imported one. A group with more does not find those in the outbox.
	// A group with fewer, a negative number, finds that many that it has handled already.
	OtherGroups map[string]int64 `json:"other_groups"`
}

// RowError reports a row that the outbox cannot accept. Mend the row, or list its
// offset in [Config.Skip], and run the import again.
type RowError struct {
	Offset int64
	UUID   string
	Err    error
}

func (e *RowError) Error() string {
	return fmt.Sprintf("the row at offset %d, UUID %.64q, cannot be imported: %v", e.Offset, e.UUID, e.Err)
}

func (e *RowError) Unwrap() error { return e.Err }
