package kafka

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
)

// shunTime is how long records that may go anywhere keep away from a partition that has
// failed. Then one of them tries it.
const shunTime = 5 * time.Second

const partitionerName = "Producer.Partitioner"

// errUnplaced marks a failure of a partitioner, which one record alone may cause.
var errUnplaced = errors.New("no partition was chosen")

// topic chooses the partitions of one topic's records.
type topic struct {
	name      string
	construct sarama.PartitionerConstructor
	guard     guard.Guard

	mu          sync.Mutex
	partitioner sarama.Partitioner
	shunned     map[int32]time.Time // until when
	batches     map[int32]*sync.RWMutex
}

// binds reports whether a record is bound to one partition, as one with a key is. It says so
// when in doubt.
func (t *topic) binds(record *sarama.ProducerMessage) (bound bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.partitioner == nil {
		if err := t.makePartitioner(); err != nil {
			return false, err
		}
	}
	return guard.Or(t.guard, partitionerName, true, func() bool {
		if dynamic, ok := t.partitioner.(sarama.DynamicConsistencyPartitioner); ok {
			return dynamic.MessageRequiresConsistency(record)
		}
		return t.partitioner.RequiresConsistency()
	}), nil
}

// place sets a record's partition to one of the choices. It follows binds.
func (t *topic) place(now time.Time, record *sarama.ProducerMessage, bound bool, choices []int32) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !bound {
		choices = t.sound(now, choices)
	}
	choice, err := t.choose(record, int32(len(choices)))
	if err == nil && (choice < 0 || int(choice) >= len(choices)) {
		err = sarama.ErrInvalidPartition
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errUnplaced, err)
	}
	record.Partition = choices[choice]
	if _, tries := t.shunned[record.Partition]; tries {
		t.shunned[record.Partition] = now.Add(shunTime)
	}
	return nil
}

// sound leaves out the partitions that are shunned, unless all are.
func (t *topic) sound(now time.Time, ids []int32) []int32 {
	if len(t.shunned) == 0 {
		return ids
	}
	if rest := slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return now.Before(t.shunned[id]) }); len(rest) > 0 {
		return rest
	}
	return ids
}

// trust notes that a send to a partition has succeeded.
func (t *topic) trust(partition int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.shunned, partition)
}

// distrusts reports whether the latest send to a partition has failed.
func (t *topic) distrusts(partition int32) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, failed := t.shunned[partition]
	return failed
}

// shun notes that one has failed, and reports whether any of ids is still sound. It logs the
// first failure, which a record that goes elsewhere would not report.
func (t *topic) shun(now time.Time, partition int32, cause error, ids []int32) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.shunned[partition]; !known && t.guard.Logger != nil {
		t.guard.Logger.Error("A Kafka partition has failed; messages without a key go to others", cause, watermill.LogFields{"destination_topic": t.name, "partition": partition})
	}
	t.shunned[partition] = now.Add(shunTime)
	return slices.ContainsFunc(ids, func(id int32) bool { return !now.Before(t.shunned[id]) })
}

// batch is held for reading by sends that may share a partition's batch, and for writing by one that may not.
func (t *topic) batch(partition int32) *sync.RWMutex {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.batches[partition] == nil {
		t.batches[partition] = &sync.RWMutex{}
	}
	return t.batches[partition]
}

func (t *topic) makePartitioner() (err error) {
	defer t.guard.Recover(partitionerName, &err)
	t.partitioner = t.construct(t.name)
	return nil
}

func (t *topic) choose(record *sarama.ProducerMessage, partitions int32) (choice int32, err error) {
	defer t.guard.Recover(partitionerName, &err)
	return t.partitioner.Partition(record, partitions)
}
