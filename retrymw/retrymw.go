// Package retrymw is middleware that turns a handler's error into a stored retry or a
// dead letter.
//
// A Router tells a subscriber only that a message failed. This middleware tells it why,
// and what to do: it records the error, or a panic with its stack, and applies a backoff
// and the verdicts [outbox.Permanent], [outbox.RetryAfter] and [outbox.Snooze]. The
// waiting happens in the database, so it holds no handler and survives a restart.
//
// Add it first, so that it is outermost and sees the errors of other middleware. If a
// handler has it twice, on the Router and for itself, the inner one's policy decides and
// the hooks of both are called.
package retrymw

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// New returns the middleware. On a message from another subscriber, which has nowhere to
// store a retry, it only turns a panic into an error.
func New(config Config) (message.HandlerMiddleware, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			// Inner middleware may leave another context on the message, a cancelled one too.
			ctx := msg.Context()
			d := handling.From(ctx)
			if d == nil {
				return recovering(h, msg)
			}
			r := &run{config: &config, ctx: ctx, delivery: d, msg: msg}
			if b := handling.BatchOf(msg); b != nil {
				return r.handleBatch(h, b)
			}
			return r.handle(h)
		}
	}, nil
}

func recovering(h message.HandlerFunc, msg *message.Message) (produced []*message.Message, err error) {
	err = handling.Recover(func() (err error) {
		produced, err = h(msg)
		return err
	})
	return produced, err
}

// run is one pass of one message through the middleware.
type run struct {
	config   *Config
	ctx      context.Context
	delivery *handling.Delivery
	msg      *message.Message
	took     time.Duration
}

func (r *run) handle(h message.HandlerFunc) ([]*message.Message, error) {
	if verdict := r.delivery.Begin(r.ctx, r.delivery.Limit(r.maxAttempts())); verdict != nil {
		return nil, r.fail(errors.New(verdict.Error), *verdict)
	}
	r.delivery.SetPolicy(&handling.Policy{MaxAttempts: r.maxAttempts(), Backoff: r.backoff})
	began := time.Now()
	produced, err := recovering(h, r.msg)
	r.took = time.Since(began)
	if err == nil {
		if len(produced) > 0 {
			// The Router publishes these after all middleware, and nacks if it cannot.
			r.delivery.SetVerdict(r.judge(errors.New("the Router could not publish the handler's returned messages: see its log")))
		}
		r.notify(r.config.Hooks.Delivered, Event{})
		return produced, nil
	}
	return nil, r.failed(err)
}

// failed judges the error of a run, and returns the one for the Router.
func (r *run) failed(err error) error {
	switch cause := context.Cause(r.ctx); {
	case errors.Is(cause, handling.ErrLeaseLost), errors.Is(err, handling.ErrLeaseLost):
		r.notify(r.config.Hooks.Failed, Event{Err: outbox.ErrLeaseLost})
		return err
	case r.delivery.Cancelled():
		return handling.ErrCancelled // with no verdict, and no line in the Router's log
	case errors.Is(cause, handling.ErrShutdown), r.delivery.Stopping() && errors.Is(err, context.Canceled):
		return err // with no verdict, the subscriber releases the message
	case errors.Is(cause, handling.ErrTimeout) && !errors.Is(err, cause):
		err = fmt.Errorf("%w: %w", cause, err)
	}
	if inner, ok := errors.AsType[*judged](err); ok && inner.delivery == r.delivery {
		return r.fail(err, inner.verdict)
	}
	return r.fail(err, r.judge(err))
}

func (r *run) maxAttempts() int { return cmp.Or(r.config.MaxAttempts, r.delivery.Source.MaxAttempts) }

func (r *run) backoff(attempt int) time.Duration {
	if r.config.Backoff != nil {
		return r.config.Backoff(attempt)
	}
	return r.delivery.Source.Backoff(attempt)
}

func (r *run) judge(err error) handling.Verdict {
	return r.delivery.Judge(err, r.maxAttempts(), r.backoff)
}

// fail records the verdict, and returns the error for the Router.
func (r *run) fail(err error, verdict handling.Verdict) error {
	if verdict.Dead {
		if poisonErr := r.poison(verdict.Error); poisonErr != nil {
			err = fmt.Errorf("%w; %w", poisonErr, err)
			verdict = handling.Verdict{Error: wire.CleanError(err.Error()), Spend: verdict.Spend, Delay: r.delivery.Wait(r.backoff)}
		}
	}
	r.delivery.SetVerdict(verdict)

	switch {
	case verdict.Dead:
		r.notify(r.config.Hooks.Dead, Event{Err: err})
	case verdict.Spend:
		r.notify(r.config.Hooks.Failed, Event{Err: err, RetryIn: verdict.Delay})
	default:
		r.notify(r.config.Hooks.Failed, Event{Err: err, RetryIn: verdict.Delay, Snoozed: true})
	}
	return &judged{error: err, delivery: r.delivery, verdict: verdict}
}

// judged is an error that has its verdict, which an outer instance of the middleware keeps.
type judged struct {
	error
	delivery *handling.Delivery
	verdict  handling.Verdict
}

// Unwrap lets a snooze pass for a cancellation, which a Router nacks without logging an error.
func (j *judged) Unwrap() []error {
	if !j.verdict.Spend && !j.verdict.Dead {
		return []error{j.error, context.Canceled}
	}
	return []error{j.error}
}

func (r *run) notify(hook func(Event), event Event) {
	if hook != nil {
		event.Message, event.Queued, event.Duration = r.msg, r.delivery.Queued, r.took
		event.Delivery, _ = outbox.DeliveryFrom(r.ctx)
		r.delivery.Source.Call("A hook", func() { hook(event) })
	}
}
