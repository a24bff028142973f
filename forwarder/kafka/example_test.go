package kafka_test

import (
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders"))
	defer cluster.Close()
	brokers := cluster.ListenAddrs()

	bus, err := kafka.New(brokers, kafka.Config{JavaPartitioning: true}, nil)
	check(err)
	defer func() { check(bus.Close()) }()

	fmt.Println(bus.Publish("orders", message.NewMessage("small", []byte("{}"))))
	fmt.Println(outbox.IsPermanent(bus.Publish("orders", message.NewMessage("large", make([]byte, 2<<20)))))
	// Output:
	// <nil>
	// true
}
