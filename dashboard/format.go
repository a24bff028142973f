package dashboard

import (
	"fmt"
	"html/template"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
	"github.com/watermill-outbox/outbox/internal/words"
)

var number, plural, seconds = words.Number, words.Plural, words.Seconds

var functions = template.FuncMap{
	"line":     line,
	"lines":    lines,
	"sentence": sentence,
	"number":   number,
	"plural":   plural,
	"size":     size,
	"seconds":  seconds,
	"relative": func(t time.Time) string { return relative(t, time.Now()) },
	"exact":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"label":    label,
	"link":     link,
	"states":   admin.States,
	"outcomes": admin.Outcomes,
	"ended":    func(o admin.Outcome) string { return label(admin.State(o)) },
	"preview":  preview,
	"job":      nameOfJob,
	"name":     words.Name,
	"reason":   limitfield.Reason,
	"holds":    limitfield.Holds,
	"now":      time.Now,
}

// line makes stored text fit to show on one line, in at most limit characters. Markup is
// html/template's concern. This one is what it lets through: characters that are invisible,
// or that reorder the text around them.
func line(limit int, text string) string { return visible(text, limit, "") }

// lines is line for text that is already bounded and keeps its line breaks.
func lines(text string) string {
	return visible(strings.ReplaceAll(text, "\r\n", "\n"), math.MaxInt, "\n\t")
}

func visible(text string, limit int, keep string) string {
	var out strings.Builder
	for _, r := range text {
		if limit--; limit < 0 {
			return out.String() + "…"
		}
		// The joiners are part of ordinary words and emoji.
		if unicode.IsGraphic(r) || strings.ContainsRune(keep, r) || r == '\u200c' || r == '\u200d' {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// sentence dresses an error's text as prose.
func sentence(text string) string {
	first, n := utf8.DecodeRuneInString(text)
	return line(2000, string(unicode.ToUpper(first))+text[n:]) + "."
}

func size(bytes int) string {
	switch {
	case bytes < 1<<10:
		return plural(int64(bytes), "byte")
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func relative(t, now time.Time) string {
	// A due time may be further off than a Duration reaches.
	switch s := float64(t.Unix() - now.Unix()); {
	case s > 0:
		return "in " + seconds(s)
	case s < 0:
		return seconds(-s) + " ago"
	}
	return "now"
}

func label(state admin.State) string {
	text := strings.ReplaceAll(string(state), "_", " ")
	return strings.ToUpper(text[:1]) + text[1:]
}

// link is the address of a page, with pairs of parameter names and values. Empty values
// are left out.
func link(page string, pairs ...string) string {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return address(page, query)
}

func address(page string, query url.Values) string {
	if len(query) == 0 {
		return "./" + page
	}
	return "./" + page + "?" + query.Encode()
}
