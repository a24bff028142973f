package kafka

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// run is one batch's records for one partition. They are stored in order, up to the first failure.
type run struct {
	records []*record
	leader  string // its address, when the run was made
	ctx     context.Context
	done    func()

	stored int   // how many records the partition has
	sealed int   // how many of the next are in the queue's record batch
	err    error // why the rest were not stored
}

// queue turns a partition's runs into record batches. A broker stores such a batch whole or not
// at all, and the next is made only once the last is settled, so no record overtakes another.
type queue struct {
	forwarding.Partition
	runs  []*run
	limit int // the bytes in a record batch of more than one record

	// The next sequence number, and the identity under which it counts.
	identity identity
	sequence int32

	batch   *sarama.RecordBatch // on its way, or nil. A retry repeats it unchanged.
	size    int
	retries int
}

// seal makes the next record batch, unless one is on its way. It reports whether there is one.
func (q *queue) seal(as identity, settings *sarama.Config) bool {
	if q.batch != nil {
		return true
	}
	q.end(func(r *run) bool {
		r.err = context.Cause(r.ctx)
		return r.err != nil
	})
	if len(q.runs) == 0 {
		return false
	}
	if q.identity != as {
		q.identity, q.sequence = as, 0
	}
	first := q.runs[0].records[q.runs[0].stored].timestamp
	q.size, q.retries, q.batch = 0, 0, &sarama.RecordBatch{
		Version: recordVersion, Codec: settings.Producer.Compression, CompressionLevel: settings.Producer.CompressionLevel,
		ProducerID: as.id, ProducerEpoch: as.epoch, FirstTimestamp: time.UnixMilli(first), MaxTimestamp: time.UnixMilli(first),
	}
	if as != anonymous {
		q.batch.FirstSequence = q.sequence
	}
	for _, r := range q.runs {
		for _, record := range r.records[r.stored:] {
			if q.size > 0 && q.size+record.size > q.limit {
				return true
			}
			q.add(record)
			r.sealed++
		}
	}
	return true
}

func (q *queue) add(r *record) {
	b, at := q.batch, time.UnixMilli(r.timestamp)
	if at.After(b.MaxTimestamp) {
		b.MaxTimestamp = at
	}
	b.LastOffsetDelta = int32(len(b.Records))
	r.OffsetDelta, r.TimestampDelta = int64(b.LastOffsetDelta), at.Sub(b.FirstTimestamp)
	b.Records = append(b.Records, &r.Record)
	q.size += r.size
}

// succeed settles a record batch that the partition has.
func (q *queue) succeed() {
	q.sequence = (q.sequence + int32(len(q.batch.Records))) & math.MaxInt32 // Kafka's wrap to 0
	q.batch = nil
	q.end(func(r *run) bool {
		r.stored, r.sealed = r.stored+r.sealed, 0
		return r.stored == len(r.records)
	})
}

// fail settles a record batch that the partition may or may not have, so the next needs another
// identity. It ends the runs in the batch, and all that wait if the partition is at fault.
func (q *queue) fail(err error) {
	// The topic's limit may be below the producer's. Smaller batches fit, or find the record that does not.
	divide := tooLarge(err) && len(q.batch.Records) > 1
	if divide {
		q.limit = q.size / 2
	}
	q.batch = nil
	q.end(func(r *run) bool {
		if !divide && (r.sealed > 0 || ofPartition(err)) {
			r.err = err
		}
		r.sealed = 0
		return r.err != nil
	})
}

// end gives the runs that are over back to their senders.
func (q *queue) end(over func(*run) bool) {
	q.runs = slices.DeleteFunc(q.runs, func(r *run) bool {
		if !over(r) {
			return false
		}
		r.done()
		return true
	})
}
