package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
)

// maxPartitionsTried is for a record that may go to any. If all fail, it is the topic's outage.
const maxPartitionsTried = 3

var (
	errParked     = errors.New("an earlier send has failed")
	errLeaderless = fmt.Errorf("not sent: %w", sarama.ErrLeaderNotAvailable)
)

// producer is one connection to the cluster, with one producer id.
type producer struct {
	client      *calmClient
	sync        sarama.SyncProducer
	partitioner sarama.PartitionerConstructor
	guard       guard.Guard

	mu     sync.Mutex
	topics map[string]*topic
}

// connect makes a producer that chooses partitions itself, to know whose failure it meets.
func connect(brokers []string, settings sarama.Config, g guard.Guard) (*producer, error) {
	p := &producer{partitioner: settings.Producer.Partitioner, guard: g, topics: map[string]*topic{}}
	settings.Producer.Partitioner, settings.Producer.Interceptors = sarama.NewManualPartitioner, nil
	client, err := dial(brokers, &settings)
	if err != nil {
		return nil, err
	}
	p.client = &calmClient{Client: client}
	if p.sync, err = sarama.NewSyncProducerFromClient(p.client); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return p, nil
}

// close follows the last send, so nothing is left to flush.
func (p *producer) close() { _, _ = p.sync.Close(), p.client.Close() }

// send returns an error that says whose fault it is.
func (p *producer) send(ctx context.Context, record *sarama.ProducerMessage) error {
	all, err := p.client.lookUp(record.Topic)
	if err != nil {
		return judgeLookUp(err)
	}
	t := p.topic(record.Topic)
	for tried := 1; ; tried++ {
		led, _ := p.client.WritablePartitions(record.Topic) // sendTo reports a failure
		bound, err := t.place(time.Now(), record, all, led)
		if err != nil {
			return judgePlacing(err)
		}
		partition := forwarding.Partition{Topic: record.Topic, ID: record.Partition}
		if bound && !forwarding.Enter(ctx, partition) {
			return partitionOutage(partition, errParked)
		}

		if err = p.sendTo(t, record); err == nil {
			t.note(time.Now(), partition.ID, true, nil)
			return nil
		}
		if verdict := judgeRefusal(err); verdict != nil {
			return verdict
		}
		if err := p.client.refresh(record.Topic); err != nil {
			return judgeLookUp(err)
		}
		if tried == 1 && errors.Is(err, errLeaderless) && p.client.knownLeader(t.name, partition.ID) != nil {
			continue
		}
		if others := t.note(time.Now(), partition.ID, false, led); bound {
			return partitionOutage(partition, err)
		} else if !others || tried == maxPartitionsTried || ctx.Err() != nil {
			return &forwarding.OutageError{Err: err, TopicOnly: true}
		}
	}
}

// sendTo sends a record to its partition. A broker refuses a whole batch over one record, or
// over their sum, so such a record is sent again alone: only that refusal is its own.
func (p *producer) sendTo(t *topic, record *sarama.ProducerMessage) error {
	if p.client.knownLeader(t.name, record.Partition) == nil {
		return errLeaderless
	}
	batch := t.batch(record.Partition)
	err := p.produce(batch.RLocker(), record)
	if refusesRecord(err) || doubtsRecord(err) {
		err = p.produce(batch, record)
	}
	return err
}

func (p *producer) produce(lock sync.Locker, record *sarama.ProducerMessage) error {
	lock.Lock()
	defer lock.Unlock()
	_, _, err := p.sync.SendMessage(record)
	return err
}

func (p *producer) topic(name string) *topic {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.topics[name] == nil {
		p.topics[name] = &topic{name: name, construct: p.partitioner, guard: p.guard, shunned: map[int32]time.Time{}, batches: map[int32]*sync.RWMutex{}}
	}
	return p.topics[name]
}

func partitionOutage(partition forwarding.Partition, err error) error {
	return &forwarding.OutageError{Err: fmt.Errorf("partition %d: %w", partition.ID, err), TopicOnly: true, Partition: &partition}
}
