package handling

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

var (
	errSkipped     = errors.New("middleware acked a batch whose handler had not returned: InstantAck and filters cannot be used with batches")
	errUncommitted = errors.New("middleware acked a batch whose transaction had rolled back")
	errRegrouped   = errors.New("a message has left the batch since its inbox record was written")
)

// Batch is the messages that travel through a Router as one, the carrier. Each has a Delivery
// of its own. Their fates follow from what is recorded here, and not from the carrier's Ack alone:
// middleware that knows nothing of batches must not be able to drop one.
type Batch struct {
	all    []*Delivery // each lane's together, and in order
	serial bool

	mu    sync.Mutex
	live  []*Delivery // all, but for those that were left out
	alone map[*Delivery]bool
	known map[*Delivery]bool // to the inbox
	last  call
	// recorded is how many were live when the inbox took their records, or 0.
	recorded int
	// uncommitted means that what the handler has done stands or falls with a transaction that has not committed.
	uncommitted bool
}

// call is how the latest call of the handler ended.
type call struct {
	returned bool
	err      error // as the handler returned it
	whole    error
	failures map[*Delivery]error
}

// NewBatch takes deliveries that have their messages.
func NewBatch(members []*Delivery, serial bool) *Batch {
	return &Batch{all: members, live: members, serial: serial, alone: map[*Delivery]bool{}, known: map[*Delivery]bool{}}
}

// Members lists the deliveries that take part in the run. The list must not be changed.
func (b *Batch) Members() []*Delivery {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.live
}

// sameLane reports whether the member at i follows the one before it in a lane.
func (b *Batch) sameLane(members []*Delivery, i int) bool {
	return i > 0 && (b.serial || (members[i].Row.Key != "" && members[i].Row.Key == members[i-1].Row.Key))
}

// LeaveOut takes members out of a batch of several, before its handler is called. Each runs
// again alone, and the rest of its lane behind it.
func (b *Batch) LeaveOut(alone func(*Delivery) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.all) == 1 || !slices.ContainsFunc(b.live, alone) {
		return
	}
	var kept []*Delivery
	out := false
	for i, d := range b.live {
		out = out && b.sameLane(b.live, i)
		if alone(d) {
			out, b.alone[d] = true, true
		}
		if !out {
			kept = append(kept, d)
		}
	}
	b.live = kept
}

// Begin is Delivery.Begin for a batch. A last attempt runs alone, so that no other message's
// failure can make it run twice. The verdict is for the only member.
func (b *Batch) Begin(ctx context.Context, limit func(*Delivery) int) *Verdict {
	if len(b.all) == 1 {
		return b.all[0].Begin(ctx, limit(b.all[0]))
	}
	b.LeaveOut(func(d *Delivery) bool { return d.isLast(limit(d)) })
	return nil
}

// Recorded notes that the inbox has a record of each member, and keeps the duplicates from the
// handler. They share the fate of the rest.
func (b *Batch) Recorded(duplicates []*Delivery) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.recorded = max(b.recorded, len(b.live))
	for _, d := range duplicates {
		b.known[d] = true
	}
}

// Reset forgets an earlier transaction, and the call in it.
func (b *Batch) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.known)
	b.recorded, b.uncommitted, b.last = 0, false, call{}
}

// SetUncommitted notes that the handler's transaction has begun, or with false, committed.
func (b *Batch) SetUncommitted(uncommitted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.uncommitted = uncommitted
}

// Visible lists the members that the handler is to get.
func (b *Batch) Visible() []*Delivery {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.known) == 0 {
		return b.live
	}
	return slices.DeleteFunc(slices.Clone(b.live), func(d *Delivery) bool { return b.known[d] })
}

// Call gives the handler the visible members, if there are any, and records how that ends. ctx is the carrier's.
func (b *Batch) Call(ctx context.Context, handler func(members []*Delivery) error) error {
	b.record(call{})
	select {
	case <-From(ctx).Message.Acked(): // the worker has moved on
		return errSkipped
	default:
	}
	var err error
	members := b.Visible()
	if b.regrouped() { // a commit would make a duplicate of the message that has left
		err = errRegrouped
	} else if len(members) > 0 {
		err = handler(members)
	}
	c, err := judgeCall(members, err)
	if _, own := TxFrom(ctx).(*begun); own { // of the user's middleware, which rolls it back on an error
		b.SetUncommitted(err != nil)
	}
	c.err = err
	b.record(c)
	return err
}

// Hidden is for whoever gets no error from inner middleware. It returns what that has kept back, if anything.
func (b *Batch) Hidden() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.last.returned {
		return errSkipped
	}
	return b.last.err
}

func (b *Batch) regrouped() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.live) < b.recorded
}

func (b *Batch) record(c call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last = c
}

func judgeCall(members []*Delivery, err error) (call, error) {
	named, only := Named(err)
	if !only {
		return call{returned: true, whole: err}, err
	}
	c := call{returned: true, failures: map[*Delivery]error{}}
	for i, failure := range named {
		if i < 0 || i >= len(members) {
			err = fmt.Errorf("the handler failed the message at index %d, in a batch of %d", i, len(members))
			return call{returned: true, whole: err}, err
		}
		if failure != nil {
			c.failures[members[i]] = Recover(func() error { return failure })
		}
	}
	if len(c.failures) == 0 {
		return c, nil
	}
	return c, err
}

// Fail notes the error that middleware has made of the call. Unless that still names single
// messages, it is the whole batch's.
func (b *Batch) Fail(err error) {
	if err == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, partial := errors.AsType[Failures](err); !partial || len(b.last.failures) == 0 {
		b.last.whole, b.last.failures = err, nil
	}
}

// FailedWhole reports whether the call has failed, and not for single messages.
func (b *Batch) FailedWhole() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.last.whole != nil && len(b.live) >= b.recorded
}

// BatchOf returns the batch that a message carries, or nil.
func BatchOf(msg *message.Message) *Batch {
	// Others may be made with its context, and middleware may copy it.
	if d := From(msg.Context()); d != nil && d.Batch != nil && d.Message.UUID == msg.UUID {
		return d.Batch
	}
	return nil
}
