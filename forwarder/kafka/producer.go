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

var errParked = errors.New("an earlier send has failed")

// producer is one connection to the cluster, with one producer id for single records and one for batches.
type producer struct {
	client      *calmClient
	sync        sarama.SyncProducer
	writer      *writer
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
	if p.writer, err = newWriter(p.client); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// close follows the last send, so nothing is left to flush.
func (p *producer) close() {
	p.writer.close()
	_, _ = p.sync.Close(), p.client.Close()
}

// send returns an error that says whose fault it is.
func (p *producer) send(ctx context.Context, record *sarama.ProducerMessage) error {
	all, err := p.client.lookUp(record.Topic)
	if err != nil {
		return judgeLookUp(err)
	}
	t := p.topic(record.Topic)
	bound, err := t.binds(record)
	if err != nil {
		return &forwarding.OutageError{Err: err, TopicOnly: true}
	}
	if bound {
		return p.sendBound(ctx, t, record, all)
	}
	return p.sendAnywhere(ctx, t, record)
}

// sendBound asks no broker before the gate, so a backlog is parked at full speed.
func (p *producer) sendBound(ctx context.Context, t *topic, record *sarama.ProducerMessage, all []int32) error {
	if err := t.place(time.Now(), record, true, all); err != nil {
		return err
	}
	partition := forwarding.Partition{Topic: t.name, ID: record.Partition}
	if !forwarding.Enter(ctx, partition) {
		return partitionOutage(partition, errParked)
	}
	sick, err := p.try(ctx, t, record)
	if !sick {
		return err
	}
	t.shun(time.Now(), partition.ID, err, nil)
	return partitionOutage(partition, err)
}

func (p *producer) sendAnywhere(ctx context.Context, t *topic, record *sarama.ProducerMessage) error {
	for tried := 1; ; tried++ {
		led, err := p.client.led(t.name)
		if err != nil {
			return judgeLookUp(err)
		}
		if err := t.place(time.Now(), record, false, led); err != nil {
			return err
		}
		sick, err := p.try(ctx, t, record)
		if !sick {
			return err
		}
		if others := t.shun(time.Now(), record.Partition, err, led); !others || tried == maxPartitionsTried || ctx.Err() != nil {
			return &forwarding.OutageError{Err: err, TopicOnly: true}
		}
	}
}

// try sends a record to its partition. It returns a verdict, or reports that the partition alone is at fault.
func (p *producer) try(ctx context.Context, t *topic, record *sarama.ProducerMessage) (sick bool, err error) {
	if p.client.knownLeader(t.name, record.Partition) == nil {
		if err := p.client.refresh(t.name); err != nil {
			return false, judgeLookUp(err)
		}
		if p.client.knownLeader(t.name, record.Partition) == nil {
			return true, sarama.ErrLeaderNotAvailable
		}
	}
	if err = p.sendTo(ctx, t.batch(record.Partition), record); err == nil {
		t.trust(record.Partition)
		return false, nil
	}
	if verdict := judgeRefusal(err); verdict != nil {
		return false, verdict
	}
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return false, &forwarding.OutageError{Err: err, TopicOnly: true}
	}
	if err := p.client.refresh(t.name); err != nil {
		return false, judgeLookUp(err)
	}
	return true, err
}

// sendTo adds a record to its partition's batch. A broker refuses a whole batch over one record,
// or over their sum, so such a record is sent again alone: only that refusal is its own.
func (p *producer) sendTo(ctx context.Context, batch *sync.RWMutex, record *sarama.ProducerMessage) error {
	err := p.produce(ctx, batch.RLocker(), record)
	if refusesRecord(err) || doubtsRecord(err) {
		err = p.produce(ctx, batch, record)
	}
	return err
}

func (p *producer) produce(ctx context.Context, lock sync.Locker, record *sarama.ProducerMessage) error {
	lock.Lock()
	defer lock.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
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
