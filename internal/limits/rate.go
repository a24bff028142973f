package limits

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox"
)

const (
	day    = 24 * time.Hour
	noRate = "0"
)

// units are the periods that have a name, longest first. FormatRate writes the first name.
var units = []struct {
	length time.Duration
	names  []string
}{
	{day, []string{"day", "days", "d"}},
	{time.Hour, []string{"h", "hour", "hours"}},
	{time.Minute, []string{"m", "min", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "second", "seconds"}},
	{time.Millisecond, []string{"ms"}},
}

// ParseRate reads a count and a period, as in "100/s", "60/m", "1000/h", "10/day" and "5/10s".
// "0" is no limit. What it returns passes [CheckRate].
func ParseRate(text string) (outbox.Rate, error) {
	if strings.TrimSpace(text) == noRate {
		return outbox.Rate{}, nil
	}
	name := fmt.Sprintf("the rate %.40q", text)
	countText, perText, found := strings.Cut(text, "/")
	if !found {
		return outbox.Rate{}, fmt.Errorf("%s is not a count and a period, such as 100/s, 60/m, 1000/h, 10/day or 5/10s; 0 is no limit", name)
	}
	count, err := strconv.Atoi(strings.TrimSpace(countText))
	if err != nil || count < 1 || count > mostRuns {
		return outbox.Rate{}, fmt.Errorf("%s needs a whole count from 1 to %d; for no limit, write only 0", name, mostRuns)
	}
	per, ok := parsePeriod(strings.TrimSpace(perText))
	if !ok {
		return outbox.Rate{}, fmt.Errorf("%s needs a period such as s, m, h, day, 10s or 7days", name)
	}
	rate := outbox.Rate{Count: count, Per: per}
	if err := CheckRate(name, rate); err != nil {
		return outbox.Rate{}, err
	}
	return rate, nil
}

func parsePeriod(text string) (time.Duration, bool) {
	name := strings.TrimLeft(text, "0123456789")
	for _, unit := range units {
		if !slices.Contains(unit.names, name) {
			continue
		}
		n, err := strconv.ParseInt(cmp.Or(strings.TrimSuffix(text, name), "1"), 10, 64)
		return time.Duration(n) * unit.length, err == nil && n <= int64(math.MaxInt64/unit.length)
	}
	per, err := time.ParseDuration(text)
	return per, err == nil
}

// FormatRate is the inverse of [ParseRate].
func FormatRate(r outbox.Rate) string {
	if r == (outbox.Rate{}) {
		return noRate
	}
	for _, unit := range units {
		switch n := r.Per / unit.length; {
		case n < 1 || r.Per%unit.length != 0:
		case n == 1:
			return fmt.Sprintf("%d/%s", r.Count, unit.names[0])
		case unit.length == day:
			return fmt.Sprintf("%d/%ddays", r.Count, n)
		default:
			return fmt.Sprintf("%d/%d%s", r.Count, n, unit.names[0])
		}
	}
	return fmt.Sprintf("%d/%v", r.Count, r.Per)
}
