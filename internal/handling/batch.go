package handling

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// ErrAlone, among Failures, asks for a message to run again by itself, with no attempt spent.
var ErrAlone = errors.New("it must run alone")

var (
	errSkipped     = errors.New("middleware acked a batch whose handler had not returned")
	errUncommitted = errors.New("middleware acked a batch whose transaction had rolled back")
)

// Failures is the error by which a batch's handler fails single messages, by their indexes.
type Failures map[int]error

func (f Failures) Error() string {
	failed := slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(i int) bool { return f[i] == nil })
	if len(failed) == 0 {
		return "no message of the batch failed"
	}
	return fmt.Sprintf("%d of the batch failed, first the one at index %d: %v", len(failed), failed[0], f[failed[0]])
}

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
}

// call is how the latest call of the handler ended.
type call struct {
	returned bool
	whole    error
	failures map[*Delivery]error
	undone   bool // its transaction rolled back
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

// Hide keeps duplicates from the handler. They share the fate of the rest.
func (b *Batch) Hide(duplicates []*Delivery) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, d := range duplicates {
		b.known[d] = true
	}
}

// Reveal undoes Hide, for another transaction.
func (b *Batch) Reveal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.known)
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

// Call gives the handler the visible members, if there are any, and records how that ends.
func (b *Batch) Call(handler func(members []*Delivery) error) error {
	b.record(call{})
	members := b.Visible()
	var err error
	if len(members) > 0 {
		err = handler(members)
	}
	c, err := judgeCall(members, err)
	b.record(c)
	return err
}

func (b *Batch) record(c call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last = c
}

func judgeCall(members []*Delivery, err error) (call, error) {
	named, partial := errors.AsType[Failures](err)
	if err != nil && !partial {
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
	return b.last.whole != nil
}

// Undo notes that the handler's transaction has rolled back.
func (b *Batch) Undo() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last.undone = true
}

// Fate is what becomes of a member. With neither Done nor Err, it runs again and spends no attempt.
type Fate struct {
	*Delivery
	Done bool
	Err  error
	// Most, if set, bounds the size of its next batch.
	Most int
	// Seen means that it was in the run.
	Seen bool
}

// Fates has an entry for each message that the batch was made with. err is how its carrier's run ended.
// A batch that fails as a whole runs again in halves, until the culprit fails alone.
func (b *Batch) Fates(err error, committed bool) []Fate {
	b.mu.Lock()
	defer b.mu.Unlock()
	whole := b.wholeFailure(err, committed)
	asked, _ := errors.AsType[*VerdictError](whole)
	blamed := len(b.live) == 1 || (asked != nil && asked.Kind == Snooze)

	fates, live, heldBack := make([]Fate, len(b.all)), b.live, false
	for i, d := range b.all {
		f := Fate{Delivery: d, Seen: len(live) > 0 && live[0] == d}
		if f.Seen {
			live = live[1:]
		}
		failure := b.last.failures[d]
		switch heldBack = heldBack && b.sameLane(b.all, i); {
		case b.alone[d], failure != nil && errors.Is(failure, ErrAlone):
			f.Most = 1
		case whole != nil && !blamed && f.Seen:
			f.Most = (len(b.live) + 1) / 2
		case heldBack && failure != nil && b.last.undone:
			f.Most = 1 // those before it must commit first, and without it
		case heldBack, !f.Seen:
		case whole != nil:
			f.Err = whole
		case failure != nil:
			f.Err = failure
		default:
			f.Done = committed || !b.last.undone
		}
		fates[i], heldBack = f, heldBack || !f.Done
	}
	return fates
}

func (b *Batch) wholeFailure(err error, committed bool) error {
	switch c := b.last; {
	case committed, len(c.failures) > 0:
		return nil
	case err != nil && (c.whole == nil || !errors.Is(err, ErrNacked)):
		return err
	case c.whole != nil:
		return c.whole
	case !c.returned:
		return errSkipped
	case c.undone:
		return errUncommitted
	}
	return nil
}

// BatchOf returns the batch that a message carries, or nil.
func BatchOf(msg *message.Message) *Batch {
	// Others may be made with its context, and middleware may copy it.
	if d := From(msg.Context()); d != nil && d.Batch != nil && d.Message.UUID == msg.UUID {
		return d.Batch
	}
	return nil
}
