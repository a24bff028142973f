// Package limitfield has the text of limits and holds that the command, the dashboard and the metrics share.
package limitfield

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limits"
)

// Field is one of the four limits, named by its hold.
type Field admin.Hold

// The fields.
const (
	Concurrency       = Field(admin.HoldConcurrency)
	Rate              = Field(admin.HoldRate)
	TenantConcurrency = Field(admin.HoldTenantConcurrency)
	TenantRate        = Field(admin.HoldTenantRate)
)

// The fields that a subscription has, and those that a tenant has.
var (
	OfSubscription = []Field{Concurrency, Rate, TenantConcurrency, TenantRate}
	OfTenant       = []Field{TenantConcurrency, TenantRate}
)

// IsRate tells a rate from a number of runs at once.
func (f Field) IsRate() bool { return f == Rate || f == TenantRate }

// In returns the field's value.
func (f Field) In(l admin.Limits) admin.Limit {
	return map[Field]admin.Limit{Concurrency: l.Concurrency, Rate: l.Rate, TenantConcurrency: l.TenantConcurrency, TenantRate: l.TenantRate}[f]
}

// Set adds to a change the value that a person has typed, or says what is wrong with it.
func (f Field) Set(change *admin.LimitChange, text string) (err error) {
	switch f {
	case Concurrency:
		change.Concurrency, err = parseConcurrency(text)
	case Rate:
		change.Rate, err = parseRate(text)
	case TenantConcurrency:
		change.TenantConcurrency, err = parseConcurrency(text)
	case TenantRate:
		change.TenantRate, err = parseRate(text)
	}
	return err
}

// Clear adds to a change the removal of the field's override.
func (f Field) Clear(change *admin.LimitChange) { change.Clear = append(change.Clear, admin.Hold(f)) }

func parseConcurrency(text string) (*int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("the concurrency %.40q is not a number of runs, such as 20; 0 is no limit", text)
	}
	return &n, limits.CheckConcurrency("the concurrency", n)
}

func parseRate(text string) (*outbox.Rate, error) {
	rate, err := limits.ParseRate(text)
	return &rate, err
}

// Value writes a limit as [Field.Set] reads it.
func Value(l admin.Limit) string {
	if l.Count == 0 || l.PerSeconds == 0 {
		return strconv.Itoa(l.Count)
	}
	return limits.FormatRate(outbox.Rate{Count: l.Count, Per: time.Duration(math.Round(l.PerSeconds*1e6)) * time.Microsecond})
}

// Text is Value for reading only: it has a word for no limit.
func Text(l admin.Limit) string {
	if l.Count == 0 {
		return "none"
	}
	return Value(l)
}
