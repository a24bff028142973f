package forwardconfig

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/limits"
)

// limits reads the limits of a file whose routes have been read.
func (p *parser) limits(f *File, m *mapping) outbox.Limits {
	defer m.end()
	l := outbox.Limits{
		Concurrency: m.concurrency("concurrency"), Rate: m.rate("rate"),
		TenantConcurrency: m.concurrency("tenant_concurrency"), TenantRate: m.rate("tenant_rate"),
	}
	if i := slices.IndexFunc(f.Routes, func(r forwarder.Route) bool { return r.Ignore }); i >= 0 && l.Rate.Count+l.TenantRate.Count > 0 {
		p.warnings = append(p.warnings, fmt.Sprintf("%s: the messages that route %q ignores use up the rate too", p.place(m.node), f.Routes[i].Match))
	}
	return l
}

// concurrency takes 0, unlike number, so that a variable can lift a limit.
func (m *mapping) concurrency(key string) int {
	value := m.text(key)
	if value == "" {
		return 0
	}
	n, err := strconv.Atoi(strings.ReplaceAll(value, "_", ""))
	if err != nil {
		m.fail(key, "%s is %.32q: expected a whole number, or 0 for no limit", key, value)
	} else if err := limits.CheckConcurrency(key, n); err != nil {
		m.fail(key, "%v", err)
	}
	return n
}

func (m *mapping) rate(key string) outbox.Rate {
	value := m.text(key)
	if value == "" {
		return outbox.Rate{}
	}
	rate, err := limits.ParseRate(strings.ReplaceAll(value, "_", ""))
	if err != nil {
		m.fail(key, "%v", err)
	}
	return rate
}
