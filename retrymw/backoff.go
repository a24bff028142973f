package retrymw

import (
	"time"

	"github.com/watermill-outbox/outbox/internal/backoff"
)

// Backoff gives the wait after a failed attempt, counted from 1.
type Backoff func(attempt int) time.Duration

// Exponential waits a random time of up to base × 2^(attempt−1), and never over limit.
// This full jitter spreads out the retries of messages that failed together.
func Exponential(base, limit time.Duration) Backoff {
	return func(attempt int) time.Duration { return backoff.FullJitter(base, limit, attempt) }
}

// Fixed always waits d.
func Fixed(d time.Duration) Backoff {
	return func(int) time.Duration { return d }
}
