// Package handling holds what a message's context carries, since Watermill gives a
// subscriber, middleware and a publisher nothing else in common: the transaction to
// publish in, and the Delivery, in which middleware reads the facts and leaves its verdict.
package handling

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/problem"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// Source is the subscription that a delivery comes from.
type Source struct {
	Store   *store.Store
	Group   string
	Pattern string
	// Home is the database of the subscription.
	Home *Home
	// MaxAttempts and Backoff are the subscriber's policy for a bare Nack. Middleware
	// falls back on them. A negative MaxAttempts is unlimited.
	MaxAttempts int
	Backoff     func(attempt int) time.Duration
	// Mark stores that a run begins under a limit, and returns the attempts spent before it. It
	// is nil for a temporary subscription, which a crash ends.
	Mark func(ctx context.Context, fence store.Fence, limit int) (int, error)
	// Use lends a connection for which no handler's transaction competes.
	Use func(context.Context, func(context.Context, *pgxpool.Pool) error) error
	// Stopping is closed when the subscription begins to shut down.
	Stopping <-chan struct{}
	Logger   watermill.LoggerAdapter
	// Transactions says why handlers cannot begin theirs.
	Transactions problem.Latest
}

// Delivery is one run of one message.
type Delivery struct {
	Source *Source
	// Context is the message's as it was handed out. Middleware may put another on it.
	Context context.Context
	// Message is the one that was handed out. Others may be made with its context.
	Message *message.Message
	// Row is the message as stored. It must not be changed.
	Row   *wire.Claimed
	Fence store.Fence
	// Queued is the time from the message's publish, or due time, to this run.
	Queued time.Duration
	// Batch is set if Message only carries others. Row then has what they share, and Fence their latest claim.
	Batch *Batch

	// CommittedBy numbers the handler whose transaction has committed the ack, or is 0.
	CommittedBy atomic.Uint64

	pass    atomic.Pointer[pass]
	verdict atomic.Pointer[Verdict]
	remark  atomic.Pointer[wire.Remark]
	policy  atomic.Pointer[Policy]

	markedUnder atomic.Int64 // the limit of the last mark, or 0
	refunded    atomic.Int64 // attempts, of those in Row

	cancel    atomic.Pointer[context.CancelCauseFunc]
	cancelled atomic.Bool
}

// Unpack makes the Message, which has yet to get its context.
func (d *Delivery) Unpack() error {
	if d.Row.Missing {
		return fmt.Errorf("message %d is no longer in the log", d.Row.ID)
	}
	msg := message.NewMessage(d.Row.UUID, d.Row.Payload)
	if d.Row.Metadata != nil {
		if err := json.Unmarshal(d.Row.Metadata, &msg.Metadata); err != nil {
			return fmt.Errorf("the stored metadata is not an object of strings: %w", err)
		}
	}
	if msg.Metadata == nil { // stored as null
		msg.Metadata = message.Metadata{}
	}
	if d.Row.Key != "" {
		msg.Metadata.Set(wire.KeyEntry, d.Row.Key)
	}
	d.Message = msg
	return nil
}

// BatchIDs lists the messages whose acks a carrier's transaction commits. It is nil for any other delivery.
func (d *Delivery) BatchIDs() []int64 {
	if d.Batch == nil {
		return nil
	}
	members := d.Batch.Members()
	ids := make([]int64, len(members))
	for i, member := range members {
		ids[i] = member.Row.ID
	}
	return ids
}

// Policy is how often, and how soon, a handler's failed messages run again.
type Policy struct {
	MaxAttempts int
	Backoff     func(attempt int) time.Duration
}

// SetPolicy tells the subscriber how to judge this run if it must do so without the handler.
func (d *Delivery) SetPolicy(p *Policy) { d.policy.Store(p) }

// Policy returns the policy that middleware has set, or else the subscriber's.
func (d *Delivery) Policy() Policy {
	if p := d.policy.Load(); p != nil {
		return *p
	}
	return Policy{MaxAttempts: d.Source.MaxAttempts, Backoff: d.Source.Backoff}
}

// Cancellable returns the context for a job's run, which Cancel ends.
func (d *Delivery) Cancellable(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	d.cancel.Store(&cancel)
	if d.Cancelled() {
		cancel(ErrCancelled)
	}
	return ctx
}

// Cancel tells a job's run that the job was cancelled, and reports whether that is news.
func (d *Delivery) Cancel() bool {
	news := !d.cancelled.Swap(true)
	if d.Batch != nil {
		if members := d.Batch.Members(); len(members) == 1 {
			members[0].Cancel()
		}
	}
	if cancel := d.cancel.Load(); cancel != nil {
		(*cancel)(ErrCancelled)
	}
	return news
}

// Cancelled reports whether Cancel was called.
func (d *Delivery) Cancelled() bool { return d.cancelled.Load() }

// LogFields name the run in the log.
func (d *Delivery) LogFields() watermill.LogFields {
	fields := watermill.LogFields{"topic": d.Row.Topic, "message_uuid": d.Row.UUID, "message_id": d.Row.ID, "attempt": d.Attempt(), "key": d.Row.Key}
	if path, isJob := strings.CutPrefix(d.Row.Topic, wire.JobPrefix); isJob {
		fields["queue"], fields["job"], _ = strings.Cut(path, "/")
	}
	return fields
}

// Verdict says what a Nack means.
type Verdict = wire.Failure

// SetVerdict records what the coming Nack means. An Ack ignores it.
func (d *Delivery) SetVerdict(v Verdict) { d.verdict.Store(&v) }

// Verdict returns the last verdict set, or nil.
func (d *Delivery) Verdict() *Verdict { return d.verdict.Load() }

// SetRemark records what the run says besides its Ack or Nack. A batch's messages have none.
func (d *Delivery) SetRemark(r *wire.Remark) { d.remark.Store(r) }

// Remark returns the last remark set, or nil.
func (d *Delivery) Remark() *wire.Remark { return d.remark.Load() }

// Stopping reports whether the subscription is shutting down.
func (d *Delivery) Stopping() bool {
	select {
	case <-d.Source.Stopping:
		return true
	default:
		return false
	}
}

type deliveryKey struct{}

// With returns a context that carries the delivery.
func With(ctx context.Context, d *Delivery) context.Context {
	return context.WithValue(ctx, deliveryKey{}, d)
}

// From returns the delivery that ctx carries, or nil for a message that came from
// another subscriber.
func From(ctx context.Context) *Delivery {
	d, _ := ctx.Value(deliveryKey{}).(*Delivery)
	return d
}
