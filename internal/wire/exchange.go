package wire

import "time"

// Claimed is a leased message.
type Claimed struct {
	ID       int64
	Topic    string
	Key      string
	UUID     string
	Metadata []byte // a JSON object of strings, or nil
	Payload  []byte
	// MaxAttempts is the message's own limit, or 0.
	MaxAttempts int
	Priority    int
	PublishedAt time.Time
	// Waited is the time from its publish, or due time, to its claim.
	Waited time.Duration
	// Attempts is the number spent before this run.
	Attempts int
	// Suspicion counts expired leases, as the column of that name does.
	Suspicion int
	// Missing means that the message was deleted from the log by hand.
	Missing bool
	// Withdrawn means that the job was cancelled or superseded, and must not start.
	Withdrawn bool
	// StartBy, if set, is when the start that a rate has allowed lapses.
	StartBy time.Time
}

// Suspect reports whether the message must run apart from other suspects.
func (c *Claimed) Suspect() bool { return c.Suspicion >= 2 }

// Culprit reports whether a lease expired during its last attempt, or during a run apart
// from other suspects.
func (c *Claimed) Culprit() bool { return c.Suspicion >= 3 }

// Size is the memory that the message takes while it is held, roughly.
func (c *Claimed) Size() int64 { return int64(len(c.Payload) + len(c.Metadata)) }

// Failure is what becomes of a message whose run did not succeed.
type Failure struct {
	Error string
	// Spend is true if the run counts as an attempt.
	Spend bool
	// Delay is the wait before the next run, unless the message is Dead.
	Delay time.Duration
	Dead  bool
	// Unblock frees the key of a dead message, whatever the subscription's mode.
	Unblock bool
	// Lapsed means that the lease ran out during the run, which counts as a crash.
	Lapsed bool
	// WaitsFor names what would end the Delay early, or is "".
	WaitsFor string
}

// Results is what a worker reports in an exchange.
type Results struct {
	Acks []int64
	// GivenBack lists the deliveries that leave the lease unfinished. Those without an
	// entry in Failures are released as they were.
	GivenBack []int64
	Failures  map[int64]Failure
	Remarks   map[int64]*Remark
	// Holding is true if the worker holds anything else, and Lanes lists where.
	Holding bool
	Lanes   []string
	// FullLanes are those of Lanes to which nothing may be added.
	FullLanes []string
	// OpenLanes are those whose messages wait for a batch to fill.
	OpenLanes []string
}

// Demand is what a worker asks for in an exchange. The SQL type request explains it.
type Demand struct {
	Room    int
	Bytes   int64
	Run     int
	Slots   int
	Suspect bool
	Hungry  bool
}
