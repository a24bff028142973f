package inboxmw

import (
	"context"
	"errors"
	"fmt"

	"github.com/watermill-outbox/outbox/internal/handling"
)

var (
	errOtherMessage = errors.New("inboxmw: with NoDedup, writes happen once only for the message that the subscriber handed out, " +
		"and this is another with its context: pass on the original, or keep records")
	errSecondHandler = errors.New("inboxmw: the message's ack has committed with another function's transaction: " +
		"put the middleware around both, or give each a Router handler and a consumer group")
)

// findDelivery returns the delivery whose ack is to commit with the transaction, or nil.
// Only one transaction can carry an ack: a second would look like a retry of the first.
func (r *run) findDelivery(ctx context.Context, recorded bool) (*handling.Delivery, error) {
	d := handling.From(r.ctx)
	other := d != nil && d.Message != r.msg && r.batch == nil
	if d == nil || (other && recorded) {
		return nil, nil
	}
	home := r.middleware.database.home
	same, err := home.Same(ctx, d.Source.Home)
	for errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && r.ctx.Err() == nil {
		same, err = home.Same(ctx, d.Source.Home) // a busy pool is a reason to wait, not to spend an attempt
	}
	switch by := d.CommittedBy.Load(); {
	case err != nil:
		return nil, fmt.Errorf("inboxmw: %w", err)
	case !same:
		return nil, nil
	case other:
		return nil, errOtherMessage
	case by != 0 && by != r.handler.id:
		return nil, errSecondHandler
	}
	return d, nil
}

// alreadyCommitted recognises a commit whose reply was lost, whether in this run or in
// an earlier one that middleware is now retrying.
func (r *run) alreadyCommitted() bool {
	if r.fenced == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), cleanupTimeout)
	defer cancel()
	committed, _ := r.fenced.Source.Store.DeliveriesCommitted(ctx, r.middleware.database.home.Conn, r.fenced.Fence, r.fenced.BatchIDs())
	return committed
}
