package endpoints

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"

	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/credential"
	"github.com/watermill-outbox/outbox/internal/posting"
)

// Limits on what a customer can register, far above any use.
const (
	maxURL     = 8 << 10
	maxSecrets = 16
	maxFields  = 64 << 10 // the bytes of the secrets and headers together
)

// ErrDeleted is what [Config.Load] returns for an endpoint that no longer exists.
var ErrDeleted = errors.New("the endpoint was deleted")

// Endpoint is a customer's receiver. The outbox does not store it.
type Endpoint struct {
	// URL is an http or https address. Redirects are not followed.
	URL string

	// Secrets sign each request, with one signature for each. There must be at least one. To rotate a
	// secret, list the new one beside the old until the customer has changed over.
	Secrets []string

	// Scheme is the form of the signature. The default is [webhook.SchemeStandard].
	Scheme *webhook.Scheme

	// Headers are added to each request. Like the secrets, their values are hidden in the log.
	Headers http.Header

	// Disabled makes the endpoint's deliveries wait, with no request made and no attempt spent.
	Disabled bool
}

// NewSecret returns 32 random bytes in the form of Standard Webhooks: whsec_ and base64.
func NewSecret() string {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	return "whsec_" + base64.StdEncoding.EncodeToString(key)
}

// Check says why no request could be made to an endpoint, in words that are fit for its customer. Call it
// before you store one. It contacts nothing, so where a host name leads is judged only when it is dialled.
func (s *Sender) Check(e Endpoint) error {
	_, err := s.target(e)
	return err
}

func (s *Sender) target(e Endpoint) (*posting.Target, error) {
	if err := e.checkSize(); err != nil {
		return nil, err
	}
	scheme := webhook.SchemeStandard
	if e.Scheme != nil {
		scheme = *e.Scheme
	}
	target, err := posting.NewTarget(e.URL, posting.Scheme(scheme), e.Secrets, e.Headers, credential.Checker{})
	if err != nil {
		return nil, err
	}
	return target, s.guard.checkLiteral(target.Host())
}

func (e Endpoint) checkSize() error {
	size := 0
	for _, secret := range e.Secrets {
		size += len(secret)
	}
	for name, values := range e.Headers {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	switch {
	case len(e.URL) > maxURL:
		return fmt.Errorf("the URL has %d bytes, over the limit of %d", len(e.URL), maxURL)
	case len(e.Secrets) == 0 || len(e.Secrets) > maxSecrets:
		return fmt.Errorf("the endpoint has %d secrets, and needs 1 to %d", len(e.Secrets), maxSecrets)
	case size > maxFields:
		return fmt.Errorf("the secrets and headers have %d bytes, over the limit of %d", size, maxFields)
	}
	return nil
}
