package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestArrivalsCheck(t *testing.T) {
	w := workload{Messages: 3, Keys: 2}
	keyed := func(number int, partition int32) arrival {
		return arrival{number: number, key: w.key(number), partition: partition}
	}
	for name, c := range map[string]struct {
		list    arrivals
		keyless bool
		problem string
	}{
		"keys interleave freely": {list: arrivals{keyed(1, 1), keyed(0, 0), keyed(2, 0)}},
		"one missing":            {list: arrivals{keyed(0, 0), keyed(1, 0)}, problem: "the destination has 2 messages, not 3"},
		"one in place of other":  {list: arrivals{keyed(0, 0), keyed(1, 0), keyed(1, 0)}, problem: "message 1 arrived twice"},
		"a stranger":             {list: arrivals{keyed(0, 0), keyed(1, 0), keyed(3, 0)}, problem: "message 3 arrived, and was never published"},
		"out of order":           {list: arrivals{keyed(2, 0), keyed(1, 0), keyed(0, 0)}, problem: "message 2 overtook message 0 of its key"},
		"a key is split":         {list: arrivals{keyed(0, 0), keyed(1, 0), keyed(2, 1)}, problem: "messages 0 and 2 of one key are on different partitions"},
		"a key is lost":          {list: arrivals{keyed(0, 0), {number: 1}, keyed(2, 0)}, problem: `message 1 arrived with the key "", not "order-1"`},
		"no keys, stored in order": {
			keyless: true, list: arrivals{{number: 2, partition: 1, stored: 6}, {number: 0, stored: 5}, {number: 1}},
		},
		"no keys, stored out of order": {
			keyless: true, list: arrivals{{number: 0, stored: 6}, {number: 1}, {number: 2, partition: 1, stored: 5}},
			problem: "message 2 overtook message 0 of its key",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if err := c.list.check(w, !c.keyless); c.problem == "" {
				require.NoError(t, err)
			} else {
				require.EqualError(t, err, c.problem)
			}
		})
	}
}

func TestASpanLeavesOutEarlierLaps(t *testing.T) {
	list := arrivals{{number: 0, stored: 1}, {number: 2, stored: 90}, {number: 1, stored: 70}, {number: 3, stored: 80}}
	require.Equal(t, time.Duration(20), list.span(1))
}
