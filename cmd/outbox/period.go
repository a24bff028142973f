package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// parsePeriod reads a Go duration, or a whole number of days such as "7d".
func parsePeriod(text string) (time.Duration, error) {
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 32); err == nil && n <= uint64(math.MaxInt64/day) {
			return time.Duration(n) * day, nil
		}
	} else if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	return 0, errors.New("expected a period such as 90m, 24h or 7d")
}

func formatPeriod(d time.Duration) string {
	if d > 0 && d%day == 0 {
		return decimal(int64(d/day)) + "d"
	}
	return d.String()
}
