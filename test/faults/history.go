// Package faults is the fault suite: real publisher and worker processes under injected
// faults, and a checker of the history that they record. See docs/fault-suite.md.
//
// This package's plain files are the history and the checker, which know nothing of the
// outbox. The harness is in the test files with the build tag faults.
package faults

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// Time is nanoseconds on the machine's clock, which PostgreSQL and every process share.
type Time int64

// Now reads the clock.
func Now() Time { return Time(time.Now().UnixNano()) }

func (t Time) String() string { return time.Unix(0, int64(t)).UTC().Format("15:04:05.000000") }

// Kind is what an Event reports.
type Kind uint8

// The kinds of Event. A publisher that cannot know how a commit ended records neither
// Committed nor RolledBack, and a handler that is killed records only Started.
const (
	Publishing Kind = iota + 1 // before the message is sent
	Committed                  // after COMMIT has succeeded
	RolledBack                 // the message's transaction or savepoint will not commit
	Started                    // a handler has the message
	Succeeded                  // it is about to return nil, and its transaction to commit
	Failed                     // it is about to return an error or panic

	Excused         // as Failed, in a way that need not spend an attempt
	Discarding      // an operator is about to discard the message in a group
	CancelCommitted // after the COMMIT of a job's cancel has succeeded
	SaidSucceeded   // a job's status was read
	SaidCancelled
	Terminating // the process of Tx is about to be told to shut down
)

func (k Kind) ofRun() bool { return Started <= k && k <= Excused }

// Topic decides which groups get a message. The outcomes of all but Plain are checked.
type Topic uint8

// The topics.
const (
	Plain Topic = iota
	Refund
	Job
	BatchJob
	LimitedJob
)

// Event is one record of a history. Its size divides a page, so that a process that is
// killed in the middle of a write leaves only whole records.
//
// Processes of the last release write to the same file, so no field may move. Those of the
// first release leave Topic, MaxAttempts, Attempt, Place and a run's Tx zero.
type Event struct {
	Kind    Kind
	Time    Time
	Message int64 // rises within a transaction
	Key     int32 // 0: none
	// Tx names the transaction of a Publishing, or the call of a handler: see CallOf.
	Tx int64

	// Of Publishing.
	Delay       uint32 // nanoseconds
	Topic       Topic
	MaxAttempts uint8 // 0: the group's

	// Of a run.
	Attempt   uint8
	Place     uint8 // in its batch, from 1
	HasEffect bool  // it writes in its transaction. Of Publishing: all its runs do.
	Group     uint8
	Lease     int64
	Claim     int64 // the exchange of that lease that took the message
	Since     Time  // when it started, which also names it
	Live      bool  // its context had not been cancelled at Time
}

const callBits = 40

// CallOf names the nth call of a handler in a process.
func CallOf(process, n int64) int64 { return process<<callBits + n }

func (e *Event) process() int64 { return e.Tx >> callBits }

// Effect is a row that a handler's transaction has committed.
type Effect struct {
	Group   uint8
	Message int64
	Since   Time // of the run that wrote it
}

// Expiry is the database's word on a lease that ran out.
type Expiry struct {
	// Claim is the last that it covers. A worker that never heard of its lease may start it anew.
	Claim   int64
	Expired Time
	Removed Time // when it had lost the last of its messages, or 0
}

// Claim is one exchange of a lease.
type Claim struct{ Lease, Number int64 }

// Delivery is a message in one group.
type Delivery struct {
	Group   uint8
	Message int64
}

// Group is what a subscription was promised.
type Group struct {
	Topics      []Topic
	MaxAttempts int // 0: no bound is checked
	BatchSize   int
	Limits      Limits
}

// History is all that is known of a run of the suite, once it has come to rest.
type History struct {
	Groups []Group
	Events []Event
	// Ledger lists the messages whose transactions committed, by the rows that those
	// transactions wrote beside them.
	Ledger   []int64
	Effects  []Effect
	Expiries map[int64][]Expiry // by lease, in order of Claim
	// Claims has the time at which the database began each exchange of a job queue.
	Claims   map[Claim]Time
	Requeues map[Delivery][]Time
	// Cancels has the jobs whose cancel committed, by a row that it wrote, and whether it found them unfinished.
	Cancels map[int64]bool
	Endings map[Delivery]Ending
	// Unfinished describes what the outbox still holds for a group.
	Unfinished []string
}

// expiryOf returns the end of a run's lease, if it ran out.
func (h *History) expiryOf(run *Event) (Expiry, bool) {
	for _, expiry := range h.Expiries[run.Lease] {
		if expiry.Claim >= run.Claim {
			return expiry, true
		}
	}
	return Expiry{}, false
}

// Recorder appends events to a file that any number of processes share. It buffers
// nothing, so what it has recorded outlives a SIGKILL.
type Recorder struct{ file *os.File }

// NewRecorder opens a history file, and creates it if need be.
func NewRecorder(path string) (*Recorder, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	return &Recorder{file}, err
}

// Record is safe for concurrent use.
func (r *Recorder) Record(events ...Event) error {
	return binary.Write(r.file, binary.LittleEndian, events)
}

// Close closes the file.
func (r *Recorder) Close() error { return r.file.Close() }

// ReadEvents returns what was recorded in a file.
func ReadEvents(path string) (_ []Event, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	events := make([]Event, 0, info.Size()/int64(binary.Size(Event{})))
	for in := bufio.NewReader(file); ; {
		var event Event
		switch err := binary.Read(in, binary.LittleEndian, &event); {
		case errors.Is(err, io.EOF):
			return events, nil
		case err != nil:
			return nil, fmt.Errorf("read event %d of %s: %w", len(events)+1, path, err)
		}
		events = append(events, event)
	}
}
