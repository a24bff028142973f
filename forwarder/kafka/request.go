package kafka

import (
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

// identity is what a broker knows a producer by, to tell a repeated record batch from a new one.
// A producer may raise its own epoch, and then counts each partition's records from 0 again.
type identity struct {
	id    int64
	epoch int16
}

// anonymous is the identity of a producer that is not idempotent.
var anonymous = identity{-1, -1}

// newIdentity tries as often as Sarama does for its own.
func newIdentity(client sarama.Client) (identity, error) {
	retry := client.Config().Producer.Transaction.Retry
	for tried := 0; ; tried++ {
		got, err := askIdentity(client)
		if err == nil {
			return got, nil
		}
		if tried >= retry.Max {
			return anonymous, fmt.Errorf("no producer id: %w", err)
		}
		time.Sleep(retry.Backoff)
	}
}

func askIdentity(client sarama.Client) (identity, error) {
	broker := client.LeastLoadedBroker()
	if broker == nil {
		return anonymous, sarama.ErrOutOfBrokers
	}
	request := &sarama.InitProducerIDRequest{ProducerID: anonymous.id, ProducerEpoch: anonymous.epoch}
	if client.Config().Version.IsAtLeast(sarama.V2_7_0_0) {
		request.Version = 4
	}
	reply, err := broker.InitProducerID(request)
	if err != nil {
		return anonymous, err
	}
	if !errors.Is(reply.Err, sarama.ErrNoError) {
		return anonymous, reply.Err
	}
	return identity{reply.ProducerID, reply.ProducerEpoch}, nil
}

// produce sends the queues' record batches in one request, and returns what became of each.
func produce(broker *sarama.Broker, settings *sarama.Config, queues []*queue) []error {
	request := &sarama.ProduceRequest{
		Version: produceVersion(settings.Version), RequiredAcks: settings.Producer.RequiredAcks, Timeout: int32(settings.Producer.Timeout.Milliseconds()),
	}
	for _, q := range queues {
		request.AddBatch(q.Topic, q.ID, q.batch)
	}
	_ = broker.Open(settings) // it may be open already, and Produce reports a failure to connect
	reply, err := broker.Produce(request)
	if err != nil {
		_ = broker.Close() // after a timeout Sarama would keep the connection, and read no more from it
	}
	outcomes := make([]error, len(queues))
	for i, q := range queues {
		if outcomes[i] = err; err == nil {
			outcomes[i] = outcome(reply.GetBlock(q.Topic, q.ID))
		}
	}
	return outcomes
}

func outcome(block *sarama.ProduceResponseBlock) error {
	switch {
	case block == nil:
		return sarama.ErrIncompleteResponse
	case isAny(block.Err, sarama.ErrNoError, sarama.ErrDuplicateSequenceNumber):
		return nil
	}
	return block.Err
}

// produceVersions are those that Sarama's producer uses. Sarama lowers one that a broker does not know.
var produceVersions = []struct {
	since   sarama.KafkaVersion
	version int16
}{
	{sarama.V3_8_0_0, 11}, {sarama.V3_7_0_0, 10}, {sarama.V2_8_0_0, 9}, {sarama.V2_4_0_0, 8},
	{sarama.V2_1_0_0, 7}, {sarama.V2_0_0_0, 6}, {sarama.V1_0_0_0, 5},
}

func produceVersion(kafka sarama.KafkaVersion) int16 {
	for _, v := range produceVersions {
		if kafka.IsAtLeast(v.since) {
			return v.version
		}
	}
	return 3
}
