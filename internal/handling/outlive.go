package handling

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/wire"
)

const outliveTime = 30 * time.Second

// ForPublish returns the context under which to publish a message that carries ctx.
//
// Watermill's Timeout leaves a cancelled context on a message, and an early Ack cancels one. What
// a Router or its middleware publishes after that must still be sent. But a run that the
// subscriber has called off, or a send that the forwarder has, stays so.
func ForPublish(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() == nil || message.HandlerNameFromCtx(ctx) == "" {
		return ctx, func() {}
	}
	d := From(ctx)
	if _, forwarded := wire.OriginFrom(ctx); (d == nil && forwarded) || (d != nil && d.calledOff()) {
		return ctx, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), outliveTime)
}

func (d *Delivery) calledOff() bool {
	cause := context.Cause(d.Context)
	return errors.Is(cause, ErrLeaseLost) || errors.Is(cause, ErrShutdown) || errors.Is(cause, ErrTimeout) || d.Cancelled()
}
