package main

import (
	"context"
	"fmt"
	"time"
)

type measurement func(context.Context, *trial) (sample, error)

// benchCase is one system at one kind of work.
type benchCase struct {
	work   string
	system string
	run    measurement
	// stockpile, if set, is what its database begins with.
	stockpile *stockpile
	// A case that is aside mostly waits. It runs while the light ones that follow it do.
	aside, light bool
	// released is set if it needs the programs of the last release.
	released bool
	// rig, if set, is what it needs besides the usual server.
	rig *rig
	// lasts is set for a case that runs for a long, fixed time and compares its end with its
	// beginning. Such a case runs in the last round only.
	lasts time.Duration
}

func (c benchCase) id() string { return c.work + "/" + c.system }

// The kinds of work.
const (
	noKeys          = "No keys"
	manyKeys        = "1,000 keys"
	hotKey          = "One key"
	slowHandlers    = "5 ms handlers"
	txHandlers      = "Handlers that write a row"
	publishes       = "Business transactions"
	slowCommits     = "Business transactions, commit_delay=1000"
	idleLatency     = "Commit to handler, idle"
	busyLatency     = "Commit to handler, 1,000 a second"
	bigBacklog      = "A tenfold backlog"
	besideParked    = "1,000 keys beside messages that cannot run"
	oldSnapshot     = "An old snapshot"
	fourProcesses   = "1,000 keys, four processes"
	slowProcesses   = "1,000 keys, 20 ms handlers, 16 at a time"
	idleSubscribers = "200 idle subscriptions"
	bigPayloads     = "1 MiB payloads"
)

// The systems that targets refer to.
const (
	ours           = "outbox"
	oursWide       = "outbox, Concurrency 2,000"
	oursSerial     = "outbox, Serial"
	oursInbox      = "outbox, with the inbox"
	oursDeadKey    = "outbox, behind a dead key"
	oursScheduled  = "outbox, scheduled for later"
	oursReminders  = "outbox, scheduled for later, each with a key"
	oursFour       = "outbox, four processes"
	riverTuned     = "River, tuned"
	riverDefault   = "River, defaults"
	bareInsert     = "bare INSERT"
	ceiling        = "ceiling"
	watermillSQL   = "watermill-sql"
	stockForwarder = "Watermill's forwarder on watermill-sql v4, batch 10,000"
)

var (
	oursSetup         = setup{Outbox: &outboxSystem{}}
	riverTunedSetup   = setup{River: &riverSystem{Workers: 2000, Cooldown: 2 * time.Millisecond, Poll: 20 * time.Millisecond}}
	riverDefaultSetup = setup{River: &riverSystem{Workers: 100}}
	ceilingSetup      = setup{Ceiling: &ceilingSystem{}}
	stockSource       = &watermillSystem{Version: 4, Batch: 10_000}
)

func watermillSetup(version, batch int) (string, setup) {
	name := fmt.Sprintf("%s v%d, batch %s", watermillSQL, version, number(float64(batch)))
	if batch == 100 {
		name += " (default)"
	}
	return name, setup{SQL: &watermillSystem{Version: version, Batch: batch}}
}

// plan collects the cases. A quick one has a tenth of the messages and of the time.
type plan struct {
	cases []benchCase
	scale int
}

func (p *plan) add(work, system string, run measurement) {
	p.cases = append(p.cases, benchCase{work: work, system: system, run: run})
}

// drain adds a case whose backlog is w.Messages at full scale. Slow systems get a smaller
// one, which only helps them.
func (p *plan) drain(work, system string, s setup, w workload, processes int) {
	w.Messages /= p.scale
	p.add(work, system, drain(s, w, processes))
}

func (p *plan) lasting(d time.Duration) time.Duration { return d / time.Duration(p.scale) }

func catalog(quick bool) []benchCase {
	p := &plan{scale: 1}
	if quick {
		p.scale = 10
	}
	p.emptyHandlers()
	p.workingHandlers()
	p.publishers()
	p.forwarders()
	p.relaysToKafka()
	p.strains()
	p.scheduling()
	p.endpoints()
	p.soak()
	return p.cases
}

const backlog = 200_000

func (p *plan) emptyHandlers() {
	plain, keyed, hot := workload{Messages: backlog}, workload{Messages: backlog, Keys: 1000}, workload{Messages: backlog, Keys: 1}
	p.drain(noKeys, ours, oursSetup, plain, 1)
	p.drain(noKeys, oursBatched, batchedSetup, plain, 1)
	p.drain(noKeys, riverTuned, riverTunedSetup, plain, 1)
	p.drain(noKeys, riverDefault, riverDefaultSetup, workload{Messages: 4000}, 1)
	p.drain(noKeys, ceiling, ceilingSetup, plain, 1)
	p.drain(manyKeys, ours, oursSetup, keyed, 1)
	p.drain(manyKeys, oursBatched, batchedSetup, keyed, 1)
	p.drain(manyKeys, "outbox, MaxRepeats 1", setup{Outbox: &outboxSystem{MaxRepeats: 1}}, keyed, 1)
	p.drain(fourProcesses, oursFour, oursSetup, keyed, 4)

	p.drain(hotKey, ours, oursSetup, hot, 1)
	p.drain(hotKey, oursBatched, batchedSetup, hot, 1)
	p.drain(hotKey, oursSerial, setup{Outbox: &outboxSystem{Serial: true}}, hot, 1)
	p.drain(hotKey, "outbox, MaxRepeats 1", setup{Outbox: &outboxSystem{MaxRepeats: 1}}, workload{Messages: 2000, Keys: 1}, 1)
	// watermill-sql has one order for a whole topic, with or without keys.
	for _, version := range []int{3, 4} {
		for _, batch := range []int{100, 1000, 10_000} {
			name, s := watermillSetup(version, batch)
			p.drain(hotKey, name, s, workload{Messages: min(backlog, 100*batch), Keys: 1}, 1)
		}
	}
}

