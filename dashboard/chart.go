package dashboard

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// The SVG's own units. The browser stretches it to fit.
	chartWidth, chartHeight = 1000.0, 100.0
	// maxGap breaks the line where nobody was looking. A hidden tab may ask only once a minute.
	maxGap = 90 * time.Second
	// unmeasured stands for a rate until there are two readings.
	unmeasured = "–"
)

// chart is one measure over time, ready to draw.
type chart struct {
	Title, Hint string
	Now, Peak   string
	// Line and Area are SVG paths.
	Line, Area string
	// YLabels run from the top, XLabels from the left.
	YLabels, XLabels [3]string
	// Starting is set while there is too little to make a line.
	Starting bool
}

// measure is what a chart plots.
type measure struct {
	title, hint string
	value       func(sample) float64
	format      func(float64) string
	// ceiling rounds the peak up to a top for the axis, whose half is round too.
	ceiling func(peak float64) float64
}

var (
	throughputMeasure = measure{
		title: "Throughput", hint: "Successes in all subscriptions",
		value: func(s sample) float64 { return s.throughput }, format: perSecond, ceiling: countCeiling,
	}
	backlogMeasure = measure{
		title: "Backlog", hint: "Ready, in flight, retrying and blocked",
		value:   func(s sample) float64 { return s.backlog },
		format:  func(v float64) string { return number(int64(v)) },
		ceiling: countCeiling,
	}
	lagMeasure = measure{
		title: "Lag", hint: "Oldest ready message that is not held",
		value: func(s sample) float64 { return s.lag }, format: seconds, ceiling: secondsCeiling,
	}
)

func perSecond(rate float64) string {
	if rate < 10 {
		return strings.TrimSuffix(fmt.Sprintf("%.1f", rate), ".0") + "/s"
	}
	return number(int64(math.Round(rate))) + "/s"
}

func countCeiling(peak float64) float64 {
	for scale := 10.0; ; scale *= 10 {
		for _, step := range []float64{1, 2, 3, 4, 6, 8} {
			if peak <= step*scale {
				return step * scale
			}
		}
	}
}

func secondsCeiling(peak float64) float64 {
	const minute, hour, day = 60, 3600, 86400
	for _, top := range []float64{
		2, 4, 10, 20, 30, minute, 2 * minute, 4 * minute, 6 * minute, 10 * minute, 20 * minute, 30 * minute,
		hour, 2 * hour, 4 * hour, 8 * hour, 12 * hour, day,
	} {
		if peak <= top {
			return top
		}
	}
	return math.Ceil(peak/(2*day)) * 2 * day
}

// plot draws a history, which is not empty, on the shortest time axis that holds it.
func (m measure) plot(history []sample) chart {
	last := history[len(history)-1]
	span := historySpan
	for _, shorter := range []time.Duration{20 * time.Minute, 10 * time.Minute, 4 * time.Minute, 2 * time.Minute, time.Minute} {
		if last.at.Sub(history[0].at) <= shorter {
			span = shorter
		}
	}
	history = slices.DeleteFunc(slices.Clone(history), func(s sample) bool { return math.IsNaN(m.value(s)) })
	var peak float64
	for _, s := range history {
		peak = max(peak, m.value(s))
	}
	top := m.ceiling(peak)

	var line, area strings.Builder
	for i, s := range history {
		x := chartWidth * (1 - last.at.Sub(s.at).Seconds()/span.Seconds())
		y := chartHeight * (1 - m.value(s)/top)
		if i == 0 || s.at.Sub(history[i-1].at) > maxGap {
			fmt.Fprintf(&line, "M%.1f %.1f", x, y)
			fmt.Fprintf(&area, "M%.1f %g", x, chartHeight)
		}
		fmt.Fprintf(&line, "L%.1f %.1f", x, y)
		fmt.Fprintf(&area, "L%.1f %.1f", x, y)
		if i == len(history)-1 || history[i+1].at.Sub(s.at) > maxGap {
			fmt.Fprintf(&area, "V%gZ", chartHeight)
		}
	}
	c := chart{
		Title: m.title, Hint: m.hint, Now: m.format(m.value(last)), Peak: m.format(peak),
		Line: line.String(), Area: area.String(), Starting: len(history) < 3,
		YLabels: [3]string{m.format(top), m.format(top / 2), "0"},
		XLabels: [3]string{seconds(span.Seconds()) + " ago", seconds(span.Seconds()/2) + " ago", "now"},
	}
	if math.IsNaN(m.value(last)) {
		c.Now = unmeasured
	}
	return c
}
