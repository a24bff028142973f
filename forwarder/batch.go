package forwarder

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/batching"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// A batch is only a short cut to a destination that is well. What it does not get there runs again
// alone, and only such a send says whose fault a failure is.

const (
	batchSize  = 500
	batchBytes = 1 << 20
)

// batching says which topics go in batches: those whose publisher takes them, unless middleware
// expects to see each message.
func (f *Forwarder) batching() wire.Batching {
	senders := f.source.resumer.senders
	size := batchSize
	if f.config.Subscriber.Serial { // a batch keeps the order of each key, and no more
		return wire.Batching{}
	}
	if len(senders) > 1 { // however many batches hang, the other destinations have room
		size = min(size, cmp.Or(f.config.Subscriber.Prefetch, batching.DefaultPrefetch)/f.source.resumer.config.Concurrency)
	}
	rules := map[*sender]*wire.BatchRule{}
	for _, s := range senders {
		if s.batcher != nil && len(s.Middleware)+len(f.config.Middleware) == 0 && size > 1 {
			rules[s] = &wire.BatchRule{Size: size, Bytes: batchBytes, ByTopic: strings.Contains(s.Topic, wire.Placeholder)}
		}
	}
	if len(rules) == 0 {
		return wire.Batching{}
	}
	return wire.Batching{RuleOf: func(topic string) *wire.BatchRule {
		r, _ := f.routeOf(topic)
		return rules[r.to]
	}}
}

func (f *Forwarder) forwardBatch(ctx context.Context, b *handling.Batch) error {
	r, _ := f.routeOf(b.Members()[0].Row.Topic)
	b.LeaveOut(func(d *handling.Delivery) bool { return r.to.health.hasFailed(d.Row.ID) })
	return b.Call(ctx, func(members []*handling.Delivery) error {
		if d := members[0]; len(members) == 1 {
			d.Message.SetContext(handling.With(ctx, d))
			return f.forward(d.Message)
		}
		var (
			sent []bool
			err  error
		)
		release, free := f.holdLanes(members)
		defer release()
		if free {
			sent, err = r.to.sendBatch(ctx, members)
		}
		rest := outbox.BatchErrors{}
		for i := range members {
			if i >= len(sent) || !sent[i] {
				rest[i] = handling.ErrAlone
			}
		}
		return cmp.Or[error](err, rest)
	})
}

// holdLanes is inOrder for a batch.
func (f *Forwarder) holdLanes(members []*handling.Delivery) (release func(), free bool) {
	var lanes []string
	release = func() {
		for _, lane := range lanes {
			f.sending.Delete(lane)
		}
	}
	for _, d := range members {
		lane := d.Row.Key
		if lane == "" || (len(lanes) > 0 && lanes[len(lanes)-1] == lane) {
			continue
		}
		if _, busy := f.sending.LoadOrStore(lane, struct{}{}); busy {
			return release, false
		}
		lanes = append(lanes, lane)
	}
	return release, true
}

// sendBatch reports which messages the destination has. It fails only if the run has been called off.
func (s *sender) sendBatch(ctx context.Context, members []*handling.Delivery) ([]bool, error) {
	first, topic := members[0], s.topicFor(members[0])
	if !s.health.isWell(topic) {
		return nil, nil
	}
	switch err := s.slots.acquire(ctx, first.Row.ID, first.Source.Stopping); {
	case errors.Is(err, errStalled), errors.Is(err, errBusy):
		return nil, nil
	case err != nil:
		return nil, err
	}
	began := time.Now()
	defer s.slots.release(began, len(members))
	if ctx.Err() != nil {
		return nil, context.Cause(ctx) // the keys may be another worker's by now
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()

	entries := make([]forwarding.Entry, len(members))
	for i, d := range members {
		s.slots.wasResumed(d.Row.ID)
		entries[i] = forwarding.Entry{UUID: d.Row.UUID, Key: d.Row.Key, Payload: d.Row.Payload}
		if d.Row.Metadata != nil || s.KeyMetadata != "" {
			entries[i].Metadata = s.metadataFor(d.Message, d)
		}
	}
	sent, err := s.batcher(ctx, topic, entries)
	if err != nil {
		s.logger.Info("A batch was not sent whole; the rest goes one by one", watermill.LogFields{"destination_topic": topic, "error": err.Error()})
	}
	if accepted := len(slices.DeleteFunc(slices.Clone(sent), func(ok bool) bool { return !ok })); accepted > 0 {
		s.health.acceptedBatch(began, accepted)
	}
	return sent, nil
}

// isWell reports whether nothing keeps a topic's messages from being sent.
func (h *health) isWell(topic string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for partition, c := range h.partitions {
		if c.open && partition.Topic == topic {
			return false
		}
	}
	return !h.whole.open && (h.topics[topic] == nil || !h.topics[topic].open)
}

func (h *health) hasFailed(id int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failed[id].times > 0
}

// acceptedBatch is succeeded for messages that had not failed, and were no probes.
func (h *health) acceptedBatch(began time.Time, messages int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.provenAt = later(h.provenAt, began)
	h.accepted += messages
	h.whole.succeeded(false)
}
