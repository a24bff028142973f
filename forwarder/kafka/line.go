package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// line sends through a producer that it makes on demand, and replaces only when the cluster
// cannot be reached. What answers next may be a new cluster, in which the id is another's.
type line struct {
	connect func() (*producer, error)

	mu      sync.Mutex
	current *connection
	closed  bool
	closing sync.WaitGroup
}

type connection struct {
	ready    chan struct{} // closed once producer and err are set
	producer *producer
	err      error
	users    sync.WaitGroup
}

// use calls send with the producer, which is not closed before that returns.
func (l *line) use(ctx context.Context, send func(*producer) error) error {
	c, err := l.join()
	if err != nil {
		return &forwarding.OutageError{Err: err}
	}
	defer c.users.Done()

	select {
	case <-c.ready:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return &forwarding.OutageError{Err: context.Cause(ctx)}
	}
	if c.err != nil {
		err = &forwarding.OutageError{Err: fmt.Errorf("not connected: %w", c.err)}
	} else {
		err = send(c.producer)
	}
	if ofCluster(err) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.retire(c)
	}
	return err
}

// join returns the current connection, with the caller counted among its users.
func (l *line) join() (*connection, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, errors.New("the publisher is closed")
	}
	if l.current == nil {
		c := &connection{ready: make(chan struct{})}
		go func() {
			defer close(c.ready)
			c.producer, c.err = l.connect()
		}()
		l.current = c
	}
	l.current.users.Add(1)
	return l.current, nil
}

// retire closes c once its users are done, unless it is retired already. The caller
// holds l.mu.
func (l *line) retire(c *connection) {
	if c == nil || c != l.current {
		return
	}
	l.current = nil
	l.closing.Go(func() {
		<-c.ready
		c.users.Wait()
		if c.err == nil {
			c.producer.close()
		}
	})
}

func (l *line) close() {
	l.mu.Lock()
	l.closed = true
	l.retire(l.current)
	l.mu.Unlock()
	l.closing.Wait()
}
