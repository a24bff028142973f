package kafka

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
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

func (f *format) record(topic string, entry forwarding.Entry) (*sarama.ProducerMessage, error) {
	if _, taken := entry.Metadata[f.uuidHeader]; taken {
		return nil, outbox.Permanent(fmt.Errorf("metadata %s is reserved for the message's UUID", f.uuidHeader))
	}
	record := &sarama.ProducerMessage{Topic: topic, Headers: f.headers(entry)}
	if entry.Key != "" {
		record.Key = sarama.StringEncoder(entry.Key)
	}
	if len(entry.Payload) > 0 {
		record.Value = sarama.ByteEncoder(entry.Payload)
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

// headers puts all their text in one allocation.
func (f *format) headers(entry forwarding.Entry) []sarama.RecordHeader {
	size := len(f.uuidHeader) + len(entry.UUID)
	for name, value := range entry.Metadata {
		size += len(name) + len(value)
	}
	free := make([]byte, size)
	bytes := func(s string) (b []byte) {
		n := copy(free, s)
		b, free = free[:n:n], free[n:]
		return b
	}
	headers := make([]sarama.RecordHeader, 1, 1+len(entry.Metadata))
	headers[0] = sarama.RecordHeader{Key: bytes(f.uuidHeader), Value: bytes(entry.UUID)}
	for name, value := range entry.Metadata {
		headers = append(headers, sarama.RecordHeader{Key: bytes(name), Value: bytes(value)})
	}
	return headers
}

func (f *format) intercept(interceptor sarama.ProducerInterceptor, record *sarama.ProducerMessage) {
	defer f.guard.Recover("Producer.Interceptors", nil)
	interceptor.OnSend(record)
}

// record is an entry of a batch, ready for a record batch.
type record struct {
	sarama.Record
	entry     int // its index
	size      int
	timestamp int64 // in Unix milliseconds
}

// fill does to a message what Sarama's producer would.
func (r *record) fill(entry int, msg *sarama.ProducerMessage, now time.Time) (err error) {
	if !msg.Timestamp.IsZero() {
		now = msg.Timestamp
	}
	r.entry, r.size, r.timestamp = entry, msg.ByteSize(recordVersion), now.UnixMilli()
	r.Headers = make([]*sarama.RecordHeader, len(msg.Headers))
	for i := range msg.Headers {
		r.Headers[i] = &msg.Headers[i]
	}
	if msg.Key != nil {
		r.Key, err = msg.Key.Encode()
	}
	if msg.Value != nil && err == nil {
		r.Value, err = msg.Value.Encode()
	}
	return err
}
