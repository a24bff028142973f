package outbox

import "time"

// Limits bound the runs of one subscription, across all its workers. Zero is no limit. A message
// that waits for a limit holds no handler and spends no attempt.
type Limits struct {
	// Concurrency is the most runs at once.
	Concurrency int
	// Rate bounds how often runs start. A retry is a run like any other.
	Rate Rate
	// TenantConcurrency and TenantRate are the same for each tenant. They do not bind messages
	// that have none.
	TenantConcurrency int
	TenantRate        Rate
}

// Rate allows at most Count starts in any span of Per. They are spread evenly, and what goes
// unused is not saved up.
type Rate struct {
	Count int
	Per   time.Duration
}
