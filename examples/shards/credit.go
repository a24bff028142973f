package main

import (
	"encoding/json"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
)

// credit is the second half of a transfer, on the payee's shard. It does nothing about
// repeats: its transaction commits with the inbox record.
//
// After an error the message comes again, and its partition waits. A real bank would
// answer a missing account with a refund, published in this transaction.
func credit(msg *message.Message) error {
	var t transfer
	if err := json.Unmarshal(msg.Payload, &t); err != nil {
		return err
	}
	tx, err := outbox.Tx(msg.Context())
	if err != nil {
		return err
	}
	credited, err := tx.Exec(msg.Context(), `update accounts set balance = balance + $2 where id = $1`, t.To, t.Cents)
	if err == nil && credited.RowsAffected() == 0 {
		return fmt.Errorf("account %d is not on this shard", t.To)
	}
	return err
}

// group names the shard's consumer group, and its handler.
func (s *shard) group() string { return fmt.Sprintf("shard-%d", s.id) }

// addCreditsTo makes the Router credit the shard's accounts. Any number of processes may do so.
func (s *shard) addCreditsTo(router *message.Router, brokers []string) error {
	settings := kafka.DefaultSaramaSubscriberConfig()
	settings.Version = sarama.DefaultVersion                // watermill-kafka's own is too old for Kafka 4
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest // or a new group would skip what is waiting
	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: s.group(), Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: settings,
	}, router.Logger())
	if err != nil {
		return err
	}
	inbox, err := inboxmw.New(s.pool, inboxmw.Config{Consumer: "credits"})
	if err != nil {
		return err
	}
	router.AddConsumerHandler(s.group(), creditsTopic(s.id), sub, credit).AddMiddleware(inbox)
	return nil
}
