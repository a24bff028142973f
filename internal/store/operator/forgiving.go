package operator

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// How a search compares text, and what Search.Forgiving adds to that.

// topicMatches is the condition that the pattern puts on a topic. A subscription to a pattern
// receives no jobs unless it spells out their prefix, but who searches for part of a name means them too.
func (q Search) topicMatches() string {
	if q.Forgiving && strings.Trim(q.Topic, "*") != "" {
		return `topic like @schema@.like_pattern(@topic::text)`
	}
	return `@schema@.matches(@topic::text, topic)`
}

var hexadecimalUUID = regexp.MustCompile(`^[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}$`)

// uuids lists the spellings to look for. In any other kind of id, case may tell two messages apart.
func (q Search) uuids() []string {
	if q.Forgiving && hexadecimalUUID.MatchString(q.UUID) {
		return []string{q.UUID, strings.ToLower(q.UUID), strings.ToUpper(q.UUID)}
	}
	return []string{q.UUID}
}

// errorIn is true if a column contains the error text. lower knows only the letters of the
// database's locale, which under "C" are those of ASCII.
func (q Search) errorIn(column string) string {
	contains := `strpos(lower(` + column + `), lower(@error::text)) > 0`
	if q.Forgiving {
		return `(` + contains + ` or ` + column + ` collate "C" ~ @any_case::text)`
	}
	return contains
}

// anyCase is a regular expression of PostgreSQL's for text in any case. The letters that it adds
// are escapes, so that an encoding that lacks one still takes the expression.
func anyCase(text string) string {
	var b strings.Builder
	for _, r := range text {
		b.WriteString("(?:")
		if r < utf8.RuneSelf {
			fmt.Fprintf(&b, `\U%08x`, r)
		} else {
			b.WriteRune(r)
		}
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			fmt.Fprintf(&b, `|\U%08x`, other)
		}
		b.WriteString(")")
	}
	return b.String()
}
