package wire

import (
	"strconv"
	"strings"
)

// The forwarder labels each message that waits for a destination, in [Failure.WaitsFor]. It finds
// the messages again by how their labels begin, and package admin tells from them which
// destinations are down. A label is one of the two beginnings, the destination's quoted name,
// what is awaited, and perhaps a mark.
const (
	// ParkedLabel begins the label of a message that waits until the forwarder fetches it.
	ParkedLabel = "parked until destination "
	// RetriedLabel begins that of a message that comes due by itself.
	RetriedLabel = "retried until destination "

	// BusyMark says that the destination has not failed, but has no room.
	BusyMark = " (busy)"
	// LastingMark says that the destination has failed for too long to call it a blip.
	LastingMark = " (lasting)"
)

// UnknownJobLabel is that of a job that a worker has left for one that knows it.
const UnknownJobLabel = "a worker that knows the job"

// Wait is what a label says.
type Wait struct {
	Destination   string
	Busy, Lasting bool
}

// ParseWait reads a label. It is false for one that the forwarder did not write.
func ParseWait(label string) (Wait, bool) {
	for _, beginning := range []string{ParkedLabel, RetriedLabel} {
		if rest, ok := strings.CutPrefix(label, beginning); ok {
			quoted, _ := strconv.QuotedPrefix(rest) // "" if there is none, which Unquote refuses
			name, err := strconv.Unquote(quoted)
			return Wait{Destination: name, Busy: strings.HasSuffix(rest, BusyMark), Lasting: strings.HasSuffix(rest, LastingMark)}, err == nil
		}
	}
	return Wait{}, false
}
