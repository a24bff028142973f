package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
)

// The kinds of work that concern customers' endpoints, and their settings.
const (
	endpointRate    = "Endpoints: a backlog"
	endpointLatency = "Endpoints: 500 a second"

	healthyAlone = "8,000 healthy ones alone"
	badKnown     = "beside 2,000 that are known to be bad"
	badAtOnce    = "beside 2,000 that all go bad at once"
)

// An event goes to one group of ten endpoints. The last two of each are the one that hangs and the one that refuses.
const (
	groupSize     = 10
	healthyInEach = 8
	keysInEach    = 5
	// warmUpRounds are the events that each group gets before the clock starts.
	warmUpRounds = 4
)

func (p *plan) endpoints() {
	groups := 1000 / p.scale
	const gap = healthyInEach * time.Second / 500
	for _, setting := range []string{healthyAlone, badKnown, badAtOnce} {
		p.add(endpointRate, setting, fanningOut(setting, groups, 15*groups, 0))
		p.add(endpointLatency, setting, fanningOut(setting, groups, int(p.lasting(40*time.Second)/gap), gap))
	}
}

func endpointTargets(r results) []target {
	return []target{
		least("Healthy endpoints beside bad ones ÷ alone", r.median(endpointRate, badKnown, rate)/r.median(endpointRate, healthyAlone, rate), 0.8),
		most("Healthy endpoints beside bad ones, 500 a second: p99 ms", r.median(endpointLatency, badKnown, tailWait), 1000),
	}
}

// fanningOut publishes events gap apart, or all at once for 0, and measures their way to the healthy
// endpoints. The Sender has its default settings, and shares this process with the endpoints.
func fanningOut(setting string, groups, events int, gap time.Duration) measurement {
	return func(ctx context.Context, t *trial) (result sample, err error) {
		first := warmUpRounds * groups
		f := &fanOut{trial: t, groups: groups, badFrom: map[string]int{healthyAlone: first + events, badKnown: 0, badAtOnce: first}[setting]}
		if f.tally, err = createTally((first + events) * healthyInEach); err != nil {
			return nil, err
		}
		defer f.tally.remove()
		if f.receivers, err = startReceivers(f.tally); err != nil {
			return nil, err
		}
		defer f.receivers.close()
		sender, err := f.open(ctx)
		if err != nil {
			return nil, err
		}
		group, ctx := errgroup.WithContext(ctx)
		running, stop := context.WithCancel(ctx)
		group.Go(func() error { return sender.Run(running) })
		group.Go(func() (err error) {
			defer stop()
			if err = f.warmUp(ctx, first); err == nil {
				result, err = f.measure(ctx, first, first+events, gap)
			}
			return err
		})
		err = group.Wait()
		return result, errors.Join(err, f.tally.check((first+events)*healthyInEach, groups*keysInEach*healthyInEach))
	}
}

type fanOut struct {
	*trial
	groups int
	// badFrom is the first event that goes to bad endpoints too.
	badFrom   int
	tally     *tally
	receivers *receivers
	pub       *publisher.Publisher
}

func (f *fanOut) open(ctx context.Context) (sender *endpoints.Sender, err error) {
	if err := schema.Migrate(ctx, f.pool, schema.Config{}); err != nil {
		return nil, err
	}
	if f.pub, err = publisher.New(f.pool, publisher.Config{}, nil); err != nil {
		return nil, err
	}
	secrets := []string{endpoints.NewSecret()}
	return endpoints.New(f.pool, endpoints.Config{
		Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}, ShutdownGrace: time.Millisecond,
		List: func(_ context.Context, _ string, event *message.Message) (ids []string, err error) {
			number, err := strconv.Atoi(event.UUID)
			for place := range groupSize {
				if place < healthyInEach || number >= f.badFrom {
					ids = append(ids, strconv.Itoa(number%f.groups*groupSize+place))
				}
			}
			return ids, err
		},
		Load: func(_ context.Context, id string) (endpoints.Endpoint, error) {
			number, err := strconv.Atoi(id)
			return endpoints.Endpoint{URL: f.receivers.url(number % groupSize), Secrets: secrets}, err
		},
	}, nil)
}

func (f *fanOut) event(number int) *message.Message {
	msg := workload{}.keyedMessage(number)
	msg.UUID = strconv.Itoa(number)
	outbox.SetKey(msg, strconv.Itoa(number%(f.groups*keysInEach)))
	return msg
}

func (f *fanOut) publish(from, to int) error {
	return batches(workload{}, from, to, f.event, func(events []*message.Message) error { return f.pub.Publish(topic, events...) })
}

func (f *fanOut) awaitArrivals(ctx context.Context, events int) error {
	return await(ctx, 5*time.Millisecond, func() (bool, error) { return f.tally.handled() >= events*healthyInEach, nil })
}

// warmUp also waits until the bad endpoints that have had events are down, and their first requests have ended.
func (f *fanOut) warmUp(ctx context.Context, events int) error {
	if err := errors.Join(f.publish(0, events), f.awaitArrivals(ctx, events)); err != nil {
		return err
	}
	err := await(ctx, 250*time.Millisecond, func() (bool, error) {
		known, err := value[int](ctx, f.pool, `select count(*) from outbox.tenants where rests_until is not null and running <= 1`)
		return f.badFrom > 0 || known == f.groups*(groupSize-healthyInEach), err
	})
	return errors.Join(err, f.settle(ctx))
}

func (f *fanOut) measure(ctx context.Context, from, to int, gap time.Duration) (sample, error) {
	walBefore, err := f.walPosition(ctx)
	cpuBefore, cpuErr := f.lab.serverCPU()
	err = errors.Join(err, cpuErr)
	began, publishing := time.Now(), make([]time.Time, to-from)
	if gap == 0 {
		err = errors.Join(err, f.publish(from, to))
	}
	for i, next := from, began; gap > 0 && i < to && err == nil; i++ {
		// Uneven gaps keep the publishes out of step with any poll. One that is late counts from when it was due.
		next = next.Add(gap/2 + rand.N(gap))
		time.Sleep(time.Until(next))
		publishing[i-from], err = next, f.pub.Publish(topic, f.event(i))
	}
	if err != nil {
		return nil, fmt.Errorf("publish: %w", err)
	}
	err = f.awaitArrivals(ctx, to)
	n, took := float64((to-from)*healthyInEach), time.Since(began)
	if gap > 0 {
		var waits []float64
		for i := from * healthyInEach; i < to*healthyInEach; i++ {
			waits = append(waits, float64(f.tally.times[i].Load()-publishing[i/healthyInEach-from].UnixNano())/float64(time.Millisecond))
		}
		return summarize(waits), err
	}
	walAfter, walErr := f.walPosition(ctx)
	cpuAfter, cpuErr := f.lab.serverCPU()
	result := sample{rate: n / took.Seconds(), walBytes: (walAfter - walBefore) / n, serverTime: float64((cpuAfter - cpuBefore).Microseconds()) / n}
	return result, errors.Join(err, walErr, cpuErr)
}
