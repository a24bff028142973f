package wire

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Sizes in bytes, checked before any SQL runs. The SQL function publish repeats them.
const (
	MaxTopic     = 255
	MaxGroup     = 255
	MaxUUID      = 255
	MaxTenant    = 255
	MaxKey       = 1024
	MaxMetadata  = 64 << 10
	MaxPayload   = 16 << 20
	MaxErrorText = 8 << 10
)

// MaxPriority is the highest priority, and its negative the lowest.
const MaxPriority = 1000

// CheckText returns an error, which calls the value what, if a text column would
// reject it or it has more than limit bytes. The error does not repeat the value.
func CheckText(what, value string, limit int) error {
	switch {
	case len(value) > limit:
		return fmt.Errorf("%s has %d bytes, over the limit of %d", what, len(value), limit)
	case strings.IndexByte(value, 0) >= 0:
		return fmt.Errorf("%s contains a NUL byte, which PostgreSQL cannot store as text", what)
	case !utf8.ValidString(value):
		return fmt.Errorf("%s is not valid UTF-8", what)
	}
	return nil
}

// Go escapes these two characters, and a SQL_ASCII database refuses the escapes.
var separators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

// CleanJSON turns what package json wrote into text that any database takes as jsonb.
func CleanJSON(encoded []byte) string { return separators.Replace(string(encoded)) }

// CleanError makes any error text storable: valid UTF-8 without NUL, and no longer
// than MaxErrorText.
func CleanError(text string) string {
	const ellipsis = "…"
	text = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
	if len(text) <= MaxErrorText {
		return text
	}
	return strings.ToValidUTF8(text[:MaxErrorText-len(ellipsis)], "") + ellipsis
}
