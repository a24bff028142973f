package metrics

import (
	"errors"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/retrymw"
)

// otherTopics is the topic label of the topics past the limit.
const otherTopics = "*"

// Each run ends in exactly one outcome.
type outcome int

const (
	delivered outcome = iota
	failed
	snoozed
	dead
	leaseLost
	outcomes
)

var (
	handlerBuckets = []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300}
	queuedBuckets  = []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 60, 300, 900, 3600}
)

// runs counts and times the runs of handlers.
type runs struct {
	counters        [outcomes]*prometheus.CounterVec
	handler, queued *prometheus.HistogramVec
	maxTopics       int

	mu     sync.Mutex
	series map[subscription]map[string]*series // by topic
}

type subscription struct{ group, pattern string }

// series are the metrics of one set of labels.
type series struct {
	counters        [outcomes]prometheus.Counter
	handler, queued prometheus.Observer
}

func newRuns(maxTopics int) *runs {
	labels := []string{groupLabel, patternLabel, "topic"}
	counter := func(name, help string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	return &runs{
		counters: [outcomes]*prometheus.CounterVec{
			delivered: counter("outbox_delivered_total", "Runs that succeeded."),
			failed:    counter("outbox_failed_total", "Runs that failed, spent an attempt and will be retried."),
			snoozed:   counter("outbox_snoozed_total", "Runs that were put off with no attempt spent."),
			dead:      counter("outbox_dead_total", "Runs that made their message a dead letter."),
			leaseLost: counter("outbox_lost_leases_total", "Runs that were cut short because their lease was lost."),
		},
		handler:   histogram("outbox_handler_duration_seconds", "How long a handler ran, whatever the outcome.", handlerBuckets),
		queued:    histogram("outbox_queued_duration_seconds", "The time from a message's publish, or due time, to a run.", queuedBuckets),
		maxTopics: maxTopics,
		series:    make(map[subscription]map[string]*series),
	}
}

func (r *runs) collectors() group {
	all := group{r.handler, r.queued}
	for _, c := range r.counters {
		all = append(all, c)
	}
	return all
}

func (r *runs) delivered(e retrymw.Event) { r.record(delivered, e) }
func (r *runs) dead(e retrymw.Event)      { r.record(dead, e) }

func (r *runs) failed(e retrymw.Event) {
	switch {
	case e.Snoozed:
		r.record(snoozed, e)
	case errors.Is(e.Err, outbox.ErrLeaseLost):
		r.record(leaseLost, e)
	default:
		r.record(failed, e)
	}
}

func (r *runs) record(o outcome, e retrymw.Event) {
	s := r.seriesOf(e.Delivery)
	s.handler.Observe(e.Duration.Seconds())
	s.queued.Observe(e.Queued.Seconds())
	s.counters[o].Inc()
}

func (r *runs) seriesOf(d outbox.Delivery) *series {
	r.mu.Lock()
	defer r.mu.Unlock()
	sub, topic := subscription{d.ConsumerGroup, d.Pattern}, d.Topic
	topics := r.series[sub]
	if topics == nil {
		topics = make(map[string]*series)
		r.series[sub] = topics
	}
	if topics[topic] == nil && len(topics) >= r.maxTopics {
		topic = otherTopics
	}
	if topics[topic] == nil {
		topics[topic] = r.newSeries(label(sub.group), label(sub.pattern), label(topic))
	}
	return topics[topic]
}

// newSeries starts all counters at zero, so that the first failure shows as an increase.
func (r *runs) newSeries(labels ...string) *series {
	s := &series{handler: r.handler.WithLabelValues(labels...), queued: r.queued.WithLabelValues(labels...)}
	for o, c := range r.counters {
		s.counters[o] = c.WithLabelValues(labels...)
	}
	return s
}
