package main

import (
	"fmt"
	"math"
	"time"
)

// arrival is a message as its destination holds it.
type arrival struct {
	number int
	key    string
	// The rest are Kafka's alone. The times are when the broker stored the record and when a
	// consumer got it, in Unix nanoseconds.
	partition    int32
	stored, read int64
}

func arrivalOf(key string, payload []byte) (arrival, error) {
	if len(payload) != payloadSize {
		return arrival{}, fmt.Errorf("a payload arrived with %d bytes, not %d: %q", len(payload), payloadSize, payload)
	}
	number, err := numberOfPayload(payload)
	return arrival{number: number, key: key}, err
}

// arrivals are in the order that their partitions have.
type arrivals []arrival

// check fails unless the workload's messages arrived once each, in order within each key. If they
// are keyed, they also bear their keys, and each key keeps to one partition.
func (list arrivals) check(w workload, keyed bool) error {
	if len(list) != w.Messages {
		return fmt.Errorf("the destination has %d messages, not %d", len(list), w.Messages)
	}
	places := make([]int, w.Messages) // counted from 1
	for i, a := range list {
		switch {
		case a.number < 0 || a.number >= w.Messages:
			return fmt.Errorf("message %d arrived, and was never published", a.number)
		case places[a.number] != 0:
			return fmt.Errorf("message %d arrived twice", a.number)
		case keyed && a.key != w.key(a.number):
			return fmt.Errorf("message %d arrived with the key %q, not %q", a.number, a.key, w.key(a.number))
		}
		places[a.number] = i + 1
	}
	for number := w.Keys; number < w.Messages; number++ {
		before := number - w.Keys
		a, earlier := list[places[number]-1], list[places[before]-1]
		together := a.partition == earlier.partition
		if keyed && !together {
			return fmt.Errorf("messages %d and %d of one key are on different partitions", before, number)
		}
		if together && places[number] < places[before] || !together && a.stored < earlier.stored {
			return fmt.Errorf("message %d overtook message %d of its key", number, before)
		}
	}
	return nil
}

// span is the time from the first to the last that were stored, of the messages numbered from on.
func (list arrivals) span(from int) time.Duration {
	first, last := int64(math.MaxInt64), int64(0)
	for _, a := range list {
		if a.number >= from {
			first, last = min(first, a.stored), max(last, a.stored)
		}
	}
	return time.Duration(last - first)
}
