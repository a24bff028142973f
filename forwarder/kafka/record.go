package kafka

import (
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// recordVersion is that of Kafka 0.11 and later.
const recordVersion = 2

// format turns messages into records.
type format struct {
	uuidHeader string
	tombstones bool
	maxBytes   int
	// Sarama would call these after the partition has been chosen, and they may change the key.
	interceptors []sarama.ProducerInterceptor
	guard        guard.Guard
}

func (f *format) record(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	metadata := forwarding.Metadata(msg)
	if _, taken := metadata[f.uuidHeader]; taken {
		return nil, outbox.Permanent(fmt.Errorf("metadata %s is reserved for the message's UUID", f.uuidHeader))
	}
	record := &sarama.ProducerMessage{Topic: topic, Headers: make([]sarama.RecordHeader, 1, 1+len(metadata))}
	record.Headers[0] = sarama.RecordHeader{Key: []byte(f.uuidHeader), Value: []byte(msg.UUID)}
	for name, value := range metadata {
		record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
	}
	if key := wire.OriginOf(msg).Key; key != "" {
		record.Key = sarama.StringEncoder(key)
	}
	if len(msg.Payload) > 0 {
		record.Value = sarama.ByteEncoder(msg.Payload)
	} else if !f.tombstones {
		record.Value = sarama.ByteEncoder{}
	}
	for _, interceptor := range f.interceptors {
		f.intercept(interceptor, record)
	}
	// Sarama checks this too, but with the type of error that it gives wrong settings.
	if size := record.ByteSize(recordVersion); size > f.maxBytes {
		return nil, outbox.Permanent(fmt.Errorf("the record of %d bytes is larger than MaxMessageBytes, %d", size, f.maxBytes))
	}
	return record, nil
}

func (f *format) intercept(interceptor sarama.ProducerInterceptor, record *sarama.ProducerMessage) {
	defer f.guard.Recover("Producer.Interceptors", nil)
	interceptor.OnSend(record)
}
