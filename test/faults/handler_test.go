//go:build faults && unix

package faults

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/jobs"
)

// errPlanned is known to testdata/outcomes.sql by its text.
var errPlanned = errors.New("a planned failure")

// handler records the runs of one group, and misbehaves.
type handler struct {
	*child
	group uint8
	calls *atomic.Int64 // of all the process's handlers
}

func (h *handler) handleEvent(msg *message.Message) error {
	return h.handle(msg.Context(), decode(msg))
}

func (h *handler) handleJob(ctx context.Context, args jobArgs) error {
	return h.handle(ctx, Event{Message: args.Message, HasEffect: args.HasEffect})
}

func (h *handler) handleEvents(ctx context.Context, messages []*message.Message) error {
	runs := make([]Event, len(messages))
	for i, msg := range messages {
		runs[i] = h.describe(msg.Context(), decode(msg))
	}
	return h.handleBatch(ctx, runs, true) // the inbox has begun a transaction
}

func (h *handler) handleJobs(ctx context.Context, all []jobArgs) error {
	runs := make([]Event, len(all))
	for i, args := range all {
		runs[i] = h.describe(jobs.InBatch(ctx, i), Event{Message: args.Message})
	}
	return h.handleBatch(ctx, runs, slices.ContainsFunc(all, func(args jobArgs) bool { return args.HasEffect }))
}

// describe adds what a message's context says of its run.
func (h *handler) describe(ctx context.Context, run Event) Event {
	d := handling.From(ctx)
	run.Group, run.Lease, run.Claim, run.Attempt = h.group, d.Fence.Lease, d.Fence.Claim, uint8(min(d.Attempt(), 255))
	run.Key = int32(get(strconv.ParseInt(cmp.Or(d.Row.Key, "0"), 10, 32)))
	return run
}

// call records the start of some runs, writes their effects, and lets act decide how they end. That
// sets the Kind of each that is not Excused.
func (h *handler) call(ctx context.Context, runs []Event, act func(*rand.Rand) error) error {
	n, since := h.calls.Add(1), Now()
	note := func(at Time) {
		// The context is read after the clock, so it was live then if it is now.
		live := ctx.Err() == nil
		for i := range runs {
			runs[i].Time, runs[i].Live = at, live
		}
		h.record(runs...)
	}
	for i := range runs {
		runs[i].Kind, runs[i].Tx, runs[i].Since = Started, CallOf(h.Number, n), since
	}
	note(since)
	setKind(runs, Excused)
	defer func() { note(Now()) }()

	if runs[0].HasEffect {
		if err := h.writeEffects(ctx, runs); err != nil {
			return err
		}
	}
	return act(h.random(n))
}

func setKind(runs []Event, kind Kind) {
	for i := range runs {
		runs[i].Kind = kind
	}
}

func (h *handler) writeEffects(ctx context.Context, runs []Event) error {
	tx, err := outbox.Tx(ctx)
	if err != nil {
		return err
	}
	numbers := make([]int64, len(runs))
	for i, run := range runs {
		numbers[i] = run.Message
	}
	_, err = tx.Exec(ctx, `insert into effects select $1, unnest($2::bigint[]), $3`, int(h.group), numbers, int64(runs[0].Since))
	return err
}

func (h *handler) handle(ctx context.Context, run Event) error {
	runs := []Event{h.describe(ctx, run)}
	slow, failures := h.Load.Slow, 200
	if h.group >= mixedQueue || handling.From(ctx).Row.Topic == refundTopic {
		slow, failures = 0.5, 3000 // so that faults and cancels meet runs, and last attempts among them
	}
	return h.call(ctx, runs, func(r *rand.Rand) error {
		dawdle(r, slow)
		if h.group == mixedQueue {
			h.cancelAtCommit(ctx, r, Job, run.Message)
		}
		switch n := r.IntN(20_000); {
		case n < 1:
			if !sleep(ctx, 3*lease/2) { // only renewal keeps its key
				return ctx.Err()
			}
		case n < 21:
			return outbox.Snooze(10 * time.Millisecond)
		case n < 41:
			setKind(runs, Failed)
			panic(errPlanned)
		case n < 61:
			setKind(runs, Failed)
			return outbox.Permanent(errPlanned)
		case n < 61+failures:
			setKind(runs, Failed)
			return errPlanned
		}
		setKind(runs, Succeeded)
		return nil
	})
}

// handleBatch writes an effect for all the messages or none.
func (h *handler) handleBatch(ctx context.Context, runs []Event, hasEffect bool) error {
	for i := range runs {
		runs[i].Place, runs[i].HasEffect = uint8(i+1), hasEffect
	}
	return h.call(ctx, runs, func(r *rand.Rand) error {
		dawdle(r, 0.5)
		if i := r.IntN(len(runs)); h.group == mixedQueue {
			h.cancelAtCommit(jobs.InBatch(ctx, i), r, BatchJob, runs[i].Message)
		}
		switch n := r.IntN(100); {
		case n < 1:
			return outbox.Snooze(10 * time.Millisecond)
		case n < 9:
			if len(runs) == 1 {
				setKind(runs, Failed)
			}
			if n == 1 {
				panic(errPlanned)
			}
			return errPlanned
		case n < 20:
			culprit := r.IntN(len(runs))
			for i, run := range runs {
				if heldBack := i > culprit && run.Key != 0 && run.Key == runs[culprit].Key; !hasEffect && !heldBack {
					runs[i].Kind = Succeeded
				}
			}
			runs[culprit].Kind = Failed
			return outbox.BatchErrors{culprit: errPlanned}
		}
		setKind(runs, Succeeded)
		return nil
	})
}

// dawdle is deaf to the run's context.
func dawdle(r *rand.Rand, share float64) {
	if r.Float64() < share {
		time.Sleep(upTo(r, 30*time.Millisecond))
	}
}
