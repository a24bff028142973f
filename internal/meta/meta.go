// Package meta names the metadata through which a message carries its options.
package meta

// The publisher moves these into columns. Only Key comes back on delivery.
const (
	Key         = "_outbox_key"
	Delay       = "_outbox_delay"
	RunAt       = "_outbox_run_at"
	MaxAttempts = "_outbox_max_attempts"
)

// IsOption reports whether name is one of the outbox's own entries.
func IsOption(name string) bool {
	return name == Key || name == Delay || name == RunAt || name == MaxAttempts
}
