package handling

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// ErrAlone is the one of Failures that asks for a message to run again by itself, with no attempt spent.
var ErrAlone = errors.New("it must run alone")

// Failures is the error by which a batch's handler fails single messages, by their indexes.
type Failures map[int]error

func (f Failures) Error() string {
	failed := slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(i int) bool { return f[i] == nil })
	if len(failed) == 0 {
		return "no message of the batch failed"
	}
	return fmt.Sprintf("%d of the batch failed, first the one at index %d: %v", len(failed), failed[0], f[failed[0]])
}

// Named returns the Failures in a handler's error, and whether they are all that has failed. They
// are not if another error is joined to them.
func Named(err error) (_ Failures, only bool) {
	for err != nil {
		switch e := err.(type) { //nolint:errorlint // this is the walk
		case Failures:
			return e, true
		case interface{ Unwrap() error }:
			if err = e.Unwrap(); err == nil {
				return nil, false
			}
		case interface{ Unwrap() []error }:
			if len(e.Unwrap()) != 1 || e.Unwrap()[0] == nil {
				return nil, false
			}
			err = e.Unwrap()[0]
		default:
			return nil, false
		}
	}
	return nil, true
}
