package forwardconfig

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
)

func TestLimits(t *testing.T) {
	for text, want := range map[string]outbox.Limits{
		"": {},
		"limits: {concurrency: 20, rate: 5_000/s, tenant_concurrency: 2, tenant_rate: 60 / minute}": {
			Concurrency: 20, Rate: outbox.Rate{Count: 5000, Per: time.Second}, TenantConcurrency: 2, TenantRate: outbox.Rate{Count: 60, Per: time.Minute},
		},
		"limits:\n  concurrency: ${EMPTY:-0}\n  rate: ${EMPTY:-0}\n": {},
	} {
		f, err := parse(sample(t) + text)
		require.NoError(t, err, text)
		assert.Equal(t, want, f.Config.Subscriber.Limits)
		assert.Empty(t, f.Warnings)
		assert.NoError(t, f.Close())
	}
}

func TestABadLimitHasItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		"limits: 20":                      `21:9: limits must be a mapping`,
		"limits: {rates: 1/s}":            `21:10: unknown key "rates" in limits: expected concurrency, rate, tenant_concurrency or tenant_rate`,
		"limits: {rate: 100}":             `21:16: the rate "100" is not a count and a period, such as 100/s`,
		"limits: {tenant_rate: 1/month}":  `21:23: the rate "1/month" needs a period such as`,
		"limits: {concurrency: -1}":       `21:23: concurrency -1 is outside the range`,
		"limits: {concurrency: 5/s}":      `21:23: concurrency is "5/s": expected a whole number`,
		"limits: {tenant_concurrency: ~}": `21:30: tenant_concurrency is empty`,
	} {
		_, err := parse(sample(t) + text)
		assert.ErrorContains(t, err, "outbox.yaml:"+want)
	}
}

func TestARateBesideAnIgnoredRouteIsPointedOut(t *testing.T) {
	f, err := parse("destinations: {}\nroutes: [{match: 'debug.*', ignore: true}]\nlimits: {tenant_rate: 1/s}")
	require.NoError(t, err)
	assert.Equal(t, []string{`outbox.yaml:3:9: the messages that route "debug.*" ignores use up the rate too`}, f.Warnings)
}
