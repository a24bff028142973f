package metrics_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/metrics"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func event(group, topic string) retrymw.Event {
	return retrymw.Event{Delivery: outbox.Delivery{ConsumerGroup: group, Pattern: "order.*", Topic: topic}}
}

func TestEachRunCountsAsOneOutcome(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`select outbox.publish('order.created', '', key => 'k') from generate_series(1, 5)`)
	db.Exec(`select outbox.publish('order.paid', '', key => 'k')`)

	m, registry := newMetrics(t, metrics.Config{})
	var runs atomic.Int32
	handle(t, db, subscriber.Config{}, m.Hooks(), func(msg *message.Message) error {
		if d, _ := outbox.DeliveryFrom(msg.Context()); d.Topic == "order.paid" {
			return outbox.Permanent(errors.New("no such order"))
		}
		switch runs.Add(1) {
		case 1, 2:
			return errors.New("busy")
		case 3:
			panic("a bug")
		case 4, 5:
			return outbox.Snooze(time.Millisecond)
		}
		return nil
	})

	awaitSamples(t, registry, map[string]float64{
		billing("outbox_dead_total", "order.paid"):                        1,
		billing("outbox_delivered_total", "order.created"):                5,
		billing("outbox_failed_total", "order.created"):                   3,
		billing("outbox_snoozed_total", "order.created"):                  2,
		billing("outbox_dead_total", "order.created"):                     0,
		billing("outbox_lost_leases_total", "order.created"):              0,
		billing("outbox_handler_duration_seconds_count", "order.created"): 10,
		billing("outbox_queued_duration_seconds_count", "order.created"):  10,
		billing("outbox_failed_total", "order.paid"):                      0,
		billing("outbox_delivered_total", "order.paid"):                   0,
	})
}

func TestALostLeaseIsNotAFailure(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	m, registry := newMetrics(t, metrics.Config{})
	started, lost := make(chan struct{}), make(chan struct{})
	var first sync.Once
	handle(t, db, subscriber.Config{Lease: time.Second}, m.Hooks(), func(msg *message.Message) (err error) {
		first.Do(func() {
			close(started)
			<-msg.Context().Done()
			err = msg.Context().Err()
			close(lost)
		})
		return err
	})
	db.Exec(`select outbox.publish('order.created', '')`)
	testdb.AwaitClosed(t, started)

	renewals := db.Begin()
	_, err := renewals.Exec(t.Context(), `lock table outbox.leases`)
	require.NoError(t, err)
	testdb.AwaitClosed(t, lost)
	require.NoError(t, renewals.Rollback(t.Context()))

	awaitSamples(t, registry, map[string]float64{
		billing("outbox_lost_leases_total", "order.created"): 1,
		billing("outbox_failed_total", "order.created"):      0,
	})
}

func TestTimesAreInSeconds(t *testing.T) {
	t.Parallel()
	m, registry := newMetrics(t, metrics.Config{})
	e := event("billing", "order.created")
	e.Duration, e.Queued = 250*time.Millisecond, time.Minute
	m.Hooks().Delivered(e)

	assert.Subset(t, scrape(t, registry), map[string]float64{
		billing("outbox_handler_duration_seconds_sum", "order.created"): 0.25,
		billing("outbox_queued_duration_seconds_sum", "order.created"):  60,
	})
}

func TestSeriesAreBoundedWhateverTheTopics(t *testing.T) {
	t.Parallel()
	for maxTopics, named := range map[int]int{0: 50, 3: 3, -1: 0} {
		m, registry := newMetrics(t, metrics.Config{MaxTopics: maxTopics})
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() {
				for i := range 1000 {
					m.Hooks().Delivered(event("billing", fmt.Sprint("order.", i)))
				}
			})
		}
		workers.Wait()

		samples, series := scrape(t, registry), 0
		for name := range samples {
			if strings.HasPrefix(name, "outbox_delivered_total") {
				series++
			}
		}
		assert.Equal(t, named+1, series, "MaxTopics %d", maxTopics)
		assert.EqualValues(t, 4*(1000-named), samples[billing("outbox_delivered_total", "*")], "MaxTopics %d", maxTopics)
	}
}

func TestOneSubscriptionDoesNotUseUpTheTopicsOfAnother(t *testing.T) {
	t.Parallel()
	m, registry := newMetrics(t, metrics.Config{MaxTopics: 1})
	m.Hooks().Delivered(event("audit", "order.1"))
	m.Hooks().Delivered(event("audit", "order.2"))
	m.Hooks().Delivered(event("billing", "order.3"))
	assert.Contains(t, scrape(t, registry), billing("outbox_delivered_total", "order.3"))
}

func TestOddTopicsStayText(t *testing.T) {
	t.Parallel()
	m, registry := newMetrics(t, metrics.Config{})
	m.Hooks().Delivered(event("billing", "order.\"}\n\xff"))
	assert.Contains(t, scrape(t, registry), billing("outbox_delivered_total", `order.\"}\n`+"\uFFFD"))
}

func TestRegistering(t *testing.T) {
	t.Parallel()
	_, err := metrics.New(nil, metrics.Config{}, nil)
	require.ErrorContains(t, err, "the registerer is nil")

	_, err = metrics.New(prometheus.NewRegistry(), metrics.Config{StatsTimeout: 5}, nil)
	require.ErrorContains(t, err, "StatsTimeout 5ns is below the minimum of 1ms")

	_, registry := newMetrics(t, metrics.Config{})
	_, err = metrics.New(registry, metrics.Config{}, nil)
	require.ErrorAs(t, err, &prometheus.AlreadyRegisteredError{})

	registry = prometheus.NewRegistry()
	for _, name := range []string{"a", "b"} {
		_, err = metrics.New(prometheus.WrapRegistererWith(prometheus.Labels{"outbox": name}, registry), metrics.Config{}, nil)
		require.NoError(t, err)
	}
}
