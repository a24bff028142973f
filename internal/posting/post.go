package posting

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

// Request is what is posted.
type Request struct {
	ID   string
	Body []byte
	// Raw means that Body is no envelope, and need not be JSON.
	Raw bool
	// Metadata may have a trace's entries, which become headers.
	Metadata map[string]string
}

// NoReplyError is a request that failed before its reply's status came.
type NoReplyError struct {
	Connected, TimedOut bool

	text  string
	cause error
}

func (e *NoReplyError) Error() string { return e.text }
func (e *NoReplyError) Unwrap() error { return e.cause }

// ErrUnsendable is a request that no retry can mend.
var ErrUnsendable = errors.New("the request cannot be built")

// Post follows no redirect. Its error is ErrUnsendable, the cause with which ctx ended, or a NoReplyError.
func (t *Target) Post(callers context.Context, transport http.RoundTripper, timeout time.Duration, r Request) (Reply, error) {
	deadline := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(callers, deadline)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})

	req, err := t.request(ctx, r)
	if err != nil {
		return Reply{}, ErrUnsendable
	}
	resp, err := (&http.Client{Transport: noRedirects{transport}}).Do(req)
	if err == nil {
		defer func() { _ = resp.Body.Close() }()
		return read(resp), nil
	}
	if callers.Err() != nil {
		return Reply{}, context.Cause(callers)
	}
	// The clock decides, since a dial or a handshake may give up before ctx does.
	failure := &NoReplyError{Connected: connected.Load(), TimedOut: !time.Now().Before(deadline)}
	if failure.TimedOut {
		failure.cause = context.DeadlineExceeded
		failure.text = fmt.Sprintf("no answer within %s: %s", timeout, failure.cause)
	} else {
		// The client's own error quotes the URL, and the cause may quote the reply.
		failure.cause = cmp.Or(errors.Unwrap(err), err)
		failure.text = t.Redact(failure.cause.Error())
	}
	return Reply{}, failure
}

func (t *Target) request(ctx context.Context, r Request) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if r.Raw && !IsJSON(r.Body) {
		req.Header.Set("Content-Type", "application/octet-stream")
	}
	req.Header.Set("User-Agent", "watermill-outbox")
	for _, name := range []string{"traceparent", "tracestate"} {
		if value := r.Metadata[name]; value != "" && isPlain(value) {
			req.Header.Set(name, value)
		}
	}
	maps.Copy(req.Header, t.headers)
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)

	id := r.ID
	if !isPlain(id) {
		id = url.PathEscape(id)
	}
	req.Header.Set(headerMessageID, id)
	t.scheme.sign(req.Header, t.keys, id, time.Now(), r.Body)
	return req, nil
}

// isPlain reports whether text survives as the value of a header.
func isPlain(text string) bool {
	return strings.TrimSpace(text) == text && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

// noRedirects hides Location from the client, which then returns a redirect as it is. The
// client would parse the header before asking CheckRedirect, and quote it in an error.
type noRedirects struct{ http.RoundTripper }

func (t noRedirects) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.RoundTripper.RoundTrip(req)
	if err == nil {
		resp.Header.Del("Location")
	}
	return resp, err
}
