package hub

import (
	"context"
	"sync"
	"time"
)

// gatherStep is how long a queue waits for further questions, each time that some have come.
const gatherStep = time.Millisecond

// queue lets one statement answer many members. Those who ask while one runs share the next.
type queue[Q, A any] struct {
	mu      sync.Mutex
	pending []question[Q, A]
	filled  chan struct{}
}

// question must be answered once. The asker need not be there to take it.
type question[Q, A any] struct {
	about  Q
	answer chan<- A
}

func newQueue[Q, A any]() *queue[Q, A] { return &queue[Q, A]{filled: make(chan struct{}, 1)} }

func (q *queue[Q, A]) ask(about Q) <-chan A {
	answer := make(chan A, 1)
	q.mu.Lock()
	q.pending = append(q.pending, question[Q, A]{about, answer})
	q.mu.Unlock()
	signal(q.filled)
	return answer
}

// wait asks, and returns the answer unless ctx ends first.
func (q *queue[Q, A]) wait(ctx context.Context, about Q) (answer A, err error) {
	select {
	case answer = <-q.ask(about):
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return answer, err
}

func (q *queue[Q, A]) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.pending)
}

// await reports whether there was a question before ctx ended.
func (q *queue[Q, A]) await(ctx context.Context) bool {
	for q.len() == 0 && ctx.Err() == nil {
		select {
		case <-q.filled:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// gather waits until there are enough questions, or they stop coming.
func (q *queue[Q, A]) gather(ctx context.Context, enough int) {
	for before := 0; ; sleep(ctx, gatherStep) {
		n := q.len()
		if n == before || n >= enough {
			return
		}
		before = n
	}
}

// take removes the oldest questions, and returns them with what they are about.
func (q *queue[Q, A]) take(most int) (taken []question[Q, A], about []Q) {
	q.mu.Lock()
	n := min(len(q.pending), most)
	taken, q.pending = q.pending[:n:n], q.pending[n:]
	q.mu.Unlock()
	for _, question := range taken {
		about = append(about, question.about)
	}
	return taken, about
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
