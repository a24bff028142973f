package kafka

import (
	"errors"
	"slices"
	"sync"

	"github.com/IBM/sarama"
)

// dial returns a client of the first broker to answer. Sarama would try them in turn, wait
// out each that is silent, and ask only one for the producer's id.
func dial(brokers []string, settings *sarama.Config) (sarama.Client, error) {
	type result struct {
		client sarama.Client
		err    error
	}
	results, chosen := make(chan result), make(chan struct{})
	defer close(chosen)
	for _, address := range brokers {
		go func() {
			client, err := dialOne(address, *settings)
			select {
			case results <- result{client, err}:
			case <-chosen:
				if err == nil {
					_ = client.Close() // it was never used
				}
			}
		}()
	}
	var failures []error
	for range brokers {
		r := <-results
		if r.err == nil {
			return r.client, nil
		}
		failures = append(failures, r.err)
	}
	return nil, sarama.Wrap(sarama.ErrOutOfBrokers, failures...)
}

// dialOne takes a copy of the settings, since Sarama changes them for some brokers.
func dialOne(address string, settings sarama.Config) (sarama.Client, error) {
	client, err := sarama.NewClient([]string{address}, &settings)
	if err != nil {
		return nil, err
	}
	if broker := client.LeastLoadedBroker(); broker == nil {
		err = sarama.ErrBrokerNotFound
	} else if _, err = broker.Connected(); err == nil {
		return client, nil
	}
	return nil, errors.Join(err, client.Close())
}

// calmClient is what the producer sees of the cluster. None of its look-ups fails. After three
// that do, Sarama refuses a partition for ten seconds, and it fails them for a whole topic
// if any one partition has no leader. The records fail instead, each after its retries.
type calmClient struct {
	sarama.Client
	partitions sync.Map // by topic, as the sender of its latest record saw them
}

func (c *calmClient) RefreshMetadata(topics ...string) error {
	_ = c.Client.RefreshMetadata(topics...) // the sender of a record that fails asks again
	return nil
}

func (c *calmClient) Partitions(topic string) ([]int32, error) {
	stored, _ := c.partitions.Load(topic)
	ids, _ := stored.([]int32)
	return ids, nil
}

func (c *calmClient) Leader(topic string, partition int32) (*sarama.Broker, error) {
	if leader := c.knownLeader(topic, partition); leader != nil {
		return leader, nil
	}
	return sarama.NewBroker(""), nil // it is never opened, so each request fails at once
}

func (c *calmClient) knownLeader(topic string, partition int32) *sarama.Broker {
	led, _ := c.WritablePartitions(topic)
	if _, ok := slices.BinarySearch(led, partition); !ok {
		return nil
	}
	leader, _ := c.Client.Leader(topic, partition)
	return leader
}

// lookUp lists a topic's partitions, with or without leaders, for the caller and for the producer.
func (c *calmClient) lookUp(topic string) ([]int32, error) {
	ids, err := c.Client.Partitions(topic)
	if errors.Is(err, sarama.ErrLeaderNotAvailable) { // it has stored them all the same
		ids, err = c.Client.Partitions(topic)
	}
	if err == nil && len(ids) == 0 {
		err = sarama.ErrLeaderNotAvailable
	}
	// A list only grows, so that it covers the records that are on their way.
	if known, _ := c.Partitions(topic); len(ids) > len(known) {
		c.partitions.Store(topic, ids)
	}
	return ids, err
}

// led lists those that have a leader, and fails if there is none.
func (c *calmClient) led(topic string) ([]int32, error) {
	ids, err := c.WritablePartitions(topic)
	if errors.Is(err, sarama.ErrLeaderNotAvailable) { // but some may have one by now
		ids, err = c.WritablePartitions(topic)
	}
	if err == nil && len(ids) == 0 {
		err = sarama.ErrLeaderNotAvailable
	}
	if err == nil {
		_, err = c.lookUp(topic) // the producer's list must cover them
	}
	return ids, err
}

// refresh asks the cluster about a topic, and fails unless that exists.
func (c *calmClient) refresh(topic string) error {
	if err := c.Client.RefreshMetadata(topic); !errors.Is(err, sarama.ErrLeaderNotAvailable) {
		return err
	}
	return nil
}
