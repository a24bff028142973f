package hub

import (
	"context"
	"errors"
	"slices"

	"github.com/watermill-outbox/outbox/internal/store"
)

// mostAsked is the most questions in the one statement of an errand.
const mostAsked = 2000

var errNotHeld = errors.New("the worker no longer holds the message")

// errands are the short statements that workers need apart from their exchanges.
type errands struct {
	renewals *queue[store.Renewal, bool]
	marks    *queue[store.Mark, marked]
	stops    *queue[[]int64, []int64]
}

type marked struct {
	spent int
	err   error
}

func (in *installation) startErrands(ctx context.Context) {
	in.errands = errands{newQueue[store.Renewal, bool](), newQueue[store.Mark, marked](), newQueue[[]int64, []int64]()}
	in.hub.chores.Go(func() { serve(ctx, in.renewals, nil, in.renew) })
	in.hub.chores.Go(func() { serve(ctx, in.marks, &in.hub.gate, in.mark) })
	in.hub.chores.Go(func() { serve(ctx, in.stops, nil, in.findStops) })
}

// serve answers a queue's questions, in order. With a gate, it waits there for a connection.
func serve[Q, A any](ctx context.Context, q *queue[Q, A], g *gate, answer func(context.Context, []Q) []A) {
	for q.await(ctx) && (g == nil || g.enter(ctx)) {
		questions, about := q.take(mostAsked)
		bounded, cancel := context.WithTimeout(ctx, statementTimeout)
		for i, a := range answer(bounded, about) {
			questions[i].answer <- a
		}
		cancel()
		if g != nil {
			g.leave()
		}
	}
}

// Renew extends a lease whose exchange is late, and reports whether it has. It needs no Turn.
func (m *Member) Renew(ctx context.Context, renewal store.Renewal) bool {
	renewed, _ := m.installation.renewals.wait(ctx, renewal)
	return renewed
}

func (in *installation) renew(ctx context.Context, renewals []store.Renewal) []bool {
	answers := make([]bool, len(renewals))
	renewed, err := in.store.Renew(ctx, in.hub.pool, renewals)
	slices.Sort(renewed)
	for i, r := range renewals {
		_, found := slices.BinarySearch(renewed, r.Lease)
		answers[i] = found && err == nil // the late exchange reports an error's cause
	}
	return answers
}

// Mark stores that a run begins under a limit, and returns the attempts spent before it.
func (m *Member) Mark(ctx context.Context, fence store.Fence, limit int) (int, error) {
	answer, err := m.installation.marks.wait(ctx, store.Mark{Fence: fence, Limit: limit})
	return answer.spent, errors.Join(err, answer.err)
}

func (in *installation) mark(ctx context.Context, marks []store.Mark) []marked {
	answers := make([]marked, len(marks))
	spent, err := in.store.MarkRuns(ctx, in.hub.pool, marks)
	for i := range answers {
		switch {
		case err != nil:
			answers[i].err = err
		case spent[i] == nil:
			answers[i].err = errNotHeld
		default:
			answers[i].spent = *spent[i]
		}
	}
	return answers
}

// Cancelled returns, sorted, those of the jobs that have been cancelled, and maybe others. It needs
// no Turn. After an error it returns none: exchanges report the cause.
func (m *Member) Cancelled(ctx context.Context, jobs []int64) []int64 {
	cancelled, _ := m.installation.stops.wait(ctx, jobs)
	return cancelled
}

func (in *installation) findStops(ctx context.Context, jobs [][]int64) [][]int64 {
	cancelled, _ := in.store.CancelledAmong(ctx, in.hub.pool, slices.Concat(jobs...))
	slices.Sort(cancelled)
	return slices.Repeat([][]int64{cancelled}, len(jobs))
}
