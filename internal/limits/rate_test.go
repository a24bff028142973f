package limits_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/limits"
)

func TestARateSurvivesBeingWrittenAndRead(t *testing.T) {
	t.Parallel()
	for text, rate := range map[string]outbox.Rate{
		"0":         {},
		"100/s":     {Count: 100, Per: time.Second},
		"60/m":      {Count: 60, Per: time.Minute},
		"1000/h":    {Count: 1000, Per: time.Hour},
		"10/day":    {Count: 10, Per: 24 * time.Hour},
		"5/10s":     {Count: 5, Per: 10 * time.Second},
		"5/90m":     {Count: 5, Per: 90 * time.Minute},
		"1/366days": {Count: 1, Per: 366 * 24 * time.Hour},
		"1/250ms":   {Count: 1, Per: 250 * time.Millisecond},
		"1/1.5ms":   {Count: 1, Per: 1500 * time.Microsecond},
	} {
		got, err := limits.ParseRate(text)
		require.NoError(t, err)
		assert.Equal(t, rate, got)
		assert.Equal(t, text, limits.FormatRate(rate))
	}
}

func TestARateHasOtherSpellings(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"3 / minute": "3/m", "3/1h30m": "3/90m", "3/24h": "3/day", "3/7d": "3/7days", "3/0.5s": "3/500ms"} {
		got, err := limits.ParseRate(text)
		require.NoError(t, err)
		assert.Equal(t, want, limits.FormatRate(got))
	}
}

func TestABadRateSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	for want, texts := range map[string][]string{
		"is not a count and a period": {"", "100", "fast"},
		"needs a whole count":         {"/s", "0/s", "-1/s", "1.5/s", "1000000001/s"},
		"needs a period such as":      {"1/", "1/10", "1/month", "1/M", "1/s/s", "1/213504days", "1/99999999999999999999s"},
		"outside the range 1ms":       {"1/0s", "1/-1s", "1/1us", "1/367days"},
	} {
		for _, text := range texts {
			_, err := limits.ParseRate(text)
			assert.ErrorContains(t, err, want, text)
		}
	}
}
