// Package limits checks [outbox.Limits], and gives them the form in which they are stored.
package limits

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox"
)

const (
	mostRuns = 1_000_000_000
	minPer   = time.Millisecond
	maxPer   = 366 * 24 * time.Hour
)

// Check returns an error that names each bad field.
func Check(l outbox.Limits) error {
	return errors.Join(
		CheckConcurrency("Limits.Concurrency", l.Concurrency), CheckRate("Limits.Rate", l.Rate),
		CheckConcurrency("Limits.TenantConcurrency", l.TenantConcurrency), CheckRate("Limits.TenantRate", l.TenantRate),
	)
}

// CheckConcurrency calls the value name in its error.
func CheckConcurrency(name string, n int) error {
	if n < 0 || n > mostRuns {
		return fmt.Errorf("%s %d is outside the range 1 to %d; 0 is no limit", name, n, mostRuns)
	}
	return nil
}

// CheckRate calls the value name in its error.
func CheckRate(name string, r outbox.Rate) error {
	switch {
	case r == outbox.Rate{}:
		return nil
	case r.Count < 1 || r.Count > mostRuns:
		return fmt.Errorf("%s has a count of %d, outside the range 1 to %d; for no limit, give no period either", name, r.Count, mostRuns)
	case r.Per < minPer || r.Per > maxPer:
		return fmt.Errorf("%s has a period of %v, outside the range %v to 366 days", name, r.Per, minPer)
	}
	return nil
}

// Stored is a layer of limits as the SQL functions take it. A nil field leaves the limit to the
// layer below, and a zero lifts it.
type Stored struct {
	Concurrency       *int        `json:"concurrency,omitempty"`
	Rate              *StoredRate `json:"rate,omitempty"`
	TenantConcurrency *int        `json:"tenant_concurrency,omitempty"`
	TenantRate        *StoredRate `json:"tenant_rate,omitempty"`
}

// StoredRate is an [outbox.Rate] in microseconds.
type StoredRate struct {
	Count int   `json:"count"`
	PerUS int64 `json:"per_us"`
}

// StoreRate rounds the period up.
func StoreRate(r outbox.Rate) *StoredRate {
	return &StoredRate{Count: r.Count, PerUS: (r.Per + time.Microsecond - 1).Microseconds()}
}

// Declared encodes a worker's limits as the lowest layer, which has no zeros.
func Declared(l outbox.Limits) string {
	var s Stored
	if l.Concurrency > 0 {
		s.Concurrency = &l.Concurrency
	}
	if l.Rate.Count > 0 {
		s.Rate = StoreRate(l.Rate)
	}
	if l.TenantConcurrency > 0 {
		s.TenantConcurrency = &l.TenantConcurrency
	}
	if l.TenantRate.Count > 0 {
		s.TenantRate = StoreRate(l.TenantRate)
	}
	text, _ := json.Marshal(s) // it holds only numbers
	return string(text)
}
