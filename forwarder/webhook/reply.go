package webhook

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/posting"
)

// StatusError is a reply whose status is not 2xx. Find it with [errors.As] in the error of
// [Publisher.Publish], or of a forwarder's hooks. There, a message that was parked without
// being sent has the reply that parked its destination.
//
// Its text has the start of the reply's body, with the request's secrets hidden.
type StatusError struct {
	// StatusCode is the HTTP status, such as 404.
	StatusCode int

	detail string
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("status %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
	if e.detail != "" {
		text += ": " + e.detail
	}
	return text
}

// judge turns a reply into nil or a verdict.
func (p *Publisher) judge(reply posting.Reply) error {
	code := reply.Status
	if reply.Accepted() {
		return nil
	}

	refusal := &StatusError{StatusCode: code}
	if code/100 == 3 {
		refusal.detail = "redirects are not followed, so configure the final URL"
	} else if excerpt := strings.TrimSpace(p.target.Redact(reply.Body)); excerpt != "" {
		refusal.detail = fmt.Sprintf("%.300q", excerpt)
	}

	// Any other status may speak of the message or of the destination, as a proxy's 404 does.
	// The forwarder tells which by whether other messages get through.
	var err error = refusal
	switch {
	case reply.BlamesBody(), slices.Contains(p.config.PermanentStatuses, code):
		return outbox.Permanent(err)
	case code == http.StatusTooManyRequests, code == http.StatusServiceUnavailable:
		err = &forwarding.OutageError{Err: err}
	case code == http.StatusGone:
		err = &forwarding.OutageError{Err: err, Down: true}
	}
	if wait := min(reply.RetryAfter, p.config.MaxRetryAfter); wait > 0 {
		return outbox.RetryAfter(err, wait)
	}
	return err
}
