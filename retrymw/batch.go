package retrymw

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// handleBatch is handle for a run whose message carries a batch. Each message in it gets its
// own verdict and hook, once it has succeeded or its failure is known to be its own.
func (r *run) handleBatch(h message.HandlerFunc, b *handling.Batch) ([]*message.Message, error) {
	policy := &handling.Policy{MaxAttempts: r.maxAttempts(), Backoff: r.backoff}
	if verdict := b.Begin(r.ctx, func(d *handling.Delivery) int { return d.Limit(policy.MaxAttempts) }); verdict != nil {
		return nil, r.failBatch(b, r.member(b.Members()[0]).fail(errors.New(verdict.Error), *verdict))
	}
	members := b.Members()
	if len(members) == 0 {
		return nil, b.Call(r.ctx, nil)
	}
	for _, d := range members {
		d.SetPolicy(policy)
	}
	began := time.Now()
	produced, err := recovering(h, r.msg)
	r.took = time.Since(began)
	if err == nil {
		err = b.Hidden()
	}
	b.Fail(err)

	inner, nested := errors.AsType[*judged](err)
	nested = nested && inner.delivery == r.delivery
	lost := errors.Is(context.Cause(r.ctx), handling.ErrLeaseLost)
	loud := false // something has failed that the Router should log
	// Inside the middleware that gives the transaction, a success has yet to commit.
	for _, f := range b.Fates(err, r.delivery.CommittedBy.Load() != 0 || (err == nil && handling.TxFrom(r.ctx) != nil)) {
		switch {
		case f.Done:
			if hook := r.config.Hooks.Delivered; hook != nil {
				r.member(f.Delivery).notify(hook, Event{})
			}
		case f.Err != nil:
			failure := f.Err
			if verdict := f.Verdict(); nested && verdict != nil {
				failure = &judged{error: failure, delivery: f.Delivery, verdict: *verdict}
			}
			loud = !errors.Is(r.member(f.Delivery).failed(failure), context.Canceled) || loud
			err = cmp.Or(err, f.Err)
		case f.Seen && lost:
			_ = r.member(f.Delivery).failed(handling.ErrLeaseLost)
		case f.Most > 0 && f.Seen && b.FailedWhole():
			loud = true
		}
	}
	if err == nil {
		return produced, nil
	}
	return nil, &judged{error: err, delivery: r.delivery, verdict: handling.Verdict{Spend: loud}}
}

// failBatch ends the run of a batch whose only message has its verdict.
func (r *run) failBatch(b *handling.Batch, err error) error {
	b.Fail(err)
	return &judged{error: err, delivery: r.delivery, verdict: *b.Members()[0].Verdict()}
}

func (r *run) member(d *handling.Delivery) *run {
	return &run{config: r.config, ctx: handling.With(r.ctx, d), delivery: d, msg: d.Message, took: r.took}
}
