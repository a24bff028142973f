// Package wire holds the plain data that passes between the other packages: a message's
// options and limits, topic patterns, and what a worker and the database tell each other.
// It does no I/O.
package wire

// The metadata entries through which a message carries its options. The publisher moves
// them into columns, and only the key comes back on delivery.
const (
	KeyEntry         = "_outbox_key"
	DelayEntry       = "_outbox_delay"
	RunAtEntry       = "_outbox_run_at"
	MaxAttemptsEntry = "_outbox_max_attempts"
)

// These two options are stored with the rest of the metadata, unless they are "" or 0, and come
// back on delivery.
const (
	TenantEntry   = "_outbox_tenant"
	PriorityEntry = "_outbox_priority"
)

// IsOption reports whether name is one of the outbox's own entries.
func IsOption(name string) bool {
	switch name {
	case KeyEntry, DelayEntry, RunAtEntry, MaxAttemptsEntry, TenantEntry, PriorityEntry:
		return true
	}
	return false
}
