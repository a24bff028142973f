// Package backoff computes waits between attempts, and the size of the next one.
package backoff

import (
	"math/rand/v2"
	"time"
)

// DefaultAttempts is how often a message runs before it is a dead letter.
const DefaultAttempts = 10

// Default is the wait after a failed attempt when nothing else is configured.
func Default(attempt int) time.Duration {
	return FullJitter(time.Second, time.Hour, attempt)
}

// FullJitter picks uniformly from (0, min(limit, base × 2^(attempt−1))]. It is 0
// only if base or limit is not positive.
func FullJitter(base, limit time.Duration, attempt int) time.Duration {
	if base <= 0 || limit <= 0 {
		return 0
	}
	if doublings := max(attempt, 1) - 1; base <= limit>>doublings {
		limit = base << doublings
	}
	return 1 + rand.N(limit)
}
