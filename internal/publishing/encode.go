package publishing

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// rowOverhead stands for the fixed columns when a call's size is added up.
const rowOverhead = 64

// encode checks the messages and turns them into rows.
func (c *Config) encode(topic string, messages []*message.Message) ([]store.Outgoing, error) {
	if err := checkTopic(topic); err != nil {
		return nil, err
	}
	rows := make([]store.Outgoing, len(messages))
	size := 0
	for i, msg := range messages {
		row, err := c.encodeOne(topic, msg)
		if err != nil {
			return nil, fmt.Errorf("message %d of %d to %q: %w", i+1, len(messages), topic, err)
		}
		if size > maxPublishBytes-len(row.Payload) {
			return nil, fmt.Errorf("the messages to %q have over %d bytes in all: publish them in several calls", topic, maxPublishBytes)
		}
		size += rowOverhead + len(row.Payload) + len(row.Metadata) + len(row.Key) + len(row.UUID)
		rows[i] = row
	}
	return rows, nil
}

func checkTopic(topic string) error {
	if topic == "" {
		return errors.New("the topic is empty")
	}
	if err := wire.CheckText("the topic", topic, wire.MaxTopic); err != nil {
		return err
	}
	if strings.Contains(topic, "*") {
		return fmt.Errorf("topic %q contains *, which only a subscription's pattern may", topic)
	}
	return nil
}

func (c *Config) encodeOne(topic string, msg *message.Message) (store.Outgoing, error) {
	if msg == nil {
		return store.Outgoing{}, errors.New("the message is nil")
	}
	row := store.Outgoing{UUID: msg.UUID, Payload: msg.Payload}
	if len(msg.Payload) > c.MaxPayloadBytes {
		return row, fmt.Errorf("the payload has %d bytes, over the limit of %d (MaxPayloadBytes)", len(msg.Payload), c.MaxPayloadBytes)
	}
	if err := wire.CheckText("the UUID", msg.UUID, wire.MaxUUID); err != nil {
		return row, err
	}

	// Watermill's forwarder hides a message's options inside its envelope.
	subject, marks := msg, wire.Marks{}
	if innerTopic, inner, ok := wire.Unwrap(msg.Payload); ok {
		topic, subject = innerTopic, inner
		if err := readOptions(inner.Metadata, &row, &marks); err != nil {
			return row, err
		}
	}
	if err := readOptions(msg.Metadata, &row, &marks); err != nil {
		return row, err
	}
	if row.Key == "" && c.Key != nil {
		row.Key = c.Key(topic, subject)
	}
	if err := wire.CheckText("the key", row.Key, wire.MaxKey); err != nil {
		return row, err
	}

	var err error
	row.Metadata, err = encodeMetadata(msg.Metadata, marks)
	return row, err
}

// encodeMetadata returns the user's own entries and the marks as JSON, or "" if there are none.
func encodeMetadata(metadata message.Metadata, marks wire.Marks) (string, error) {
	own := make(map[string]string)
	size := 0
	for name, value := range metadata {
		if wire.IsOption(name) {
			continue
		}
		if size += len(name) + len(value); size > wire.MaxMetadata {
			return "", fmt.Errorf("the metadata is over the limit of %d bytes", wire.MaxMetadata)
		}
		if err := errors.Join(
			wire.CheckText("its name", name, wire.MaxMetadata),
			wire.CheckText("its value", value, wire.MaxMetadata),
		); err != nil {
			return "", fmt.Errorf("metadata entry %.64q: %w", name, err)
		}
		own[name] = value
	}
	marks.AddTo(own)
	if len(own) == 0 {
		return "", nil
	}
	text, err := json.Marshal(own)
	return wire.CleanJSON(text), err
}
