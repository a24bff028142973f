package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
)

// chart draws each system's best median for the main kinds of work, as an SVG image. Each
// kind has a scale of its own.
func chart(r results) []byte {
	const (
		width, left, longest = 720, 130, 500
		row, heading         = 22, 34
	)
	systems := []struct{ name, color string }{{ours, "#2563eb"}, {"River", "#94a3b8"}, {watermillSQL, "#cbd5e1"}, {debezium, "#64748b"}}
	var body bytes.Buffer
	y := 8
	for _, work := range []string{noKeys, manyKeys, hotKey, slowHandlers, txHandlers, publishes, keysToKafka, hotKeyToKafka} {
		rates, scale := make([]float64, len(systems)), 0.0
		for i, system := range systems {
			rates[i] = slices.Max(r.medians(work, system.name, rate))
			if system.name == ours && work != slowHandlers {
				rates[i] = r.median(work, ours, rate)
			}
			if rates[i] > scale {
				scale = rates[i]
			}
		}
		if scale == 0 {
			continue
		}
		y += heading
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="600">%s, per second</text>`+"\n", y-9, html.EscapeString(work))
		for i, system := range systems {
			if math.IsNaN(rates[i]) {
				continue
			}
			length := max(1, int(longest*rates[i]/scale))
			fmt.Fprintf(&body, `<text x="16" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="16" rx="2" fill="%s"/><text x="%d" y="%[1]d">%[8]s</text>`+"\n",
				y+13, system.name, left, y, length, system.color, left+length+8, number(rates[i]))
			y += row
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="system-ui, sans-serif" font-size="13" fill="#0f172a">
<title>Throughput of the outbox, River, watermill-sql and Debezium</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
%s</svg>
`, width, y+12, body.Bytes())
}
