package endpoints

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/posting"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	// One event may have this many endpoints, whose copies may have this many bytes together.
	maxEndpoints = 100_000
	maxCopies    = 1 << 30

	fanOutBatch       = 50
	fanOutConcurrency = 8
	// statementBytes bounds the rows of one statement, counting rowBytes for each besides its texts.
	statementBytes = 1 << 20
	rowBytes       = 128
)

// runFanOut has a Router of its own, since one that ran the deliveries too would log each customer's failure.
func (s *Sender) runFanOut(ctx context.Context) error {
	c := &s.config
	events, err := subscriber.New(s.pool, subscriber.Config{
		Schema: c.Schema, ConsumerGroup: wire.EndpointQueue, Concurrency: fanOutConcurrency, StartAtNewest: c.StartAtNewest,
		MaxAttempts: retrymw.Unlimited, Backoff: retrymw.Exponential(time.Second, time.Minute),
		Lease: c.Lease, ShutdownGrace: c.ShutdownGrace, PollInterval: c.PollInterval, NoNotify: c.NoNotify, ListenPool: c.ListenPool,
	}, s.logger)
	if err != nil {
		return err
	}
	retries, err := retrymw.New(retrymw.Config{})
	if err != nil {
		return err
	}
	transactions, err := inboxmw.New(s.pool, inboxmw.Config{Schema: c.Schema, NoDedup: true})
	if err != nil {
		return err
	}
	// The subscriber keeps the shutdown's deadline.
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: time.Second}, s.logger)
	if err != nil {
		return err
	}
	router.AddMiddleware(retries, transactions)
	if _, err := events.AddBatchHandler(router, wire.EndpointQueue, "*", outbox.Batch{Size: fanOutBatch}, s.fanOut); err != nil {
		return err
	}
	s.events.Store(events)
	return cmp.Or(router.Run(ctx), events.Close())
}

// parcel is an event and those who get it.
type parcel struct {
	head      posting.Head
	envelope  []byte
	endpoints []string
}

// fanOut stores the deliveries of some events in the transaction of their acks. It lists first, so that
// the transaction holds no connection while the application waits for one.
func (s *Sender) fanOut(ctx context.Context, events []*message.Message) error {
	var parcels []parcel
	for _, event := range events {
		p, err := s.pack(event)
		if err != nil {
			return err // the batch runs again in halves, until this event fails alone
		}
		if len(p.endpoints) > 0 {
			parcels = append(parcels, p)
		}
	}
	if len(parcels) == 0 {
		return nil
	}
	tx, err := outbox.Tx(ctx)
	if err != nil {
		return err
	}
	return s.append(ctx, store.Pgx(tx), parcels)
}

func (s *Sender) pack(event *message.Message) (p parcel, err error) {
	d, _ := outbox.DeliveryFrom(event.Context())
	metadata := map[string]string{}
	for _, name := range s.config.Metadata {
		if value, ok := event.Metadata[name]; ok {
			metadata[name] = value
		}
	}
	p.head = posting.NewHead(event.UUID, d.Topic, d.Key, metadata, d.PublishedAt)

	listed, err := s.config.List(outbox.WithoutTx(event.Context()), d.Topic, event)
	if err != nil {
		return p, fmt.Errorf("endpoints: list the event's endpoints: %w", err)
	} else if len(listed) == 0 {
		return p, nil
	}
	if p.head.MessageID == "" {
		p.head.MessageID = watermill.NewUUID()
	}
	if p.envelope, err = p.head.Envelope(event.Payload); err == nil {
		p.endpoints, err = distinct(listed, len(p.envelope))
	}
	if err != nil {
		return p, outbox.Permanent(fmt.Errorf("endpoints: %w", err))
	}
	return p, nil
}

// distinct checks what Config.List returned, and leaves out repeats.
func distinct(listed []string, envelopeBytes int) ([]string, error) {
	if len(listed) > maxEndpoints {
		return nil, fmt.Errorf("the event has %d endpoints, over the limit of %d", len(listed), maxEndpoints)
	}
	for _, id := range listed {
		if err := checkID(id); err != nil {
			return nil, err
		}
	}
	ids := slices.Compact(slices.Sorted(slices.Values(listed)))
	if envelopeBytes > maxCopies/len(ids) {
		return nil, fmt.Errorf("the event has %d bytes for each of %d endpoints, over the limit of 1 GiB in all", envelopeBytes, len(ids))
	}
	return ids, nil
}

func (s *Sender) append(ctx context.Context, conn store.Conn, parcels []parcel) error {
	var (
		rows []store.Outgoing
		size int
	)
	flush := func() error {
		err := s.store.Append(ctx, conn, s.delivery.Topic(), rows, store.AppendOptions{Notify: !s.config.NoNotify})
		rows, size = rows[:0], 0
		return err
	}
	for _, p := range parcels {
		for _, id := range p.endpoints {
			if size >= statementBytes {
				if err := flush(); err != nil {
					return err
				}
			}
			row, err := newDelivery(keyOf(id, p.head), label{Endpoint: id}, p.head, p.envelope)
			if err != nil {
				return err
			}
			rows, size = append(rows, row), size+rowBytes+len(row.Key)+len(row.Metadata)+len(row.Payload)
		}
	}
	return flush()
}
