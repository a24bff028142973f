package main

import (
	"slices"
	"time"
)

// The kinds of work that end in Kafka.
const (
	keysToKafka   = "Kafka: 1,000 keys"
	hotKeyToKafka = "Kafka: one key"
	kafkaLatency  = "Kafka: commit to consumer, 1,000 a second"
)

const debezium = "Debezium"

// A suspended relay cannot answer the server, which must not hang up on it.
var kafkaRig = &rig{settings: []string{"wal_level=logical", "wal_sender_timeout=0"}, kafka: true}

var (
	debeziumForRate = &debeziumSystem{
		jvm: []string{"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"},
		connector: []string{
			"max.batch.size=4096", "max.queue.size=16384", "poll.interval.ms=10",
			"producer.override.linger.ms=20", "producer.override.batch.size=262144",
		},
	}
	debeziumForLatency = &debeziumSystem{jvm: []string{"-Xms512m", "-Xmx512m", "-XX:+UseParallelGC"}, connector: withoutWaiting}
	// It runs out of a heap of 16 MiB. The optimizing compiler would take more memory than the heap does.
	debeziumForMemory = &debeziumSystem{
		jvm:       []string{"-Xmx24m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"},
		connector: append([]string{"producer.override.buffer.memory=1048576"}, withoutWaiting...),
	}
	// A batch that is not full waits out the poll interval.
	withoutWaiting = []string{"max.batch.size=1", "max.queue.size=1024", "poll.interval.ms=1", "producer.override.linger.ms=0"}
)

// The laps that warm a relay up. Debezium's cost for a message falls until it has relayed some two million.
const (
	goLaps  = 2
	jvmLaps = 11
)

func (p *plan) relaysToKafka() {
	add := func(work, system string, run measurement) {
		p.cases = append(p.cases, benchCase{work: work, system: system, run: run, rig: kafkaRig})
	}
	keyed, hot := workload{Messages: backlog / p.scale, Keys: 1000}, workload{Messages: backlog / p.scale, Keys: 1}
	add(keysToKafka, ours, relayedBacklog(&forwarderSystem{}, keyed, goLaps))
	add(keysToKafka, debezium, relayedBacklog(debeziumForRate, keyed, jvmLaps))
	// It waits for the broker after each message. A smaller backlog only helps it.
	fewer := workload{Messages: 10_000 / p.scale, Keys: 1000}
	add(keysToKafka, stockForwarder, relayedBacklog(&forwarderSystem{Stock: stockSource}, fewer, goLaps))
	add(hotKeyToKafka, ours, relayedBacklog(&forwarderSystem{}, hot, goLaps))
	add(hotKeyToKafka, debezium, relayedBacklog(debeziumForRate, hot, jvmLaps))

	steady := func(system relay, laps int) measurement {
		return relayedLatency(system, laps*keyed.Messages, 20_000/p.scale, time.Millisecond)
	}
	add(kafkaLatency, ours, steady(&forwarderSystem{}, 1))
	add(kafkaLatency, debezium, steady(debeziumForLatency, jvmLaps))
	// The quick compiler is done within a lap.
	add(kafkaLatency, debezium+", least memory", steady(debeziumForMemory, 1))
}

// kafkaTargets sets the outbox against Debezium's best configuration for each figure.
func kafkaTargets(r results) []target {
	faster := func(work string) float64 {
		return r.median(work, ours, rate) / slices.Max(r.medians(work, debezium, rate))
	}
	share := func(m metric) float64 {
		return r.median(kafkaLatency, ours, m) / slices.Min(r.medians(kafkaLatency, debezium, m))
	}
	return []target{
		least("1,000 keys to Kafka ÷ Debezium", faster(keysToKafka), 2),
		least("One key to Kafka ÷ Debezium", faster(hotKeyToKafka), 1),
		most("Commit to a Kafka consumer: p99 ÷ Debezium's", share(tailWait), 1),
		most("The relay's resident memory ÷ Debezium's", share(residentMemory), 0.1),
	}
}
