// Package kafka is the Kafka destination for package forwarder, built on Sarama.
//
// Records are in watermill-kafka's format, so its subscriber reads them as they were
// published. The ordering key is the record key, and messages without one spread over
// the partitions. A partition or topic that is unavailable holds back only its own keys.
package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const watermillUUIDHeader = "_watermill_message_uuid"

// Publisher writes messages to Kafka. It is safe for concurrent use, and concurrent calls
// share requests.
type Publisher struct {
	format  *format
	line    *line
	batches bool // whether it takes them
}

// New returns a Publisher for the cluster behind the brokers, each a host:port. It
// connects on first use, so the cluster need not be up.
func New(brokers []string, config Config, logger watermill.LoggerAdapter) (*Publisher, error) {
	if len(brokers) == 0 {
		return nil, errors.New("kafka: there are no brokers")
	}
	for i, broker := range brokers {
		_, port, _ := net.SplitHostPort(broker)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, fmt.Errorf("kafka: broker %d is not of the form host:port", i+1)
		}
	}
	settings, err := config.sarama(logger)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	g := guard.Guard{Logger: logger}
	brokers = slices.Clone(brokers)
	return &Publisher{
		format: &format{
			uuidHeader: cmp.Or(config.UUIDHeader, watermillUUIDHeader), tombstones: config.Tombstones,
			maxBytes: settings.Producer.MaxMessageBytes, interceptors: settings.Producer.Interceptors, guard: g,
		},
		line:    &line{connect: func() (*producer, error) { return connect(brokers, *settings, g) }},
		batches: allowBatches(settings),
	}, nil
}

// Publish writes the messages one after another, and stops at the first that Kafka has not
// acknowledged. Once a record is on its way, the message's context no longer stops the call.
//
// The error for a record that Kafka will never take is [outbox.Permanent].
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if err := checkTopic(topic); err != nil {
		return err
	}
	for _, msg := range messages {
		if err := p.publish(topic, msg); err != nil {
			return fmt.Errorf("kafka: %w", err)
		}
	}
	return nil
}

func (p *Publisher) publish(topic string, msg *message.Message) error {
	record, err := p.format.record(topic, forwarding.Entry{UUID: msg.UUID, Key: wire.OriginOf(msg).Key, Metadata: forwarding.Metadata(msg), Payload: msg.Payload})
	if err != nil {
		return err
	}
	ctx, release := handling.ForPublish(msg.Context())
	defer release()
	return p.line.use(ctx, func(producer *producer) error { return producer.send(ctx, record) })
}

func checkTopic(topic string) error {
	if !wire.KafkaTopic.MatchString(topic) {
		return outbox.Permanent(fmt.Errorf("kafka: topic %q is not 1 to 249 ASCII letters, digits, dots, underscores and hyphens", topic))
	}
	return nil
}

// Close waits for the sends in progress, and closes the connections. It may be called
// many times.
func (p *Publisher) Close() error {
	p.line.close()
	return nil
}
