package wire

import (
	"encoding/json"
	"time"
)

// EndpointQueue is the job queue of package endpoints, as in the SQL function has_probes.
const EndpointQueue = "outbox.endpoints"

// EndpointLabel is the [Failure.WaitsFor] of a delivery that a customer's endpoint has failed.
// With it, package admin does not count that among the operator's problems.
const EndpointLabel = "its endpoint"

// OfEndpoint reports whether a customer's endpoint is to blame, so that no error is logged.
func (f *Failure) OfEndpoint() bool { return f.WaitsFor == EndpointLabel }

// Sign is what a run shows of its tenant. The SQL function heed explains each.
type Sign string

// The signs.
const (
	Well    Sign = "well"
	Refused Sign = "refused"
	Failed  Sign = "failed"
	Down    Sign = "down"
)

// Remark is what a run says besides its verdict. It is stored together with that.
type Remark struct {
	// Detail goes into the history, even for a success.
	Detail json.RawMessage
	// Discard makes an ack end the message as discarded.
	Discard bool

	Sign Sign
	// Slow means that the failure held its handler for long.
	Slow bool
	// Wait is a rest that the tenant has asked for. LongestRest bounds one that its failures earn it.
	Wait, LongestRest time.Duration
}
