package handling

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// The causes with which the subscriber cancels a message's context. Watermill's
// middleware recognises a cancellation only if it wraps the context's own error.
var (
	ErrLeaseLost = fmt.Errorf("outbox: the lease on this message was lost: %w", context.Canceled)
	ErrShutdown  = fmt.Errorf("outbox: the subscriber is shutting down: %w", context.Canceled)
	ErrCancelled = fmt.Errorf("jobs: the job was cancelled: %w", context.Canceled)
	ErrTimeout   = fmt.Errorf("outbox: the handler ran past the subscriber's HandlerTimeout: %w", context.DeadlineExceeded)
)

// ErrNacked is all that a subscriber knows of a failure.
var ErrNacked = errors.New("nacked; add retrymw to record the handler's error")

// Kind is what a VerdictError asks for.
type Kind int

// The kinds of VerdictError.
const (
	Permanent  Kind = iota // dead at once
	Unroutable             // dead at once, without blocking its key
	RetryAfter             // retried after Delay
	Snooze                 // run again after Delay, with no attempt spent
)

// VerdictError is an error by which a handler decides its message's fate.
type VerdictError struct {
	Kind  Kind
	Delay time.Duration
	Err   error
	// WaitsFor names what would end the Delay early. It is stored with the delivery.
	WaitsFor string
}

func (e *VerdictError) Error() string { return e.Err.Error() }
func (e *VerdictError) Unwrap() error { return e.Err }

// Judge turns the error of a run into a verdict. The message's own limit overrides
// maxAttempts, and a negative limit is none.
func (d *Delivery) Judge(err error, maxAttempts int, policy func(attempt int) time.Duration) Verdict {
	v := Verdict{Error: wire.CleanError(err.Error()), Spend: true}
	asked, _ := errors.AsType[*VerdictError](err)
	switch {
	case asked != nil && asked.Kind == Snooze:
		v.Spend, v.Delay = false, asked.Delay
	case asked != nil && asked.Kind != RetryAfter:
		v.Dead, v.Unblock = true, asked.Kind == Unroutable
	case d.isLast(d.Limit(maxAttempts)):
		v.Dead = true
	case asked != nil:
		v.Delay = asked.Delay
	default:
		v.Delay = d.Wait(policy)
	}
	if asked != nil {
		v.WaitsFor = asked.WaitsFor
	}
	v.Delay = max(v.Delay, 0)
	return v
}

// Wait is what a user's backoff gives for this attempt, or the default if it panics.
func (d *Delivery) Wait(policy func(attempt int) time.Duration) (wait time.Duration) {
	if !d.Source.Call("Backoff", func() { wait = policy(d.Attempt()) }) {
		return backoff.Default(d.Attempt())
	}
	return wait
}
