package kafka

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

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

// place sets a record's partition, and reports whether it is bound to it, as one with a key is.
// Any other goes to one of those that have a leader.
func (t *topic) place(now time.Time, record *sarama.ProducerMessage, all, led []int32) (bound bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.partitioner == nil {
		if err := t.makePartitioner(); err != nil {
			return false, err
		}
	}
	choices := all
	if bound = t.binds(record); !bound && len(led) > 0 {
		choices = t.sound(now, led)
	}
	choice, err := t.choose(record, int32(len(choices)))
	if err == nil && (choice < 0 || int(choice) >= len(choices)) {
		err = sarama.ErrInvalidPartition
	}
	if err != nil {
		return bound, fmt.Errorf("%w: %w", errUnplaced, err)
	}
	record.Partition = choices[choice]
	if _, tries := t.shunned[record.Partition]; tries {
		t.shunned[record.Partition] = now.Add(shunTime)
	}
	return bound, nil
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

// note records how a send to a partition ended, and reports whether any of ids is still sound.
func (t *topic) note(now time.Time, partition int32, ok bool, ids []int32) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ok {
		delete(t.shunned, partition)
		return true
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

// binds is true when in doubt, which keeps a key on its partition.
func (t *topic) binds(record *sarama.ProducerMessage) bool {
	return guard.Or(t.guard, partitionerName, true, func() bool {
		if dynamic, ok := t.partitioner.(sarama.DynamicConsistencyPartitioner); ok {
			return dynamic.MessageRequiresConsistency(record)
		}
		return t.partitioner.RequiresConsistency()
	})
}
