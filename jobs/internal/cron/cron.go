// Package cron finds the ticks of a cron expression. robfig/cron parses and matches it,
// and this package adds a rule for daylight saving, under which that library would skip a
// daily tick in spring and repeat it in autumn.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const everyHour = 1<<24 - 1

// Schedule is a parsed expression in a time zone.
type Schedule struct {
	location *time.Location
	next     func(after time.Time) time.Time
}

// Parse reads five fields, or a descriptor such as @daily or "@every 90s".
func Parse(expression string, location *time.Location) (Schedule, error) {
	expression = strings.TrimSpace(expression)
	next, err := parse(expression, location)
	if err != nil {
		return Schedule{}, fmt.Errorf("cron expression %.100q: %w", expression, err)
	}
	// The library looks five years ahead, which from here includes a leap day.
	if next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return Schedule{}, fmt.Errorf("cron expression %.100q matches no date", expression)
	}
	return Schedule{location: location, next: next}, nil
}

func parse(expression string, location *time.Location) (func(time.Time) time.Time, error) {
	if strings.HasPrefix(expression, "TZ=") || strings.HasPrefix(expression, "CRON_TZ=") {
		return nil, errors.New("give the time zone as the schedule's Location")
	}
	// The library would round the interval silently, and count it from each worker's start.
	if text, ok := strings.CutPrefix(expression, "@every "); ok {
		d, err := time.ParseDuration(strings.TrimSpace(text))
		if err != nil || d < time.Second || d%time.Second != 0 {
			return nil, errors.New("the interval must be a whole number of seconds, such as 90s or 1h30m")
		}
		return func(after time.Time) time.Time { return after.Truncate(d).Add(d) }, nil
	}
	parsed, err := cron.ParseStandard(expression)
	if err != nil {
		return nil, err
	}
	spec := parsed.(*cron.SpecSchedule)
	if spec.Minute == 0 || spec.Hour == 0 {
		return nil, errors.New("a field is an empty list")
	}
	if spec.Hour&everyHour == everyHour {
		spec.Location = location
		return func(after time.Time) time.Time { return spec.Next(after.In(location)) }, nil
	}
	spec.Location = time.UTC
	return func(after time.Time) time.Time {
		for wall := spec.Next(after.Add(offset(after, location))); !wall.IsZero(); wall = spec.Next(wall) {
			if tick := reached(wall, location); tick.After(after) {
				return tick
			}
		}
		return time.Time{}
	}, nil
}

func offset(t time.Time, location *time.Location) time.Duration {
	_, seconds := t.In(location).Zone()
	return time.Duration(seconds) * time.Second
}

// reached is the first moment at which the location's clocks show, or have passed, the
// time that wall shows in UTC.
func reached(wall time.Time, location *time.Location) time.Time {
	before, after := offset(wall.Add(-24*time.Hour), location), offset(wall.Add(24*time.Hour), location)
	for _, o := range []time.Duration{before, after} {
		if t := wall.Add(-o); offset(t, location) == o {
			return t
		}
	}
	change, _ := wall.Add(-before).In(location).ZoneBounds()
	return change
}

// Next is the first tick after a time, or the zero time if there is none in five years.
func (s Schedule) Next(after time.Time) time.Time { return s.next(after).In(s.location) }

// Latest returns the last tick that is after since and not after now, if there is one.
func (s Schedule) Latest(since, now time.Time) (tick time.Time, ok bool) {
	// Look back twice as far each time, so that a long outage costs few steps.
	for back := time.Second; ; back *= 2 {
		from, all := now.Add(-back), back > now.Sub(since)/2
		if all {
			from = since
		}
		for next := s.Next(from); !next.IsZero() && !next.After(now); next = s.Next(next) {
			tick, ok = next, true
		}
		if ok || all {
			return tick, ok
		}
	}
}
