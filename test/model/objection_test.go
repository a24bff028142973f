//go:build model

package model

import "fmt"

// fault is a kind of broken promise.
type fault string

const (
	phantom     fault = "phantom"             // what was never committed, or is finished, was leased
	early       fault = "early"               // before its due time
	outOfOrder  fault = "out of order"        // before an earlier message of its key
	heldTwice   fault = "held twice"          // a message or a key is in two leases
	overLimit   fault = "over a limit"        // or during a pause
	outranked   fault = "outranked"           // before a message of a higher priority
	afterCancel fault = "run after a cancel"  // or after it was superseded
	unfenced    fault = "unfenced"            // a worker acted on what it no longer held
	deleted     fault = "deleted too soon"    // while unfinished or young
	wrongStatus fault = "wrong status"        // as the tables, a job's status or an operator tell it
	wrongAnswer fault = "wrong answer"        // from any other call
	stuck       fault = "stuck"               // what could run was not leased
	leftOver    fault = "left over"           // rows remain after the last cleanup
	sqlError    fault = "error from database" // which includes a wait for a lock
)

// objection ends a run. It travels as a panic, which play recovers.
type objection struct {
	fault  fault
	detail string
}

func (o *objection) String() string { return string(o.fault) + ": " + o.detail }

func insist(holds bool, f fault, format string, args ...any) {
	if !holds {
		panic(&objection{f, fmt.Sprintf(format, args...)})
	}
}

func expect[T comparable](got, want T, f fault, what string, args ...any) {
	if got != want {
		insist(false, f, "%s is %v, and should be %v", fmt.Sprintf(what, args...), got, want)
	}
}

func check(err error) { insist(err == nil, sqlError, "%v", err) }

func must[T any](value T, err error) T {
	check(err)
	return value
}
