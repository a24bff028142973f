package cron_test

import (
	"strings"
	"testing"
	"time"

	robfig "github.com/robfig/cron/v3"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/jobs/internal/cron"
)

// FuzzSchedule checks that an accepted expression has a next tick, that Next and Latest agree
// on it, and that in UTC it is the library's.
func FuzzSchedule(f *testing.F) {
	var locations []*time.Location
	for _, name := range []string{"UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"} {
		location, err := time.LoadLocation(name)
		require.NoError(f, err)
		locations = append(locations, location)
	}
	for i, expression := range []string{
		"* * * * *", "30 2 * * sun", "0 0 29 2 *", "*/7 1-5,22 ? JAN-mar 1/2", "0 0 31 2 *", "@daily", "@every 90s", "@every 2562047h",
		", * * * *", "0 0 , * ,", "TZ=UTC", " 0 0 30 12 * ",
	} {
		f.Add(expression, uint8(i), uint32(1_711_846_799))
	}
	f.Fuzz(func(t *testing.T, expression string, zone uint8, unix uint32) {
		location, after := locations[int(zone)%len(locations)], time.Unix(int64(unix), 0).UTC()
		schedule, err := cron.Parse(expression, location)
		if err != nil {
			require.ErrorContains(t, err, "cron expression")
			return
		}
		tick := schedule.Next(after)
		require.True(t, tick.After(after), tick)
		require.Equal(t, tick, schedule.Next(tick.Add(-time.Nanosecond)))
		latest, found := schedule.Latest(after, tick)
		require.True(t, found)
		require.Equal(t, tick, latest)
		_, found = schedule.Latest(after, tick.Add(-time.Nanosecond))
		require.False(t, found)

		again, err := cron.Parse(strings.Join(strings.Fields(expression), "  "), location)
		require.NoError(t, err)
		require.Equal(t, schedule.Fingerprint(), again.Fingerprint())
		require.LessOrEqual(t, len(schedule.Fingerprint()), 32)

		if schedule.Zone() == "UTC" {
			reference, err := robfig.ParseStandard(schedule.String())
			require.NoError(t, err)
			if want := reference.Next(after); !want.IsZero() { // it looks five years ahead
				require.Equal(t, want.Unix(), tick.Unix())
			}
		}
	})
}
