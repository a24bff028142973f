package cron

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"
)

// String spells the schedule in numbers, as "30 2 * * 1-5" or "@every 1m30s". It parses to the same ticks.
func (s Schedule) String() string {
	c, ok := s.rule.(calendar)
	if !ok {
		text := time.Duration(s.rule.(interval)).String()
		return "@every " + strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(text)
	}
	return strings.Join([]string{
		spell(c.spec.Minute, 0, 59), spell(c.spec.Hour, 0, 23), spell(c.spec.Dom, 1, 31), spell(c.spec.Month, 1, 12), spell(c.spec.Dow, 0, 6),
	}, " ")
}

// Zone names the time zone, or is "" for an interval, which has none.
func (s Schedule) Zone() string {
	if _, ok := s.rule.(calendar); !ok {
		return ""
	}
	return s.location.String()
}

// spell writes a field, which has a bit for each value from low to high that matches.
func spell(field uint64, low, high int) string {
	if field&starBit != 0 {
		return "*"
	}
	if step := bits.TrailingZeros64(field>>(low+1)) + 1; step > 1 && bits.OnesCount64(field) > 2 {
		var stepped uint64
		for value := low; value <= high; value += step {
			stepped |= 1 << value
		}
		if stepped == field {
			return "*/" + strconv.Itoa(step)
		}
	}
	var ranges []string
	for field != 0 {
		first := bits.TrailingZeros64(field)
		last := first + bits.TrailingZeros64(^(field >> first)) - 1
		if first == last {
			ranges = append(ranges, strconv.Itoa(first))
		} else {
			ranges = append(ranges, fmt.Sprintf("%d-%d", first, last))
		}
		field &^= 1<<(last+1) - 1
	}
	return strings.Join(ranges, ",")
}
