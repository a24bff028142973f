package wire

import "time"

// BatchRule says when a batch closes. Messages share a batch only if they have the same *BatchRule.
type BatchRule struct {
	Size  int
	Bytes int64
	Wait  time.Duration
	// ByTopic keeps topics apart.
	ByTopic bool
}

// Batching says which messages of a subscription are handed out in batches. The zero value is none.
type Batching struct {
	// RuleOf returns nil for a topic whose messages go one by one.
	RuleOf func(topic string) *BatchRule
	// Smallest is the least Size of any topic, which is 1 if some have no rule.
	Smallest int
	// Reserve is how many messages each handler must be able to hold, whatever the Prefetch.
	Reserve int
}
