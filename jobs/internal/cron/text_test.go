package cron_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAScheduleIsSpelledWithTheSameTicks(t *testing.T) {
	for expression, want := range map[string]string{
		"@daily": "0 0 * * *", "30 2 * * mon-fri": "30 2 * * 1-5", "0,20,40 */6 */10 jan,jul ?": "*/20 */6 */10 1,7 *",
		"5/15 0-3,22,23 1-31 * fri": "5,20,35,50 0-3,22-23 1-31 * 5", "0,20,41 0,12 * * *": "0,20,41 0,12 * * *",
		"@every 90s": "@every 1m30s", "@every 600s": "@every 10m", "@every 24h": "@every 24h", "@every 10s": "@every 10s",
	} {
		s := parse(t, expression, "Europe/Berlin")
		assert.Equal(t, want, s.String())
		assert.Equal(t, s.Fingerprint(), parse(t, want, "Europe/Berlin").Fingerprint(), expression)
	}
}
