package dashboard

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/admin"
)

func shown(view payloadView) string {
	var text strings.Builder
	for _, s := range view.Spans {
		text.WriteString(lines(s.Text))
	}
	return text.String()
}

func TestPayloadViews(t *testing.T) {
	for payload, want := range map[string]string{
		`{"b":12345678901234567890.10,"b":["x\",\\",{ },[]]}`: "JSON {\n  \"b\": 12345678901234567890.10,\n  \"b\": [\n    \"x\\\",\\\\\",\n    {},\n    []\n  ]\n}",
		`{"cut":`:                        `Text {"cut":`,
		"a\r\nb\x1b[2J \u202egpj.exe 日本": "Text a\nb\\x1b[2J \\u202egpj.exe 日本",
		"\xff\x00A":                      "Binary 00000000  ff 00 41                                          |..A|\n",
	} {
		view := viewPayload([]byte(payload))
		assert.Equal(t, want, view.Format+" "+shown(view))
		assert.False(t, view.Cut)
	}
}

func TestPayloadViewsAreBounded(t *testing.T) {
	for name, payload := range map[string]string{
		"deep":   strings.Repeat("[", 9000) + strings.Repeat("0,", 9000) + "0" + strings.Repeat("]", 9000),
		"string": `"` + strings.Repeat(`é\"`, 100_000) + `"`,
		"text":   "x" + strings.Repeat("é", 200_000),
	} {
		view := viewPayload([]byte(payload))
		assert.True(t, view.Cut, name)
		assert.Less(t, len(shown(view)), 1<<20, name)
		assert.NotContains(t, shown(view), "\uFFFD", name)
	}
}

func TestFormats(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	assert.Equal(t,
		[]string{"999", "1,234,567", "0s", "0.3s", "59s", "2m", "1h 1m", "3d 4h", "5m ago", "in 2910616d", "Mu\\n…", "3 bytes", "a b"},
		[]string{
			number(999), number(1234567), seconds(0), seconds(0.31), seconds(59.9), seconds(120), seconds(3661), seconds(273600),
			relative(now.Add(-5*time.Minute), now), relative(now.AddDate(0, 0, 2910616), now), line(3, "Mu\nlti"),
			preview(admin.Summary{Preview: "\uFFFD\x00A", Size: 3}), preview(admin.Summary{Preview: "a\n  b\uFFFD"}),
		})
}

func TestChartBreaksWhereNobodyLooked(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	var history []sample
	for _, s := range [][2]float64{{-3600, 9000}, {0, 0}, {24, 50}, {216, 1}, {216.5, 170}, {240, 100}} {
		history = remember(history, sample{at: start.Add(time.Duration(s[0] * float64(time.Second))), backlog: s[1]})
	}
	c := backlogMeasure.plot(history)
	assert.Equal(t, "M0.0 100.0L0.0 100.0L100.0 75.0M902.1 15.0L902.1 15.0L1000.0 50.0", c.Line)
	assert.Equal(t, [3]string{"200", "100", "0"}, c.YLabels)
	assert.Equal(t, [3]string{"4m ago", "2m ago", "now"}, c.XLabels)
	assert.Equal(t, []string{"100", "170"}, []string{c.Now, c.Peak})
}
