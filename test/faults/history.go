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
)

// Event is one record of a history. Its size divides a page, so that a process that is
// killed in the middle of a write leaves only whole records.
type Event struct {
	Kind    Kind
	Time    Time
	Message int64 // rises within a transaction
	Key     int32 // 0: none

	// Of Publishing.
	Tx        int64
	Delay     time.Duration
	HasEffect bool // handlers write to the database in their transaction

	// Of a run.
	Group uint8
	Lease int64
	Claim int64 // the exchange of that lease that took the message
	Since Time  // when it started, which also names it
	Live  bool  // its context had not been cancelled at Time
}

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

// History is all that is known of a run of the suite, once it has come to rest.
type History struct {
	Groups int
	Limits map[uint8]Limits // by group
	Events []Event
	// Ledger lists the messages whose transactions committed, by the rows that those
	// transactions wrote beside them.
	Ledger   []int64
	Effects  []Effect
	Expiries map[int64][]Expiry // by lease, in order of Claim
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
