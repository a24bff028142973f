// Package metrics reports on the outbox to Prometheus.
//
// [Metrics.Hooks] counts and times the runs of this process. Give it to package
// retrymw, to a job worker or to the forwarder.
package metrics

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/watermill-outbox/outbox/retrymw"
)

// Config tunes Metrics. The zero value is valid.
type Config struct {
	// MaxTopics is how many topics of each subscription get series of their own, in the
	// order in which they first run. Later ones share the topic label "*", which no
	// topic can be. The default is 50, and a negative number puts all topics under "*".
	MaxTopics int
}

// Metrics holds the outbox's metrics. One serves any number of handlers, and is safe
// for concurrent use.
type Metrics struct {
	runs *runs
}

// New returns Metrics that are registered with registerer. For two outboxes in one
// registry, tell them apart with [prometheus.WrapRegistererWith].
func New(registerer prometheus.Registerer, config Config, _ watermill.LoggerAdapter) (*Metrics, error) {
	if registerer == nil {
		return nil, errors.New("metrics: the registerer is nil: pass a registry, or prometheus.DefaultRegisterer")
	}
	m := &Metrics{runs: newRuns(cmp.Or(config.MaxTopics, 50))}
	if err := registerer.Register(m.runs.collectors()); err != nil {
		return nil, fmt.Errorf("metrics: register: %w", err)
	}
	return m, nil
}

// Hooks returns the hooks that record each run.
func (m *Metrics) Hooks() retrymw.Hooks {
	return retrymw.Hooks{Delivered: m.runs.delivered, Failed: m.runs.failed, Dead: m.runs.dead}
}

// group is several collectors as one, so that all are registered or none.
type group []prometheus.Collector

func (g group) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range g {
		c.Describe(ch)
	}
}

func (g group) Collect(ch chan<- prometheus.Metric) {
	for _, c := range g {
		c.Collect(ch)
	}
}
