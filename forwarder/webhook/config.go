package webhook

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// Config tunes a Publisher. The zero value is valid, and sends unsigned envelopes.
type Config struct {
	// Secrets sign each request, with one signature for each. To rotate a secret, list
	// the new one beside the old until the receiver has changed over.
	Secrets []string

	// Scheme is the form of the signature. The default is [SchemeOutbox].
	Scheme Scheme

	// RawPayload sends the payload as the body, in place of an [Envelope]. The topic,
	// key and metadata are then not sent.
	RawPayload bool

	// Headers are added to each request. Their values never appear in errors.
	Headers http.Header

	// Timeout limits a request, from connecting to the end of the reply. The default is 15s.
	Timeout time.Duration

	// MaxRetryAfter caps the wait that a reply's Retry-After can ask for. The default is 10m.
	MaxRetryAfter time.Duration

	// PermanentStatuses, each from 300 to 599, make a dead letter at once, as 400, 413 and
	// 422 always do. List one only if the receiver uses it to refuse a single message: if
	// a proxy or a wrong secret can cause it, every message dies for as long as that lasts.
	PermanentStatuses []int

	// TLS gives a private CA or a client certificate to the default Transport. A receiver
	// may renegotiate TLS 1.2 to ask for the certificate, as often as it likes unless
	// Renegotiation is RenegotiateOnceAsClient. To forbid that, set Transport instead.
	TLS *tls.Config

	// Transport makes the requests. The default reuses connections, and honours
	// HTTPS_PROXY, HTTP_PROXY and NO_PROXY. A panic in its RoundTrip fails that request. One
	// on a goroutine that it starts, as an [http.Transport] does to dial, cannot be recovered.
	Transport http.RoundTripper
}

// resolve fills in the defaults and checks the result.
func (c Config) resolve() (Config, error) {
	c.Timeout = cmp.Or(c.Timeout, 15*time.Second)
	c.MaxRetryAfter = cmp.Or(c.MaxRetryAfter, 10*time.Minute)
	if c.Timeout < 0 || c.MaxRetryAfter < 0 {
		return c, fmt.Errorf("the Timeout (%s) and MaxRetryAfter (%s) may not be negative", c.Timeout, c.MaxRetryAfter)
	}
	if c.TLS != nil && c.Transport != nil {
		return c, errors.New("set TLS or Transport, not both")
	}
	for _, code := range c.PermanentStatuses {
		if code < 300 || code > 599 {
			return c, fmt.Errorf("PermanentStatuses has %d, which is not an HTTP status from 300 to 599", code)
		}
	}
	c.PermanentStatuses = slices.Clone(c.PermanentStatuses)
	return c, nil
}
