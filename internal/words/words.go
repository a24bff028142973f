// Package words writes counts and durations for people to read.
package words

import (
	"fmt"
	"strconv"
	"strings"
)

// Number groups the digits of a count.
func Number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Plural is a count with its noun, such as "1 message" or "2 messages".
func Plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Seconds gives a duration in its two largest units.
func Seconds(s float64) string {
	n := int64(s)
	pair := func(large int64, largeUnit string, small int64, smallUnit string) string {
		if small == 0 {
			return fmt.Sprint(large, largeUnit)
		}
		return fmt.Sprintf("%d%s %d%s", large, largeUnit, small, smallUnit)
	}
	switch {
	case n < 10:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", s), ".0") + "s"
	case n < 60:
		return fmt.Sprint(n, "s")
	case n < 3600:
		return pair(n/60, "m", n%60, "s")
	case n < 86400:
		return pair(n/3600, "h", n%3600/60, "m")
	}
	return pair(n/86400, "d", n%86400/3600, "h")
}

// Name puts quotes round a name that begins or ends with a space, which would pass for another.
func Name(name string) string {
	if strings.TrimSpace(name) != name {
		return `"` + name + `"`
	}
	return name
}
