package forwarder

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/batching"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/subscriber"
)

// source is the subscriber that a Router sees. It runs the resumer for as long as the
// subscription lasts.
type source struct {
	subscriber *subscriber.Subscriber
	resumer    *resumer
	running    chan struct{}
	batching   wire.Batching

	mu   sync.Mutex
	stop func() // ends the resumer and waits for it; nil before Subscribe
}

func newSource(sub *subscriber.Subscriber, r *resumer) *source {
	return &source{subscriber: sub, resumer: r, running: make(chan struct{})}
}

func (s *source) String() string { return "subscriber.Subscriber" }

func (s *source) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stop != nil {
		return nil, errors.New("a Forwarder runs only once: make another with New")
	}
	messages, err := s.subscriber.Subscribe(batching.With(ctx, s.batching), topic)
	if err != nil {
		return nil, err
	}
	if err := s.resumer.prepare(ctx); err != nil {
		return nil, errors.Join(err, s.subscriber.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	var resuming sync.WaitGroup
	resuming.Go(func() { s.resumer.run(ctx) })
	s.stop = func() {
		cancel()
		resuming.Wait()
	}
	close(s.running)
	return messages, nil
}

func (s *source) Close() error {
	err := s.subscriber.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stop != nil {
		s.stop()
	}
	return err
}
