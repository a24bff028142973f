package kafka_test

import (
	"log"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/kafka"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	brokers := []string{"localhost:9092"}

	bus, err := kafka.New(brokers, kafka.Config{JavaPartitioning: true}, nil)
	check(err)
	defer func() { check(bus.Close()) }()

	check(bus.Publish("orders", message.NewMessage("id", []byte("{}"))))
}
