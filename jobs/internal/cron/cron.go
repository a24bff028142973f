// Package cron finds the ticks of a cron expression. robfig/cron parses it and matches it
// against wall times. This package turns those into moments, because in a zone whose clocks
// change, that library skips ticks, repeats them, or never returns.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// Schedule is a parsed expression in a time zone.
type Schedule struct {
	expression string
	location   *time.Location
	rule       rule
}

// String is the expression as it was given.
func (s Schedule) String() string { return s.expression }

// Zone names the time zone, or is "" for an interval, which has none.
func (s Schedule) Zone() string {
	if _, ok := s.rule.(interval); ok {
		return ""
	}
	return s.location.String()
}

// rule is a calendar or an interval.
type rule interface {
	next(after time.Time) time.Time
	fingerprint() string
}

// interval ticks at the multiples of a duration, whatever the zone.
type interval time.Duration

func (i interval) next(after time.Time) time.Time {
	return after.Truncate(time.Duration(i)).Add(time.Duration(i))
}

// Parse reads five fields, or a descriptor such as @daily or "@every 90s".
func Parse(expression string, location *time.Location) (Schedule, error) {
	expression = strings.TrimSpace(expression)
	r, err := parse(expression, location)
	if err != nil {
		return Schedule{}, fmt.Errorf("cron expression %.100q: %w", expression, err)
	}
	return Schedule{expression: expression, location: location, rule: r}, nil
}

func parse(expression string, location *time.Location) (rule, error) {
	if strings.HasPrefix(expression, "TZ=") || strings.HasPrefix(expression, "CRON_TZ=") {
		return nil, errors.New("give the time zone as the schedule's Location")
	}
	// The library would round the interval silently, and count it from each worker's start.
	if text, ok := strings.CutPrefix(expression, "@every "); ok {
		d, err := time.ParseDuration(strings.TrimSpace(text))
		if err != nil || d < time.Second || d%time.Second != 0 {
			return nil, errors.New("the interval must be a whole number of seconds, such as 90s or 1h30m")
		}
		return interval(d), nil
	}
	parsed, err := cron.ParseStandard(expression)
	if err != nil {
		return nil, err
	}
	spec := parsed.(*cron.SpecSchedule)
	if spec.Minute == 0 || spec.Hour == 0 {
		return nil, errors.New("a field is an empty list")
	}
	spec.Location = time.UTC
	c := calendar{spec: spec, location: location}
	if c.match(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("it matches no date")
	}
	return c, nil
}

// Next is the first tick after a time. There always is one.
func (s Schedule) Next(after time.Time) time.Time { return s.rule.next(after).In(s.location) }

// Latest returns the last tick that is after since and not after now, if there is one.
func (s Schedule) Latest(since, now time.Time) (tick time.Time, ok bool) {
	// Look back twice as far each time, so that a long outage costs few steps.
	for back := time.Second; ; back *= 2 {
		from, all := now.Add(-back), back > now.Sub(since)/2
		if all {
			from = since
		}
		for next := s.Next(from); !next.After(now); next = s.Next(next) {
			tick, ok = next, true
		}
		if ok || all {
			return tick, ok
		}
	}
}
