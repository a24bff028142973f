package inboxmw

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// claimBatch writes the records of a batch's messages in one statement, and hides from the
// handler those that are duplicates, of earlier messages or of each other.
func (m *middleware) claimBatch(ctx context.Context, r *run, b *handling.Batch) error {
	consumer, err := m.consumer(message.HandlerNameFromCtx(ctx))
	if err != nil {
		return err
	}
	idOf, refusals := map[*handling.Delivery]string{}, map[*handling.Delivery]error{}
	for _, d := range b.Visible() {
		if idOf[d], err = m.id(d.Message); err != nil {
			refusals[d] = err
		}
	}
	b.LeaveOut(func(d *handling.Delivery) bool { return refusals[d] != nil })

	var (
		ids        []string
		duplicates []*handling.Delivery
	)
	first := make(map[string]*handling.Delivery, len(idOf))
	for _, d := range b.Visible() {
		switch id := idOf[d]; {
		case refusals[d] != nil: // it is alone
			return refusals[d]
		case first[id] != nil:
			duplicates = append(duplicates, d)
		default:
			first[id], ids = d, append(ids, id)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	tx, err := r.Tx(ctx)
	if err != nil {
		return err
	}
	known, err := m.store.RecordAll(ctx, tx.Conn(), consumer, ids)
	if err != nil {
		return fmt.Errorf("inboxmw: record the batch's messages: %w", err)
	}
	for _, id := range known {
		duplicates = append(duplicates, first[id])
	}
	b.Recorded(duplicates)
	return nil
}