func (p *plan) workingHandlers() {
	slow := func(n int) workload { return workload{Messages: n, Sleep: 5 * time.Millisecond} }
	p.drain(slowHandlers, oursWide, setup{Outbox: &outboxSystem{Concurrency: 2000}}, slow(backlog), 1)
	p.drain(slowHandlers, ours, oursSetup, slow(15_000), 1)
	p.drain(slowHandlers, riverTuned, riverTunedSetup, slow(backlog), 1)
	p.drain(slowHandlers, riverDefault, riverDefaultSetup, slow(3000), 1)
	for _, version := range []int{3, 4} {
		name, s := watermillSetup(version, 1000)
		p.drain(slowHandlers, name, s, slow(400), 1)
	}

	writing := workload{Messages: 20_000, WriteRow: true}
	p.drain(txHandlers, ours, oursSetup, writing, 1)
	p.drain(txHandlers, oursInbox, setup{Outbox: &outboxSystem{Inbox: true}}, writing, 1)
	p.batchWriters()
	p.drain(txHandlers, riverTuned, riverTunedSetup, workload{Messages: 10_000, WriteRow: true}, 1)
	// River's completion in a transaction slows down with the number of running jobs.
	fewer := *riverTunedSetup.River
	fewer.Workers = 100
	p.drain(txHandlers, "River, tuned, 100 workers", setup{River: &fewer}, workload{Messages: 10_000, WriteRow: true}, 1)
	p.drain(txHandlers, riverDefault, riverDefaultSetup, workload{Messages: 3000, WriteRow: true}, 1)

	narrow := setup{Outbox: &outboxSystem{Concurrency: 16}}
	p.drain(slowProcesses, ours, narrow, workload{Messages: 4000, Keys: 1000, Sleep: 20 * time.Millisecond}, 1)
	p.drain(slowProcesses, oursFour, narrow, workload{Messages: 16_000, Keys: 1000, Sleep: 20 * time.Millisecond}, 4)
}

func (p *plan) publishers() {
	sqlSetup := setup{SQL: &watermillSystem{Version: 4}}
	for _, variant := range []struct {
		work        string
		commitDelay time.Duration
	}{{publishes, 0}, {slowCommits, time.Millisecond}} {
		duration := p.lasting(3 * time.Second)
		p.add(variant.work, bareInsert, publishing(ceilingSetup, duration, variant.commitDelay))
		p.add(variant.work, ours, publishing(oursSetup, duration, variant.commitDelay))
		p.add(variant.work, riverTuned, publishing(riverTunedSetup, duration, variant.commitDelay))
		p.add(variant.work, riverDefault, publishing(riverDefaultSetup, duration, variant.commitDelay))
		p.add(variant.work, watermillSQL+" v4", publishing(sqlSetup, duration, variant.commitDelay))
	}

	for _, variant := range []struct {
		work     string
		messages int
		gap      time.Duration
	}{{idleLatency, 100, 110 * time.Millisecond}, {busyLatency, 5000, time.Millisecond}} {
		n := variant.messages / p.scale
		p.add(variant.work, ours, latency(oursSetup, n, variant.gap))
		p.add(variant.work, riverTuned, latency(riverTunedSetup, n, variant.gap))
		p.add(variant.work, riverDefault, latency(riverDefaultSetup, n/2, variant.gap))
		p.add(variant.work, watermillSQL+" v4, defaults", latency(sqlSetup, n/2, variant.gap))
	}
}

// Watermill's forwarder has one order for a whole topic, so one key would be the same to it.
func (p *plan) forwarders() {
	keyed, fewer := workload{Messages: 50_000 / p.scale, Keys: 1000}, workload{Messages: 25_000 / p.scale, Keys: 1000}
	for _, sink := range []sinkKind{redisSink, webhookSink} {
		work, w := "Forwarding 1,000 keys to "+string(sink), keyed
		if sink == redisSink {
			w.Messages = backlog / p.scale
		}
		p.add(work, ours, forwarding(forwarderSystem{Sink: sink}, w))
		p.add(work, stockForwarder, forwarding(forwarderSystem{Sink: sink, Stock: stockSource}, fewer))
	}
	hot := workload{Messages: backlog / p.scale, Keys: 1}
	p.add("Forwarding one key to "+string(redisSink), ours, forwarding(forwarderSystem{Sink: redisSink}, hot))
}

func (p *plan) strains() {
	keyed := workload{Messages: backlog / p.scale, Keys: 1000}
	p.drain(bigBacklog, ours, oursSetup, workload{Messages: 10 * backlog}, 1)
	p.add(besideParked, oursDeadKey, drainBeside(1_000_000/p.scale, behindDeadKey, keyed))
	p.add(besideParked, oursScheduled, drainBeside(1_000_000/p.scale, scheduledForLater, keyed))
	p.add(besideParked, oursReminders, drainBeside(1_000_000/p.scale, scheduledWithKeys, keyed))
	p.add(idleSubscribers, ours, idle(200, p.lasting(10*time.Second)))
	p.drain(bigPayloads, ours, oursSetup, workload{Messages: 1000, Size: 1 << 20, Sleep: 5 * time.Millisecond}, 1)
	held := p.lasting(5 * time.Minute)
	p.cases = append(p.cases, benchCase{work: oldSnapshot, system: ours, run: underOldSnapshot(held), lasts: held})
}
