// Package limits states what PostgreSQL is asked to store as text, and checks it
// before any SQL runs. The SQL function publish repeats the sizes.
package limits

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Sizes in bytes.
const (
	Topic     = 255
	Group     = 255
	UUID      = 255
	Key       = 1024
	Metadata  = 64 << 10
	Payload   = 16 << 20
	ErrorText = 8 << 10
)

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
// than ErrorText.
func CleanError(text string) string {
	const ellipsis = "…"
	text = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
	if len(text) <= ErrorText {
		return text
	}
	return strings.ToValidUTF8(text[:ErrorText-len(ellipsis)], "") + ellipsis
}
