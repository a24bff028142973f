package endpoints

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/posting"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/jobs"
)

// Test sends a made-up event to one endpoint, even one that is disabled or down, and returns the delivery once it
// has ended. It has one attempt, shows in the log, and does not count for or against the endpoint.
//
// Any Sender that runs makes the request. If none does, Test waits until ctx ends, and the event is sent later.
// A request that fails is no error of Test: see the delivery's State.
func (s *Sender) Test(ctx context.Context, endpoint, topic string, payload []byte) (Delivery, error) {
	delivery, err := s.test(ctx, endpoint, topic, payload)
	if err != nil {
		return Delivery{}, fmt.Errorf("endpoints: send a test event: %w", err)
	}
	return delivery, nil
}

func (s *Sender) test(ctx context.Context, endpoint, topic string, payload []byte) (Delivery, error) {
	uuid := watermill.NewUUID()
	if err := s.enqueueTest(ctx, endpoint, posting.NewHead(uuid, topic, "", map[string]string{}, time.Now()), payload); err != nil {
		return Delivery{}, err
	}
	status, err := s.delivery.Wait(ctx, s.pub, jobs.Ref{UUID: uuid})
	if err != nil {
		return Delivery{}, err
	} else if status.State == jobs.Dead { // for a reason of our side
		return Delivery{}, errors.New(status.Error)
	}
	for page := (Page{Size: 1}); ; {
		tests, err := s.read(ctx, testKey(endpoint), page)
		if err != nil {
			return Delivery{}, err
		} else if len(tests) == 0 {
			return Delivery{}, ErrNotFound
		}
		for _, d := range tests {
			if d.EventID == uuid {
				return d, nil
			}
		}
		page = Page{Before: tests[len(tests)-1].ID}
	}
}

func (s *Sender) enqueueTest(ctx context.Context, endpoint string, head posting.Head, payload []byte) error {
	if err := errors.Join(checkID(endpoint), wire.CheckText("the topic", head.Name, wire.MaxTopic)); err != nil {
		return err
	} else if len(payload) > wire.MaxPayload {
		return fmt.Errorf("the payload has %d bytes, over the limit of %d", len(payload), wire.MaxPayload)
	}
	envelope, err := head.Envelope(payload)
	if err != nil {
		return err
	}
	row, err := newDelivery(testKey(endpoint), label{TestOf: endpoint}, head, envelope)
	if err != nil {
		return err
	}
	row.MaxAttempts = 1
	return s.store.Append(ctx, store.Pgx(s.pool), s.delivery.Topic(), []store.Outgoing{row}, store.AppendOptions{Notify: !s.config.NoNotify})
}
