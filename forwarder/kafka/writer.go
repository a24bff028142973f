package kafka

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// fullRequest is the size at which a request takes no more record batches, so that it is written in time.
const fullRequest = 4 << 20

// lastEpoch leaves room for the failures of the runs that are queued when it is reached.
const lastEpoch = math.MaxInt16 / 2

// writer stores runs. Sarama's producer cannot: it may divide one, and store the second part after
// the first has failed.
//
// Each leader has one request on its way, and all that gathers meanwhile shares the next.
// A queue with runs is in one place: ready at a link, in its request, or waiting to retry.
type writer struct {
	client   *calmClient
	settings *sarama.Config

	mu       sync.Mutex
	identity identity
	queues   map[forwarding.Partition]*queue
	links    map[string]*link // by address
}

// link is a connection to a leader. It is not the client's, whose look-ups would wait for its requests.
type link struct {
	broker *sarama.Broker
	ready  []*queue
	served bool
}

func newWriter(client *calmClient) (w *writer, err error) {
	w = &writer{client: client, settings: client.Config(), identity: anonymous, queues: map[forwarding.Partition]*queue{}, links: map[string]*link{}}
	if w.settings.Producer.Idempotent && allowBatches(w.settings) {
		w.identity, err = newIdentity(client)
	}
	return w, err
}

// write returns once every run has ended, or with an error if it has begun none.
func (w *writer) write(ctx context.Context, runs map[forwarding.Partition]*run) error {
	var pending sync.WaitGroup
	defer pending.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.identity.epoch >= lastEpoch {
		return &forwarding.OutageError{Err: errors.New("the producer has used up its epochs")} // so it is replaced
	}
	for partition, r := range runs {
		if len(r.records) == 0 {
			continue
		}
		q := w.queues[partition]
		if q == nil {
			q = &queue{Partition: partition, limit: w.settings.Producer.MaxMessageBytes}
			w.queues[partition] = q
		}
		pending.Add(1)
		r.ctx, r.done = ctx, pending.Done
		if q.runs = append(q.runs, r); len(q.runs) == 1 {
			w.schedule(q, r.leader)
		}
	}
	return nil
}

// schedule makes a queue ready at a leader, if it has runs. The caller holds w.mu.
func (w *writer) schedule(q *queue, leader string) {
	if len(q.runs) == 0 {
		return
	}
	l := w.links[leader]
	if l == nil {
		l = &link{broker: sarama.NewBroker(leader)}
		w.links[leader] = l
	}
	l.ready = append(l.ready, q)
	if !l.served {
		l.served = true
		go w.serve(l)
	}
}

func (w *writer) serve(l *link) {
	for queues := w.take(l); len(queues) > 0; queues = w.take(l) {
		for i, err := range produce(l.broker, w.settings, queues) {
			w.settle(queues[i], l.broker.Addr(), err)
		}
	}
}

// take returns the queues for a link's next request. If there are none, the link is no longer served.
func (w *writer) take(l *link) (queues []*queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for size := 0; len(l.ready) > 0 && size < fullRequest; l.ready = l.ready[1:] {
		if q := l.ready[0]; q.seal(w.identity, w.settings) {
			queues, size = append(queues, q), size+q.size
		}
	}
	l.served = len(queues) > 0
	return queues
}

// settle acts on what became of a queue's record batch.
func (w *writer) settle(q *queue, leader string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case err == nil:
		q.succeed()
	case mayBeStored(err) && q.retries < w.settings.Producer.Retry.Max:
		q.retries++
		go w.retry(q, leader, err)
		return
	default:
		// Other records under the same sequence numbers could be acknowledged as repeats, and lost.
		if q.identity == w.identity && w.identity != anonymous {
			w.identity.epoch++
		}
		q.fail(err)
	}
	w.schedule(q, leader)
}

func (w *writer) retry(q *queue, leader string, cause error) {
	retry := w.settings.Producer.Retry
	if retry.BackoffFunc != nil {
		retry.Backoff = retry.BackoffFunc(q.retries, retry.Max)
	}
	time.Sleep(retry.Backoff)
	if !awaitsReplicas(cause) {
		var found *sarama.Broker
		if w.client.refresh(q.Topic) == nil {
			found = w.client.knownLeader(q.Topic, q.ID)
		}
		if found == nil {
			w.settle(q, leader, cause)
			return
		}
		leader = found.Addr()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.schedule(q, leader)
}

// close follows the last write.
func (w *writer) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.links {
		_ = l.broker.Close() // it may not be open
	}
}
