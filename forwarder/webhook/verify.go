package webhook

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/watermill-outbox/outbox/internal/credential"
	"github.com/watermill-outbox/outbox/internal/posting"
)

// The errors of [Verifier.Verify] wrap one of these.
var (
	// ErrSignature means that the signature is missing, malformed or wrong.
	ErrSignature = errors.New("webhook: invalid signature")
	// ErrTimestamp means that the signature is right, but was made too long ago or in the future.
	ErrTimestamp = errors.New("webhook: timestamp outside the tolerance")
)

// VerifierConfig tunes a Verifier. The zero value is valid.
type VerifierConfig struct {
	// Scheme must be the sender's. The default is [SchemeOutbox].
	Scheme Scheme
	// Tolerance is how far a request's timestamp may be from this machine's clock, either
	// way. It bounds how long a captured request can be replayed. The default is 5m.
	Tolerance time.Duration
	// MaxBodyBytes is the largest body that Middleware reads. The default, 32 MiB, fits
	// the envelope of any payload within the publisher's default limit.
	MaxBodyBytes int64
}

// Verifier checks the signatures of requests. It is safe for concurrent use.
type Verifier struct {
	config VerifierConfig
	keys   [][]byte
}

// NewVerifier returns a Verifier that accepts a signature made with any of the secrets.
// It refuses the same secrets as [New].
func NewVerifier(secrets []string, config VerifierConfig) (*Verifier, error) {
	config.Tolerance = cmp.Or(config.Tolerance, 5*time.Minute)
	config.MaxBodyBytes = cmp.Or(config.MaxBodyBytes, 32<<20)
	if config.Tolerance < 0 || config.MaxBodyBytes < 0 {
		return nil, fmt.Errorf("webhook: Tolerance (%s) and MaxBodyBytes (%d) may not be negative", config.Tolerance, config.MaxBodyBytes)
	}
	if len(secrets) == 0 {
		return nil, errors.New("webhook: a Verifier needs at least one secret")
	}
	keys, err := posting.Scheme(config.Scheme).Keys(secrets, credential.Checker{})
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return &Verifier{config: config, keys: keys}, nil
}

// Verify returns nil if the headers hold a fresh signature of body, which must be the
// bytes as received. Signatures are compared in constant time.
func (v *Verifier) Verify(header http.Header, body []byte) error {
	timestamp, matched := posting.Scheme(v.config.Scheme).Verify(header, v.keys, body)
	seconds, err := strconv.ParseUint(timestamp, 10, 40)
	if err != nil {
		return fmt.Errorf("%w: its headers are missing or malformed", ErrSignature)
	}
	if !matched {
		return fmt.Errorf("%w: it matches no secret", ErrSignature)
	}
	if off := time.Since(time.Unix(int64(seconds), 0)).Abs(); off > v.config.Tolerance {
		return fmt.Errorf("%w: it is %s from this clock, over %s", ErrTimestamp, off.Round(time.Second), v.config.Tolerance)
	}
	return nil
}

// Middleware passes on only the requests that Verify accepts, with their bodies intact.
// It answers a wrong signature with 401, and a stale timestamp or a broken-off body with
// 408. A forwarder retries both, so a wrong secret or clock only delays messages. Too
// large a body gets 413, which makes a dead letter.
func (v *Verifier) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, v.config.MaxBodyBytes))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			http.Error(w, fmt.Sprintf("webhook: the body is over the limit of %d bytes", v.config.MaxBodyBytes), http.StatusRequestEntityTooLarge)
			return
		}
		if err != nil {
			http.Error(w, "webhook: the body could not be read", http.StatusRequestTimeout)
			return
		}
		switch err := v.Verify(r.Header, body); {
		case errors.Is(err, ErrTimestamp):
			http.Error(w, err.Error(), http.StatusRequestTimeout)
		case err != nil:
			http.Error(w, err.Error(), http.StatusUnauthorized)
		default:
			verified := *r
			verified.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, &verified)
		}
	})
}
