// Package posting makes one signed request of a webhook, for the packages webhook and endpoints.
// No error of it has a secret, a header's value, or more of the URL than its host.
package posting

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/watermill-outbox/outbox/internal/credential"
)

// Target is where requests go, and how they are signed. It is safe for concurrent use.
type Target struct {
	url, host string
	scheme    Scheme
	keys      [][]byte
	headers   http.Header
	redactor  func() *strings.Replacer
}

// NewTarget checks its arguments, and contacts nothing.
func NewTarget(address string, scheme Scheme, secrets []string, headers http.Header, check credential.Checker) (*Target, error) {
	address = escapeSpaces(address)
	if err := check.URL(address); err != nil {
		return nil, err
	}
	parsed, err := url.Parse(address)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Hostname() == "" {
		return nil, errors.New("the URL is not of the form https://host/path, with special characters percent-encoded")
	}
	t := &Target{url: address, host: parsed.Hostname(), scheme: scheme}
	if t.headers, err = checkHeaders(headers, check); err != nil {
		return nil, err
	}
	if t.keys, err = scheme.Keys(secrets, check); err != nil {
		return nil, err
	}
	secrets = slices.Clone(secrets)
	t.redactor = sync.OnceValue(func() *strings.Replacer { return newRedactor(parsed, secrets, t.headers) })
	return t, nil
}

// Host is the URL's name or address, without a port.
func (t *Target) Host() string { return t.host }

// escapeSpaces mends a query, which net/http sends as it is. A space there breaks the request
// line, and the server's 400 would make a dead letter of every message.
func escapeSpaces(endpoint string) string {
	base, query, ok := strings.Cut(endpoint, "?")
	if !ok {
		return endpoint
	}
	return base + "?" + strings.ReplaceAll(strings.TrimRight(query, " "), " ", "%20")
}

var reservedHeaders = []string{
	headerMessageID, headerSignature, headerStandardID, headerStandardTime, headerStandardSignature,
	"Content-Length", "Transfer-Encoding",
}

// checkHeaders returns a copy with canonical names.
func checkHeaders(given http.Header, check credential.Checker) (http.Header, error) {
	headers := http.Header{}
	for name, values := range given {
		if !httpguts.ValidHeaderFieldName(name) {
			// The name is not quoted, since it may be a whole header line.
			return nil, fmt.Errorf("a header's name of %d bytes is empty or has a space, colon or other character that HTTP forbids", len(name))
		}
		if slices.Contains(reservedHeaders, http.CanonicalHeaderKey(name)) {
			return nil, fmt.Errorf("header %s is set for each request and cannot be configured", name)
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) {
				return nil, fmt.Errorf("the value of header %s has a line break or another control character", name)
			}
			if err := check.Header(name, value); err != nil {
				return nil, err
			}
			headers.Add(name, value)
		}
	}
	return headers, nil
}
