package limitfield_test

import (
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
	"github.com/watermill-outbox/outbox/internal/limits"
)

// FuzzLimit checks that a typed limit has the numbers that were typed, and that it reads the same
// once it has been stored and shown in a form.
func FuzzLimit(f *testing.F) {
	for _, text := range []string{
		"20", "0", "-1", " +7 ", "60/m", "5 / 10s", "10/7days", "1/1.5s", "3/1h30m", "1/1.0005ms", "1/366d", "1/213504d", "1000000001/s", "1/", "0/s",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		countText, perText, _ := strings.Cut(text, "/")
		count, _ := new(big.Int).SetString(strings.TrimSpace(countText), 10)

		var typed, again admin.LimitChange
		if limitfield.Concurrency.Set(&typed, text) == nil {
			require.Equal(t, count.String(), limitfield.Value(admin.Limit{Count: *typed.Concurrency}))
			require.GreaterOrEqual(t, *typed.Concurrency, 0)
		}
		if err := limitfield.Rate.Set(&typed, text); err != nil {
			require.ErrorContains(t, err, "the rate ")
			return
		}
		rate := *typed.Rate
		require.NoError(t, limits.CheckRate("it", rate))
		require.Equal(t, count.String(), big.NewInt(int64(rate.Count)).String())
		if per, err := time.ParseDuration(strings.TrimSpace(perText)); err == nil {
			require.Equal(t, per, rate.Per)
		}
		read, err := limits.ParseRate(limits.FormatRate(rate))
		require.NoError(t, err)
		require.Equal(t, rate, read)

		stored := limits.StoreRate(rate)
		shown := limitfield.Value(admin.Limit{Count: stored.Count, PerSeconds: float64(stored.PerUS) / 1e6})
		require.NoError(t, limitfield.Rate.Set(&again, shown))
		require.Equal(t, stored, limits.StoreRate(*again.Rate))
	})
}
