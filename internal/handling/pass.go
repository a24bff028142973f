package handling

import (
	"context"
	"time"
)

// pass is a delivery's way through the middleware that gives its handler a transaction.
// An Ack that the handler makes itself must not count before that has committed.
type pass struct {
	done chan struct{}
	err  error
}

// HoldAck makes an Ack wait until release is called. If the message is acked by then, an
// error given to release takes the Ack's place.
func (d *Delivery) HoldAck() (release func(error)) {
	p := &pass{done: make(chan struct{})}
	d.pass.Store(p)
	return func(err error) {
		select {
		case <-d.Message.Acked():
			p.err = err
		default: // outer middleware may yet turn the error into an Ack
		}
		close(p.done)
	}
}

// ConfirmAck returns nil if the message's Ack stands. Once ctx has ended, it waits for the
// handler only for grace.
func (d *Delivery) ConfirmAck(ctx context.Context, grace time.Duration) error {
	p := d.pass.Load()
	if p == nil {
		return nil
	}
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
	}
	select {
	case <-p.done:
		return p.err
	case <-time.After(grace):
		return context.Cause(ctx)
	}
}
