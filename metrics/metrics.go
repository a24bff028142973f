// Package metrics reports on the outbox to Prometheus.
//
// [Metrics.Hooks] counts and times the runs of this process. Give it to package
// retrymw, to a job worker or to the forwarder. With [Config.Admin] set, each scrape
// also reads the backlog, lag and dead letters of every subscription from the database.
package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/retrymw"
)

// The labels that name a subscription.
const (
	groupLabel   = "consumer_group"
	patternLabel = "pattern"
)

// Config tunes Metrics. The zero value is valid.
type Config struct {
	// Admin, if set, adds gauges from [admin.Admin.Stats], which each scrape then calls.
	// They describe the whole outbox, so one or two processes are enough to report them.
	Admin *admin.Admin

	// StatsTimeout limits that call. Past it, or on any error, the scrape succeeds with
	// outbox_stats_up at 0. Keep it below the scrape's own timeout. The default is 5s.
	StatsTimeout time.Duration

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
func New(registerer prometheus.Registerer, config Config, logger watermill.LoggerAdapter) (*Metrics, error) {
	if registerer == nil {
		return nil, errors.New("metrics: the registerer is nil: pass a registry, or prometheus.DefaultRegisterer")
	}
	timeout := cmp.Or(config.StatsTimeout, 5*time.Second)
	if timeout < time.Millisecond {
		return nil, fmt.Errorf("metrics: StatsTimeout %v is below the minimum of 1ms", timeout)
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	m := &Metrics{runs: newRuns(cmp.Or(config.MaxTopics, 50))}
	all := m.runs.collectors()
	if config.Admin != nil {
		all = append(all, &stats{admin: config.Admin, timeout: timeout, logger: logger})
	}
	if err := registerer.Register(&all); err != nil {
		return nil, fmt.Errorf("metrics: register: %w", err)
	}
	return m, nil
}

// Hooks returns the hooks that record each run.
func (m *Metrics) Hooks() retrymw.Hooks {
	return retrymw.Hooks{Delivered: m.runs.delivered, Failed: m.runs.failed, Dead: m.runs.dead}
}

// label makes a name a valid label value. A database that is not in UTF-8 can hold one
// that is not, on which Prometheus's client panics.
func label(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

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
