package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

var errKeyMoved = errors.New("a key's records go to more than one partition")

func init() {
	forwarding.RegisterBatcher(func(p *Publisher) forwarding.SendBatch {
		if !p.batches {
			return nil
		}
		return p.sendBatch
	})
}

// allowBatches reports whether the writer can honour the settings.
func allowBatches(s *sarama.Config) bool {
	return s.Producer.RequiredAcks != sarama.NoResponse && s.Producer.Transaction.ID == "" && s.Producer.Flush.MaxMessages == 0
}

// sendBatch is a [forwarding.SendBatch]. A key keeps its order because all its records are in one run.
func (p *Publisher) sendBatch(ctx context.Context, topic string, entries []forwarding.Entry) (sent []bool, err error) {
	if err := checkTopic(topic); err != nil {
		return nil, err
	}
	err = p.line.use(ctx, func(producer *producer) error {
		b := &batch{producer: producer, format: p.format, now: time.Now(), runs: map[forwarding.Partition]*run{}}
		if err := b.divide(topic, entries); err != nil {
			return err
		}
		if err := producer.writer.write(ctx, b.runs); err != nil {
			return err
		}
		sent = b.report(ctx, len(entries))
		return b.err
	})
	if err != nil {
		err = fmt.Errorf("kafka: %w", err)
	}
	return sent, err
}

// batch divides entries into one run for each partition.
type batch struct {
	producer *producer
	format   *format
	now      time.Time
	runs     map[forwarding.Partition]*run
	err      error // why the first entry that stays behind does

	// The latest record's topic, which an interceptor may have changed, and its partitions.
	topic    *topic
	all, led []int32
}

// divide leaves out an entry that cannot go, and the later ones of its key. It fails if a topic is not to be had.
func (b *batch) divide(topic string, entries []forwarding.Entry) error {
	records := make([]record, len(entries))
	keys := map[string]*run{} // nil once an entry of the key has been left out
	for i, entry := range entries {
		earlier, seen := keys[entry.Key]
		if seen && earlier == nil {
			continue
		}
		var r *run
		msg, err := b.format.record(topic, entry)
		if err == nil {
			if err := b.lookUp(msg.Topic); err != nil {
				return judgeLookUp(err)
			}
			r, err = b.place(msg)
		}
		if err == nil && seen && r != earlier {
			err = errKeyMoved
		}
		if err == nil {
			err = records[i].fill(i, msg, b.now)
		}
		if err == nil {
			r.records = append(r.records, &records[i])
		} else {
			r, b.err = nil, cmp.Or(b.err, err)
		}
		if entry.Key != "" {
			keys[entry.Key] = r
		}
	}
	return nil
}

func (b *batch) lookUp(name string) (err error) {
	if b.topic != nil && b.topic.name == name {
		return nil
	}
	if b.all, err = b.producer.client.lookUp(name); err != nil {
		return err
	}
	b.topic = b.producer.topic(name)
	b.led, err = b.producer.client.led(name)
	return err
}

// place returns the run of a record's partition. A record that is bound to a partition that has
// failed is left to Publish: that asks the gate, and holds up no others while it probes.
func (b *batch) place(msg *sarama.ProducerMessage) (*run, error) {
	bound, err := b.topic.binds(msg)
	if err != nil {
		return nil, err
	}
	choices := b.led
	if bound {
		choices = b.all
	}
	if err := b.topic.place(b.now, msg, bound, choices); err != nil {
		return nil, err
	}
	partition := forwarding.Partition{Topic: msg.Topic, ID: msg.Partition}
	if bound && b.topic.distrusts(partition.ID) {
		return nil, partitionOutage(partition, errParked)
	}
	if r := b.runs[partition]; r != nil {
		return r, nil
	}
	if slices.Contains(b.led, partition.ID) {
		if leader := b.producer.client.knownLeader(partition.Topic, partition.ID); leader != nil {
			b.runs[partition] = &run{leader: leader.Addr()}
			return b.runs[partition], nil
		}
	}
	return nil, partitionOutage(partition, sarama.ErrLeaderNotAvailable)
}

// report says which of n entries are stored, and tells the topics how their partitions did.
func (b *batch) report(ctx context.Context, n int) []bool {
	sent := make([]bool, n)
	for partition, r := range b.runs {
		for _, record := range r.records[:r.stored] {
			sent[record.entry] = true
		}
		switch t := b.producer.topic(partition.Topic); {
		case r.err != nil:
			b.err = cmp.Or(b.err, fmt.Errorf("partition %d: %w", partition.ID, r.err))
			if ofPartition(r.err) && !errors.Is(r.err, context.Cause(ctx)) {
				t.shun(time.Now(), partition.ID, r.err, nil)
			}
		case r.stored > 0:
			t.trust(partition.ID)
		}
	}
	return sent
}
